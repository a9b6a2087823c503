//! What is known of Slurm's jobs, and which of them a scheduler may start.

mod conditions;
mod holds;
#[cfg(test)]
mod tests;
mod usage;

use std::{collections::BTreeMap, mem, sync::Arc, time::Instant};

pub use conditions::Conditions;
use foldhash::{HashMap, HashSet};
use holds::Assessor;
pub(crate) use holds::is_lasting_reason;
use usage::Usage;
use wikigate_core::{
    inventory::Snapshot,
    job::{Allocation, Job, JobId, PendingReason, Phase},
    time::UnixSeconds,
};

use crate::{
    SlurmJob,
    start::{ExpectedAllocation, Stage, StartRecord},
};

#[derive(Default)]
pub struct JobTable {
    jobs: BTreeMap<JobId, Reading>,
    /// The stored records of starts. One is kept for as long as Slurm knows its job.
    pub records: HashMap<JobId, StartRecord>,
    /// What the jobs whose starts are under way are shown to have.
    pub expected: HashMap<JobId, ExpectedAllocation>,
    pub conditions: Arc<Conditions>,
    /// As of the last assessment of all jobs, and the starts since.
    usage: Usage,
    /// The numbers of the jobs that [`Self::change`] has been called on.
    changed: HashSet<u32>,
}

struct Reading {
    known: SlurmJob,
    /// The job was like this at that moment or later.
    at: Instant,
}

impl JobTable {
    pub fn get(&self, id: JobId) -> Option<&SlurmJob> {
        self.jobs.get(&id).map(|reading| &reading.known)
    }

    pub fn jobs(&self) -> impl ExactSizeIterator<Item = &SlurmJob> {
        self.jobs.values().map(|reading| &reading.known)
    }

    /// Lends a job, so that it can be swapped for the published one.
    pub fn lend(&mut self, id: JobId) -> Option<&mut Arc<Job>> {
        self.jobs.get_mut(&id).map(|reading| &mut reading.known.job)
    }

    pub fn lend_all(&mut self) -> impl Iterator<Item = &mut Arc<Job>> {
        self.jobs.values_mut().map(|reading| &mut reading.known.job)
    }

    /// Takes in a reading that began at `at`, of all the jobs whose id `was_read` admits. What has become known of a job
    /// since then is kept.
    pub fn merge(&mut self, jobs: Vec<SlurmJob>, was_read: impl Fn(JobId) -> bool, at: Instant) {
        let read: HashSet<JobId> = jobs.iter().map(|known| known.job.id).collect();
        self.jobs
            .retain(|id, earlier| earlier.at > at || !was_read(*id) || read.contains(id));

        for mut known in jobs.into_iter().filter(|known| was_read(known.job.id)) {
            let id = known.job.id;
            if self.jobs.get(&id).is_none_or(|earlier| earlier.at <= at) {
                self.complete(&mut known);
                self.jobs.insert(id, Reading { known, at });
            }
        }
    }

    /// Notes what a command has just done to a job. The second argument of `change` is the job within the first.
    pub fn change(&mut self, id: JobId, change: impl FnOnce(&mut SlurmJob, &mut Job)) {
        let Some(reading) = self.jobs.get_mut(&id) else {
            return;
        };

        let mut job = Job::clone(&reading.known.job);
        change(&mut reading.known, &mut job);
        reading.known.job = Arc::new(job);
        reading.at = Instant::now();
        self.changed.insert(id.number);
    }

    /// The numbers of the jobs that commands have changed since the last call.
    pub fn take_changed(&mut self) -> HashSet<u32> {
        mem::take(&mut self.changed)
    }

    /// Shows a job as starting, so that its resources count as taken.
    pub fn expect(&mut self, id: JobId, expected: ExpectedAllocation) {
        self.change(id, |_, job| expected.apply(job));
        self.expected.insert(id, expected);

        if let Some(reading) = self.jobs.get(&id) {
            self.usage.add(&reading.known, &self.conditions);
        }
    }

    /// A limit that the job would pass, given the jobs that run or have just been started.
    pub fn limit_hold(&self, known: &SlurmJob) -> Option<PendingReason> {
        let of_array = self.usage.array_excess(known, &Usage::default());
        of_array.or_else(|| self.usage.excess(known, &self.conditions))
    }

