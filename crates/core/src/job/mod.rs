//! Jobs, what a scheduler may ask of them, and where they can run. Nothing here knows which back end runs them.

mod allocation;
mod attempt;
mod command;
mod constraint;
#[cfg(test)]
pub(crate) mod examples;
mod file_pattern;
mod id;
mod list;
mod map;
mod omission;
mod outcome;
mod pending_reason;
pub mod placement;
mod request;
mod site;
pub mod texts;
mod time_limit;

use std::{fmt, sync::Arc};

pub use allocation::{Allocation, Resources, Share, TaskList};
pub use attempt::EndedAttempt;
pub use command::{BadSignal, Command, Modification, Signal};
pub use constraint::Constraint;
pub use file_pattern::FilePattern;
pub use id::{BadJobId, JobId};
pub use list::{JobList, Licence, Reason, Reservation};
pub use map::{JobChunk, JobEntry, JobMap};
pub use omission::{Omission, Omissions};
pub use outcome::JobOutcome;
pub use pending_reason::{FailedStart, PendingReason};
pub use request::{Memory, Request};
use serde::{Deserialize, Serialize};
pub use site::{Granularity, Partition, Site};
pub use time_limit::{BadTimeLimit, Elapsed, TimeLimit};
use utoipa::ToSchema;

use crate::time::UnixSeconds;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Job {
    pub id: JobId,
    pub name: String,
    pub user: String,
    pub group: String,
    pub account: String,
    pub qos: String,
    pub wckey: String,
    pub comment: String,
    pub directory: String,
    pub submit_host: String,
    /// A person waits at a terminal for the job.
    pub interactive: bool,
    pub restartable: bool,
    /// How often the job has been requeued.
    pub restarts: u64,
    /// Only the gateway's own queue has checkpoints.
    pub checkpoints: Option<Box<Checkpoints>>,
    /// The jobs that this one still waits for, as in `afterok:7`.
    pub dependency: String,
    /// The licences that the job takes, with the count of each.
    pub licences: Vec<(String, u64)>,
    pub limit_seconds: Option<u64>,
    /// The tasks of an array share one request.
    pub request: Arc<Request>,

    pub phase: Phase,
    /// Why a scheduler may not start this pending job.
    pub hold: Option<PendingReason>,
    /// The job fits under a limit that has no room for all the jobs that wait under it.
    pub competes_for_limit: bool,
    /// The back end's own word for why the job waits or ended, such as `NonZeroExitCode`.
    pub reason: Option<String>,
    /// The last start that came to nothing, until one succeeds.
    pub failed_start: Option<FailedStart>,
    /// Where the job runs or ran. It is empty while the job is pending.
    pub allocation: Allocation,
    pub exit_code: Option<u64>,
    /// It is set once the job is over.
    pub outcome: Option<JobOutcome>,
    /// What the job's processes used, where the back end measures it.
    pub cpu_seconds: Option<f64>,
    pub peak_memory_mb: Option<u64>,

    pub submitted_at: UnixSeconds,
    pub not_before: Option<UnixSeconds>,
    pub started_at: Option<UnixSeconds>,
    pub suspended_at: Option<UnixSeconds>,
    /// Its earlier suspensions in this run, which do not count against its limit.
    pub suspended_seconds: u64,
    pub ended_at: Option<UnixSeconds>,
    /// When the gateway last saw the job change. It is set when the job is published.
    pub updated_at: UnixSeconds,
}

impl Job {
    pub fn state(&self) -> JobState {
        match self.phase {
            Phase::Pending if self.hold.is_some() => JobState::Hold,
            Phase::Pending => JobState::Idle,
            Phase::Starting | Phase::Running | Phase::Completing => JobState::Running,
            Phase::Suspended => JobState::Suspended,
            Phase::Completed => JobState::Completed,
            Phase::Removed => JobState::Removed,
        }
    }

    /// The partition that the job runs in, or the first that it may run in.
    pub fn partition(&self) -> &str {
        self.request.partitions.first().map_or("", String::as_str)
    }

    /// When an active job will have used all of its time. One without a limit is taken to run for a year.
    pub fn latest_end(&self) -> Option<UnixSeconds> {
        let started_at = self.started_at.filter(|_| self.phase.is_active())?;
        let seconds = self
            .limit_seconds_or_year()
            .saturating_add(self.suspended_seconds);
        Some(UnixSeconds(started_at.0.saturating_add_unsigned(seconds)))
    }

    /// The time limit, as a scheduler is told it.
    pub fn limit_seconds_or_year(&self) -> u64 {
        const YEAR_SECONDS: u64 = 365 * 24 * 60 * 60;
        self.limit_seconds.unwrap_or(YEAR_SECONDS)
    }

    /// The time limit, rounded up as Slurm rounds it.
    pub fn limit_minutes(&self) -> Option<u64> {
        self.limit_seconds.map(|seconds| seconds.div_ceil(60))
    }

    /// What the job holds on all its nodes together, or else the least that it asks for.
    pub fn resources(&self) -> Resources {
        if self.allocation.is_empty() {
            self.request.least_resources()
        } else {
            self.allocation.resources()
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Checkpoints {
    pub last: Option<Checkpoint>,
    /// A checkpoint that was asked for is not made yet.
    pub is_ordered: bool,
    /// Why the last one was not made or not restored, until the next is ordered or made.
    pub failure: Option<String>,
}

/// Its JSON form is a store format.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub number: u64,
    pub saved_at: UnixSeconds,
    /// Of one copy.
    pub bytes: u64,
}

/// Where a job is in its life.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Phase {
    #[default]
    Pending,
    /// Its start has been accepted and is not yet confirmed. Its resources count as taken.
    Starting,
    Running,
    Suspended,
    /// Its processes are being ended, and the back end does not yet say what comes next.
    Completing,
    /// It ended by itself, with or without an error.
    Completed,
    /// It was cancelled or cut off.
    Removed,
}

impl Phase {
    pub fn is_over(self) -> bool {
        matches!(self, Self::Completed | Self::Removed)
    }

    /// Whether a job in this phase has nodes.
    pub fn is_active(self) -> bool {
        self != Self::Pending && !self.is_over()
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pending => "pending",
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Suspended => "suspended",
            Self::Completing => "completing",
            Self::Completed => "completed",
            Self::Removed => "removed",
        })
    }
}

/// What a scheduler is told about a job. `completed` ended by itself; `removed` was cancelled or cut off.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    Idle,
    Hold,
    Running,
    Suspended,
    Completed,
    Removed,
}

impl JobState {
    pub fn is_over(self) -> bool {
        matches!(self, Self::Completed | Self::Removed)
    }

    /// As the Wiki protocol spells it.
    pub fn title(self) -> &'static str {
        match self {
            Self::Idle => "Idle",
            Self::Hold => "Hold",
            Self::Running => "Running",
            Self::Suspended => "Suspended",
            Self::Completed => "Completed",
            Self::Removed => "Removed",
        }
    }
}
