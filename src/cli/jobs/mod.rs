//! The commands about jobs.

mod checkpoint;
mod control;
mod list;
mod report;
mod why;

use anyhow::Result;
pub(super) use control::send_to_each;
use wikigate_core::job::JobOutcome;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List and search jobs
    Jobs(Box<list::Jobs>),
    /// Say why a job waits, or where it runs, and what has been done to it
    Why(why::Why),
    /// Add up CPU and GPU hours
    Report(report::Report),
    /// End jobs for good
    Cancel(control::Control),
    /// Keep waiting jobs from starting
    Hold(control::Control),
    /// Lift the hold on jobs, so that the scheduler may start them
    Release(control::Control),
    /// End running jobs' processes, and put the jobs back in the queue
    Requeue(control::Control),
    /// Save a running job's ranks, and wait until the checkpoint is whole
    Checkpoint(checkpoint::Checkpoint),
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Jobs(command) => command.run(),
            Self::Why(command) => command.run(),
            Self::Report(command) => command.run(),
            Self::Cancel(command) => command.run("cancel", "cancelled"),
            Self::Hold(command) => command.run("hold", "held"),
            Self::Release(command) => command.run("release", "released"),
            Self::Requeue(command) => command.run("requeue", "requeued"),
            Self::Checkpoint(command) => command.run(),
        }
    }
}

/// As the API spells it.
fn outcome_name(outcome: JobOutcome) -> String {
    let json = serde_json::to_value(outcome).unwrap_or_default();
    json.as_str().unwrap_or_default().to_owned()
}

/// A length of time as squeue prints it: `5:07`, `2:05:07` or `3-02:05:07`.
fn duration(seconds: u64) -> String {
    let minutes = seconds / 60;
    let hours = minutes / 60;

    match (hours / 24, hours % 24) {
        (0, 0) => format!("{minutes}:{:02}", seconds % 60),
        (0, hours) => format!("{hours}:{:02}:{:02}", minutes % 60, seconds % 60),
        (days, hours) => format!("{days}-{hours:02}:{:02}:{:02}", minutes % 60, seconds % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_in_squeue() {
        assert_eq!(
            [0, 307, 7507, 266_707].map(duration),
            ["0:00", "5:07", "2:05:07", "3-02:05:07"]
        );
    }
}
