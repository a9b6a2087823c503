//! Whether the jobs that a job waits for have done what it waits for.
//!
//! Slurm looks at a held job's dependencies only once a minute. It looks again when the job is released, so a mistake
//! here costs one undone start.

use std::cell::OnceCell;

use foldhash::HashMap;
use wikigate_core::job::{Job, JobId, Phase};

use super::Queue;
use crate::SlurmJob;

pub(super) struct Dependencies<'a> {
    queue: &'a Queue,
    /// For each user and job name, the job whose turn it is: an active one, or else the first that is pending.
    turns: OnceCell<HashMap<(&'a str, &'a str), JobId>>,
}

impl<'a> Dependencies<'a> {
    pub fn new(queue: &'a Queue) -> Self {
        Self {
            queue,
            turns: OnceCell::new(),
        }
    }

    pub fn are_met(&self, known: &SlurmJob) -> bool {
        let is_met = |term: &str| self.is_met(&known.job, term);
        match known.dependency.as_str() {
            "" => true,
            any if any.contains('?') => any.split('?').any(is_met),
            all => all.split(',').all(is_met),
        }
    }

    /// A term is like `afterok:7_*(unfulfilled)`. One that is not understood is left to Slurm.
    fn is_met(&self, job: &Job, term: &str) -> bool {
        let term = term.trim_end_matches("(unfulfilled)");
        if term == "singleton" {
            return self.turns().get(&(&*job.user, &*job.name)) == Some(&job.id);
        }

        let Some((kind, target)) = term.split_once(':') else {
            return false;
        };
        let Ok(mut first) = target.trim_end_matches("_*").parse::<JobId>() else {
            return false;
        };
        if kind == "aftercorr" {
            first.task = job.id.task;
        }

        // A number without a task stands for a job, or for all the tasks of an array. The last tasks end last.
        let last = JobId {
            task: first.task.or(Some(u32::MAX)),
            ..first
        };
        let others = || {
            self.queue
                .jobs
                .range(first..=last)
                .rev()
                .map(|(_, reading)| &reading.job.job)
        };
        let is_over = |other: &Job| other.phase.is_over();
        let has_succeeded =
            |other: &Job| other.phase == Phase::Completed && other.exit_code == Some(0);

        match kind {
            _ if others().next().is_none() => false,
            "after" => others().all(|other| other.phase != Phase::Pending),
            "afterany" => others().all(is_over),
            "afterok" | "aftercorr" => others().all(has_succeeded),
            "afternotok" => others().all(is_over) && !others().all(has_succeeded),
            _ => false,
        }
    }

    fn turns(&self) -> &HashMap<(&'a str, &'a str), JobId> {
        self.turns.get_or_init(|| {
            let mut turns = HashMap::default();
            for job in self
                .queue
                .jobs()
                .map(|known| &known.job)
                .filter(|job| !job.phase.is_over())
            {
                let turn = turns.entry((&*job.user, &*job.name)).or_insert(job.id);
                if job.phase.is_active() {
                    *turn = job.id;
                }
            }
            turns
        })
    }
}
