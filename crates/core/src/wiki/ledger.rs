//! What a scheduler was last told about each job.
//!
//! A scheduler never forgets a job that is merely missing from a reply, and Maui punishes a job that goes from running
//! back to idle. So each reply depends on the one before.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::job::{Job, JobId, JobList};

/// A written reply may still go unread, so a job's end is reported this many times.
const END_REPORTS: u8 = 3;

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
    Active,
    /// How many replies have said so.
    Ended(u8),
}

/// The parts of a pending job's record that Maui cannot be made to unlearn.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Description {
    /// A bit for each optional attribute that was sent.
    pub attributes: u8,
    /// A checksum of the class and the account.
    pub credentials: u16,
    /// The job's requeues and failed starts. If this grows, the scheduler may believe that the job runs.
    pub tries: u64,
}

impl Ledger {
    /// Whether the scheduler was last told that it may start the job.
    pub fn was_offered(&self, id: JobId) -> bool {
        matches!(self.get(id), Some(Told::Idle(_)))
    }

    /// The scheduler has been told that its start of this job was accepted.
    pub fn note_start(&mut self, id: JobId) {
        self.0.insert(id, Told::Active);
    }

    pub(super) fn count(&self) -> usize {
        self.0.len()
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
    /// Whether Maui must forget the job and read it anew, to take this news of it well.
    pub(super) fn needs_fresh_start_after(self, earlier: Self) -> bool {
        let Some(now) = self.description() else {
            return false;
        };
        match (earlier, self) {
            // Maui would defer the job for an hour.
            (Self::Active, _) => true,
            // Maui would count the job's age from now.
            (Self::HeldBack(_), Self::Idle(_)) => true,
            _ => earlier.description().is_some_and(|before| {
                let loses_attributes =
                    matches!(self, Self::Idle(_)) && before.attributes & !now.attributes != 0;
                loses_attributes
                    || before.credentials != now.credentials
                    || before.tries != now.tries
            }),
        }
    }

    /// This news, as Maui holds it when it has not forgotten the earlier.
    pub(super) fn on_top_of(mut self, earlier: Self) -> Self {
        if let Self::Idle(now) | Self::HeldBack(now) | Self::Held(now) = &mut self {
            now.attributes |= earlier.description().map_or(0, |before| before.attributes);
        }
        self
    }

    fn description(self) -> Option<Description> {
        match self {
            Self::Idle(description) | Self::HeldBack(description) | Self::Held(description) => {
                Some(description)
            }
            Self::Active | Self::Ended(_) => None,
        }
    }
}
