//! What Maui was last told about each job.
//!
//! Maui never forgets a job that is merely missing from a reply, and it punishes a job that goes from running
//! back to idle. So each reply depends on the one before.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::job::{Job, JobId, JobList};

/// A written reply may still go unread, so a job's end is reported this many times.
pub(super) const END_REPORTS: u8 = 3;

/// Its JSON form is a store format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger(BTreeMap<JobId, Told>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Told {
    Idle(Description),
    /// On hold, and ageing all the same.
    HeldBack(Description),
    Held(Description),
    /// Running or suspended.
    Started(Description),
    /// The scheduler knows the job, and nothing more is remembered.
    Active,
    /// How many replies have said so.
    Ended(u8),
}

/// What Maui keeps of a job's earlier records.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Description {
    /// A bit for each optional attribute that has been sent.
    pub attributes: u8,
    /// A checksum of the class and the account, which Maui reads only once.
    pub credentials: u16,
    /// The job has another class or account by now.
    pub is_outdated: bool,
    /// The job's requeues and failed starts. If this grows, the scheduler may believe that the job runs.
    pub tries: u64,
}

impl Ledger {
    /// Whether the scheduler was last told that it may start the job.
    pub fn was_offered(&self, id: JobId) -> bool {
        matches!(self.get(id), Some(Told::Idle(_)))
    }

    /// Whether Maui judges the job by a class or an account that it no longer has.
    pub fn is_outdated(&self, id: JobId) -> bool {
        matches!(self.get(id), Some(Told::Idle(description)) if description.is_outdated)
    }

    /// The scheduler has been told that its start of this job was accepted.
    pub fn note_start(&mut self, id: JobId) {
        let description = self.get(id).and_then(Told::description);
        self.0
            .insert(id, description.map_or(Told::Active, Told::Started));
    }

    pub(super) fn count(&self) -> usize {
        self.0.len()
    }

    /// The jobs that have a place in the scheduler's table.
    pub(super) fn known(&self) -> impl Iterator<Item = JobId> {
        let entries = self.0.iter();
        entries
            .filter(|(_, told)| !matches!(told, Told::Ended(_)))
            .map(|(id, _)| *id)
    }

    pub(super) fn get(&self, id: JobId) -> Option<Told> {
        self.0.get(&id).copied()
    }

    pub(super) fn insert(&mut self, id: JobId, told: Told) {
        self.0.insert(id, told);
    }

    /// Adds the jobs that `earlier` has and this ledger lacks, as ended. Returns each with its record, if it has ended.
    /// One without a record has vanished or is no longer listed.
    pub(super) fn close<'j>(
        &mut self,
        earlier: &Self,
        jobs: &'j JobList,
    ) -> Vec<(JobId, Option<&'j Job>)> {
        let mut closed = Vec::new();
        for (&id, &told) in &earlier.0 {
            let reports = match told {
                _ if self.0.contains_key(&id) => continue,
                Told::Ended(reports) if reports >= END_REPORTS => continue,
                Told::Ended(reports) => reports,
                _ => 0,
            };
            self.insert(id, Told::Ended(reports + 1));

            let job = jobs.all.get(&id).filter(|job| job.phase.is_over());
            closed.push((id, job.map(|job| &**job)));
        }
        closed
    }
}

impl Told {
    pub(super) fn is_started(self) -> bool {
        matches!(self, Self::Started(_) | Self::Active)
    }

    pub(super) fn description(self) -> Option<Description> {
        match self {
            Self::Idle(description)
            | Self::HeldBack(description)
            | Self::Held(description)
            | Self::Started(description) => Some(description),
            Self::Active | Self::Ended(_) => None,
        }
    }
}
