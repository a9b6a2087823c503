//! Starts the real programs, for the tests and the benchmarks.

pub mod agents;
pub mod gateway;
pub mod link;
pub mod postgres;
mod process;
pub mod queue;
mod setup;
pub mod slurm;
pub mod wiki;

use std::{
    net::TcpListener,
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, Instant},
};

pub use gateway::Gateway;
pub use process::*;
pub use setup::Setup;

/// This is generous, since only a test that fails waits so long.
const TIMEOUT: Duration = Duration::from_secs(60);

#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < TIMEOUT, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, part: &str) {
    let text = text.as_ref();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// A free port for a program that cannot be told to take any. It is below those that the system
/// hands out, and each test process starts its search elsewhere.
pub fn spare_port() -> u16 {
    static TRIED: AtomicU32 = AtomicU32::new(0);

    loop {
        let offset = std::process::id() * 16 + TRIED.fetch_add(1, Ordering::Relaxed);
        let port = 20_000 + (offset % 12_000) as u16;

        let bound = TcpListener::bind(("127.0.0.1", port));
        if bound.is_ok() {
            return port;
        }
    }
}
