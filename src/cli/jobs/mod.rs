//! The commands about jobs.

mod array;
mod cancel;
mod checkpoint;
mod control;
mod ids;
mod list;
mod report;
mod update;
mod why;

use anyhow::Result;
pub(super) use control::send_to_each;
use wikigate_core::job::Elapsed;

use crate::api::Job;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List and search jobs
    Jobs(Box<list::Jobs>),
    /// Say why a job waits, or where it runs, and what has been done to it
    Why(why::Why),
    /// Add up CPU and GPU hours
    Report(report::Report),
    /// End jobs for good
    Cancel(cancel::Cancel),
    /// Change jobs' time limit
    Update(update::Update),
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
            Self::Cancel(command) => command.run(),
            Self::Update(command) => command.run(),
            Self::Hold(command) => command.run("hold", "held"),
            Self::Release(command) => command.run("release", "released"),
            Self::Requeue(command) => command.run("requeue", "requeued"),
            Self::Checkpoint(command) => command.run(),
        }
    }
}

/// Another cluster's gateway may be of a release that gives only minutes.
fn time_limit(job: &Job) -> Option<String> {
    let from_minutes = job.time_limit_minutes.map(|it| it.saturating_mul(60));
    job.time_limit_seconds.or(from_minutes).map(duration)
}

fn duration(seconds: u64) -> String {
    Elapsed(seconds).to_string()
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
