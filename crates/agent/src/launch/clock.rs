//! A clock that the agent and its supervisors share, and that nobody can set.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

/// The time since the machine started, including any time that it slept.
pub(super) type Uptime = Duration;

pub(super) fn uptime() -> Uptime {
    // Linux always has this clock. Without it, every lease would count as over.
    clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(Uptime::MAX, Uptime::from)
}
