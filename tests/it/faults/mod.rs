//! Crashes, silent links, full disks and stalled clients.

mod crashes;
pub mod disk;
mod silent_link;
mod stalls;

use std::time::Duration;

pub use disk::Disk;

/// How many faults a test causes. `FAULT_ROUNDS=200` gives the long version.
pub fn rounds() -> usize {
    std::env::var("FAULT_ROUNDS").map_or(8, |rounds| rounds.parse().unwrap())
}

/// Pauses of up to `longest`, the same on every run.
pub fn seeded_pauses(longest: Duration) -> impl Iterator<Item = Duration> {
    (0u32..).map(move |round| {
        let share = blake3::hash(&round.to_le_bytes()).as_bytes()[0];
        longest * u32::from(share) / 255
    })
}
