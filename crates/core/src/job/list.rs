use std::sync::Arc;

use super::{Job, JobMap, JobState, Omissions, Phase, Site};
use crate::time::UnixSeconds;

/// Every job at one moment, with what decides where and when they can run.
#[derive(Debug, Clone, Default)]
pub struct JobList {
    pub all: JobMap,
    pub changed_at: UnixSeconds,
    pub site: Arc<Site>,
    pub reservations: Arc<[Reservation]>,
    pub licences: Arc<[Licence]>,
    /// The jobs without a hold that Maui's last reply did not offer.
    pub omitted: Arc<Omissions>,
}

/// Why a job waits, or why it ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reason {
    /// One word from a bounded set, for metrics.
    pub label: &'static str,
    pub text: String,
}

impl JobList {
    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.all.values().map(|job| &**job)
    }

    /// The jobs that have nodes.
    pub fn active(&self) -> impl Iterator<Item = &Job> {
        let entries = self.all.entries();
        entries
            .filter(|entry| matches!(entry.state, JobState::Running | JobState::Suspended))
            .map(|entry| &*entry.job)
    }

    /// Every pending or starting job has a reason. Another job has one if its back end gave one.
    pub fn reason(&self, job: &Job) -> Option<Reason> {
        let (label, text) = match job.phase {
            Phase::Pending => self.wait_reason(job),
            Phase::Starting => ("Starting", "its start is under way".to_owned()),
            _ => ("Other", job.reason.clone()?),
        };
        Some(Reason { label, text })
    }

    fn wait_reason(&self, job: &Job) -> (&'static str, String) {
        if let Some(hold) = &job.hold {
            return (hold.label(), hold.to_string());
        }
        if let Some(omission) = self.omitted.get(job.id) {
            return (omission.label(), omission.to_string());
        }

        if self.site.starts_in_order {
            return (
                "Resources",
                "waiting for room on a node that takes jobs, or for an earlier job".to_owned(),
            );
        }

        let mut text = "waiting for the scheduler".to_owned();
        if let Some(failed) = &job.failed_start {
            text.extend(["; its last start failed: ", &failed.reason]);
        }
        ("Scheduler", text)
    }
}

/// Nodes that the back end keeps for some users for a time.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Reservation {
    pub name: String,
    /// A hostlist.
    pub nodes: String,
    /// If not, other jobs can use the rest of each node.
    pub takes_whole_nodes: bool,
    pub starts_at: UnixSeconds,
    pub ends_at: UnixSeconds,
    pub users: Vec<String>,
    pub accounts: Vec<String>,
    pub flags: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Licence {
    pub name: String,
    pub total: u64,
    pub used: u64,
    pub free: u64,
}
