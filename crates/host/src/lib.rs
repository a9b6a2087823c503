//! What the gateway and its agents both need of the machine that they run on.

pub mod files;
pub mod net;

use std::{
    io,
    sync::{Mutex, MutexGuard, PoisonError},
};

use wikigate_core::time::{UnixMicros, UnixSeconds};

pub fn now() -> UnixSeconds {
    jiff::Timestamp::now().into()
}

pub fn now_micros() -> UnixMicros {
    jiff::Timestamp::now().into()
}

/// Nothing that is kept under these locks is left half changed by a panic, so poison is ignored.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// This many random bytes, in hexadecimal.
pub fn random_hex(bytes: usize) -> io::Result<String> {
    let mut random = vec![0; bytes];
    getrandom::fill(&mut random).map_err(|error| {
        io::Error::other(format!("the system gives no random numbers: {error}"))
    })?;
    Ok(hex::encode(random))
}
