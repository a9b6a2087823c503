//! Why a pending job is not offered to the scheduler.

use std::fmt;

use crate::time::UnixSeconds;

/// Why no scheduler may start a pending job.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PendingReason {
    Owner,
    Administrator,
    /// It is older than the rules that keep jobs for the scheduler.
    NotAdopted,
    Dependency,
    DependencyNeverSatisfied,
    BeginTime,
    /// Its array runs at most this many tasks at a time.
    ArrayLimit(u64),
    PartitionDown,
    PartitionTimeLimit,
    PartitionNodeLimit,
    /// The back end starts the jobs of this partition by itself.
    NotManaged,
    Heterogeneous,
    /// It asks for any one of several licences.
    LicenceChoice,
    /// It names one of the back end's reservations.
    NeedsReservation,
    /// The nodes that could run it are reserved for others before it would end.
    Reserved,
    /// No set of the nodes in service could run it, even if they were empty.
    NoNodes,
    /// It would pass a limit, which has the back end's name, such as `AssocMaxJobsLimit`.
    Limit(&'static str),
    /// It was requeued or its start was undone, and it is not yet ready to start again.
    Requeuing,
    /// Its last start failed for this reason, and it waits a moment before the next.
    Retry(String),
    /// The gateway has held it for this cause, until somebody releases it.
    Fault(String),
    /// The back end's own word.
    Other(String),
}

impl PendingReason {
    /// One word from a bounded set, for metrics.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Owner => "JobHeldUser",
            Self::Administrator => "JobHeldAdmin",
            Self::NotAdopted => "NotAdopted",
            Self::Dependency => "Dependency",
            Self::DependencyNeverSatisfied => "DependencyNeverSatisfied",
            Self::BeginTime => "BeginTime",
            Self::ArrayLimit(_) => "JobArrayTaskLimit",
            Self::PartitionDown => "PartitionDown",
            Self::PartitionTimeLimit => "PartitionTimeLimit",
            Self::PartitionNodeLimit => "PartitionNodeLimit",
            Self::NotManaged => "NotManaged",
            Self::Heterogeneous => "Heterogeneous",
            Self::LicenceChoice => "LicenceChoice",
            Self::NeedsReservation => "NeedsReservation",
            Self::Reserved => "Reservation",
            Self::NoNodes => "NoNodes",
            Self::Limit(name) => name,
            Self::Requeuing => "Requeuing",
            Self::Retry(_) => "FailedStart",
            Self::Fault(_) => "JobHeldFault",
            Self::Other(_) => "Other",
        }
    }

    /// Whether the end of a running job may lift it.
    pub fn ends_with_a_job(&self) -> bool {
        matches!(
            self,
            Self::Dependency | Self::ArrayLimit(_) | Self::Limit(_)
        )
    }

    /// Whether the job goes on ageing in the scheduler's eyes. It does unless a person chose to make it wait.
    pub fn keeps_age(&self) -> bool {
        !matches!(
            self,
            Self::Owner
                | Self::Administrator
                | Self::NotAdopted
                | Self::Dependency
                | Self::DependencyNeverSatisfied
                | Self::BeginTime
        )
    }
}

impl fmt::Display for PendingReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::Owner => "held by its owner",
            Self::Administrator => "held by an administrator",
            Self::NotAdopted => "it is not kept for the scheduler yet: see `wikigate doctor`",
            Self::Dependency => "it waits for another job",
            Self::DependencyNeverSatisfied => "its dependency can never be met",
            Self::BeginTime => "its begin time has not come",
            Self::PartitionDown => "its partition is down",
            Self::PartitionTimeLimit => "it asks for more time than its partition allows",
            Self::PartitionNodeLimit => "its node count is outside its partition's limits",
            Self::NotManaged => "Slurm schedules it, and the scheduler does not",
            Self::Heterogeneous => "Slurm lets nobody else place a heterogeneous job",
            Self::LicenceChoice => {
                "Slurm cannot add the scheduler's licence to a choice of licences"
            }
            Self::NeedsReservation => {
                "it needs a reservation of Slurm's, whose nodes the scheduler cannot use"
            }
            Self::Reserved => "its nodes are reserved for others before it would end (Reservation)",
            Self::NoNodes => "the nodes that are in service cannot run it",
            Self::Requeuing => "it is being put back in the queue",
            Self::Fault(text) | Self::Other(text) => text,
            Self::ArrayLimit(limit) => {
                return write!(f, "its array runs at most {limit} tasks at a time");
            }
            Self::Limit(name) => return write!(f, "it would pass a limit ({name})"),
            Self::Retry(why) => {
                return write!(f, "its last start failed and will be tried again: {why}");
            }
        };
        f.write_str(text)
    }
}

/// A start that was refused or undone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FailedStart {
    pub reason: String,
    /// How many starts in a row have failed.
    pub count: u32,
    /// How many of those the scheduler was told had succeeded.
    pub undone: u32,
    pub at: UnixSeconds,
}

impl FailedStart {
    const LONGEST_PAUSE_SECONDS: i64 = 120;

    /// When the job is offered again: at once after one failure, and then after a pause that doubles.
    pub fn retry_at(&self) -> UnixSeconds {
        let pause = match self.count {
            0 | 1 => 0,
            count => (1 << count.min(16)).min(Self::LONGEST_PAUSE_SECONDS),
        };
        UnixSeconds(self.at.0.saturating_add(pause))
    }
}
