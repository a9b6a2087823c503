//! `serve --queue`, with real agents and real processes.

mod accounts;
mod arrays;
mod bad_nodes;
mod bounds;
mod confinement;
mod faults;
mod mpi;
mod outages;
mod partitions;
mod records;
mod run;
mod sbatch;
mod scheduler;
mod secrets;
mod short_scripts;
mod submit;
mod trust;
mod upgrade;
mod users;
mod world;

use std::time::Duration;

use crate::support::{queue::Site, wait_until};

/// A shell loop that adds a line to the file `$1` many times a second.
const TICKER: &str = "tick() { while :; do echo >>$1; sleep 0.02; done; }";

/// A shell command that waits until the file `go` exists.
const AWAIT_GO: &str = "until [ -e go ]; do sleep 0.02; done";

/// Waits until a ticker has stood still for a while.
#[track_caller]
fn await_paused(site: &Site, file: &str) {
    wait_until("the job to pause", || {
        let before = site.read(file);
        std::thread::sleep(Duration::from_secs(1));
        site.read(file) == before
    });
}

#[track_caller]
fn await_ticking(site: &Site, file: &str) {
    let before = site.read(file);
    wait_until("the job to go on", || site.read(file) != before);
}
