//! What is known of Slurm's jobs, and which of them a scheduler may start.

mod dependency;
mod holds;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Instant};

use foldhash::{HashMap, HashSet};
pub use holds::Conditions;
use wikigate_core::job::{Job, JobId, Phase, Share};

use crate::{
    SlurmJob,
    start::{Record, Stage, Start},
};

#[derive(Default)]
pub struct Queue {
    jobs: BTreeMap<JobId, Reading>,
    /// The stored records of starts. One is kept for as long as Slurm knows its job.
    pub records: HashMap<JobId, Record>,
    /// The starts that have not come to their end.
    pub starts: BTreeMap<JobId, Start>,
    /// The numbers of the jobs that [`Self::change`] has been called on.
    changed: HashSet<u32>,
}

struct Reading {
    job: SlurmJob,
    /// The job was like this at that moment or later.
    at: Instant,
}

impl Queue {
    pub fn get(&self, id: JobId) -> Option<&SlurmJob> {
        self.jobs.get(&id).map(|reading| &reading.job)
    }

    pub fn jobs(&self) -> impl Iterator<Item = &SlurmJob> {
        self.jobs.values().map(|reading| &reading.job)
    }

    /// Takes in a reading that began at `at`, of all the jobs whose number `was_read` admits.
    ///
    /// What has become known of a job since then is kept. Returns the jobs that Slurm has laid out on their nodes in
    /// another way than their start foresaw.
    pub fn merge(
        &mut self,
        jobs: Vec<SlurmJob>,
        was_read: impl Fn(u32) -> bool,
        at: Instant,
    ) -> Vec<JobId> {
        let mut read: BTreeMap<JobId, SlurmJob> =
            jobs.into_iter().map(|job| (job.job.id, job)).collect();
        self.jobs
            .retain(|id, known| known.at > at || !was_read(id.number) || read.contains_key(id));
        read.retain(|id, _| self.jobs.get(id).is_none_or(|known| known.at <= at));

        let mut moved = Vec::new();
        for (id, mut job) in read {
            self.complete(&mut job);
            moved.extend(self.has_moved(&job.job).then_some(id));
            self.jobs.insert(id, Reading { job, at });
        }
        moved
    }

    fn has_moved(&self, job: &Job) -> bool {
        let Some(earlier) = self.get(job.id).filter(|_| job.phase == Phase::Running) else {
            return false;
        };
        let expected = match self.starts.get(&job.id).and_then(Start::promise) {
            Some(promise) if earlier.job.phase == Phase::Pending => &promise.layout.allocation,
            _ if earlier.job.phase == Phase::Running => &earlier.job.allocation,
            _ => return false,
        };

        let cpus = |share: &Share| share.resources.cpus;
        !expected
            .iter()
            .map(cpus)
            .eq(job.allocation.iter().map(cpus))
    }

    /// Notes what a command has just done to a job.
    pub fn change(&mut self, id: JobId, at: Instant, change: impl FnOnce(&mut SlurmJob)) {
        if let Some(known) = self.jobs.get_mut(&id) {
            change(&mut known.job);
            known.at = at;
            self.changed.insert(id.number);
        }
    }

    /// The numbers of the jobs that commands have changed since the last call.
    pub fn take_changed(&mut self) -> HashSet<u32> {
        std::mem::take(&mut self.changed)
    }

    /// The record of the job's last start. A record can be that of an earlier job with the same id.
    pub fn record_of(&self, known: &SlurmJob) -> Option<&Record> {
        self.records
            .get(&known.job.id)
            .filter(|record| record.is_of(&known.job))
    }

    /// Adds what Slurm's record does not say, from what was known before.
    fn complete(&self, new: &mut SlurmJob) {
        let id = new.job.id;
        let earlier = self.get(id);

        // While a job is completing, 22.05 does not say whether it was cancelled or requeued.
        if let Some(earlier) = earlier.filter(|_| new.job.phase == Phase::Completing) {
            let was_stopped = match earlier.job.phase {
                Phase::Removed => true,
                Phase::Pending => {
                    earlier.job.restarts > 0 && earlier.job.restarts == new.job.restarts
                }
                _ => false,
            };
            if was_stopped {
                new.job = earlier.job.clone();
            }
        }
        new.ran_under_administrators_hold = match new.job.phase {
            Phase::Running | Phase::Suspended => new.administrator_holds(),
            _ => earlier.is_some_and(|earlier| earlier.ran_under_administrators_hold),
        };
        if new.job.phase != Phase::Pending {
            return;
        }

        // A requeue may wipe the exit code.
        new.has_failed |= earlier
            .is_some_and(|earlier| earlier.has_failed && new.job.restarts > earlier.job.restarts);

        if let Some(record) = self.record_of(new) {
            let is_tied = record.stage != Stage::Restored;
            let hides_counts = new.shape.nodes.is_none() && new.shape.tasks == record.shape.tasks;
            if is_tied {
                new.shape
                    .required_nodes
                    .clone_from(&record.shape.required_nodes);
            }
            if is_tied || hides_counts {
                new.recall_counts(&record.shape);
            }
        }
    }
}
