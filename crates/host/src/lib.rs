//! What the gateway and its agents both need of the machine that they run on.
//!
//! No caller tells the failures here apart: each ends a start or a command with a message for a
//! person. So they are `anyhow` errors that name the file or address.

pub mod files;
pub mod net;
pub mod quota;
pub mod socket_owner;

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
pub fn random_hex(count: usize) -> io::Result<String> {
    let mut bytes = vec![0; count];
    fill_random(&mut bytes)?;
    Ok(hex::encode(bytes))
}

pub fn fill_random(bytes: &mut [u8]) -> io::Result<()> {
    getrandom::fill(bytes)
        .map_err(|error| io::Error::other(format!("the system gives no random numbers: {error}")))
}

/// Tells systemd, if it started this process, that it serves.
pub fn notify_ready() {
    if let Err(error) = sd_notify::notify(&[sd_notify::NotifyState::Ready]) {
        tracing::warn!("cannot tell systemd that this service is ready: {error}");
    }
}