    /// Slurm's name for a limit on nodes that the job would pass with this allocation.
    pub fn limit_passed_by(
        &self,
        known: &SlurmJob,
        expected: &ExpectedAllocation,
    ) -> Option<&'static str> {
        self.usage
            .node_excess(known, &expected.layout.allocation, &self.conditions)
    }

    /// The record of the job's last start. A record can be that of an earlier job with the same id.
    pub fn record_of(&self, known: &SlurmJob) -> Option<&StartRecord> {
        self.records
            .get(&known.job.id)
            .filter(|record| record.is_of(&known.job))
    }

    /// Gives every job its hold.
    pub fn assess_all(&mut self, nodes: &Snapshot, now: UnixSeconds) {
        self.usage = Usage::of(self.jobs(), &self.conditions);
        let ids: Vec<JobId> = self.jobs.keys().copied().collect();
        self.assess(&ids, nodes, now);
    }

    /// Gives these jobs their holds. They are in the order of their ids.
    pub fn assess(&mut self, ids: &[JobId], nodes: &Snapshot, now: UnixSeconds) {
        let jobs = ids.iter().filter_map(|id| self.get(*id));
        let findings = Assessor::new(self, nodes, now).assess(jobs);

        for (id, hold, competes_for_limit) in findings {
            let is_outdated = |job: &&mut Arc<Job>| {
                let has_begun = job.not_before.is_some_and(|time| time <= now);
                has_begun || job.hold != hold || job.competes_for_limit != competes_for_limit
            };
            let job = self.lend(id).filter(is_outdated);
            if let Some(job) = job.map(Arc::make_mut) {
                job.not_before.take_if(|time| *time <= now);
                job.hold = hold;
                job.competes_for_limit = competes_for_limit;
            }
        }
    }

    /// Adds what Slurm's record does not say, from what was known before.
    fn complete(&self, new: &mut SlurmJob) {
        let id = new.job.id;

        let may_wait = matches!(new.job.phase, Phase::Pending | Phase::Completing);
        new.has_stray_hold = may_wait
            && new.is_held
            && !new.was_requeued_held
            && self.get(id).is_some_and(SlurmJob::would_keep_stray_hold);

        // Slurm forgets which GPUs a job had once it has ended.
        let is_same_run = |earlier: &&SlurmJob| {
            earlier.job.restarts == new.job.restarts
                && earlier.job.phase != Phase::Starting
                && earlier
                    .job
                    .allocation
                    .nodes()
                    .eq(new.job.allocation.nodes())
        };
        let is_ending = new.job.phase.is_over() || new.job.phase == Phase::Completing;
        if let Some(earlier) = self.get(id).filter(|_| is_ending).filter(is_same_run) {
            let mut shares = new.job.allocation.to_vec();
            for (share, before) in shares.iter_mut().zip(earlier.job.allocation.iter()) {
                share.resources.gres.clone_from(&before.resources.gres);
            }
            Arc::make_mut(&mut new.job).allocation = Allocation::new(shares);
        }

        // While a job is completing, 22.05 does not say whether it was cancelled or requeued.
        if let Some(earlier) = self.get(id).filter(|_| new.job.phase == Phase::Completing) {
            let was_requeued = earlier.job.phase == Phase::Pending
                && earlier.job.restarts > 0
                && earlier.job.restarts == new.job.restarts;
            if was_requeued || earlier.job.phase == Phase::Removed {
                new.job = earlier.job.clone();
            }
        }

        if new.job.limit_seconds.is_none() {
            let limit = self
                .conditions
                .site
                .partition(new.job.partition())
                .max_minutes;
            Arc::make_mut(&mut new.job).limit_seconds =
                limit.map(|minutes| minutes.saturating_mul(60));
        }
        if new.job.phase != Phase::Pending {
            if let Some(record) = self
                .record_of(new)
                .filter(|record| record.stage != Stage::Unpinned)
            {
                new.recall_layout(&record.original);
            }
            return;
        }

        if let Some(record) = self.record_of(new) {
            let is_changed = record.stage != Stage::Restored;
            let hides_counts =
                new.original.nodes.is_none() && new.original.tasks == record.original.tasks;
            if is_changed {
                new.original
                    .required_nodes
                    .clone_from(&record.original.required_nodes);
            }
            if is_changed || hides_counts {
                new.recall_counts(&record.original);
            }
        }
        if let Some(expected) = self.expected.get(&id) {
            expected.apply(Arc::make_mut(&mut new.job));
        }
    }
}
