//! Whether the jobs that a job waits for have done what it waits for.
//!
//! Slurm looks at a held job's dependencies only once a minute. It looks again when the job is released, so a mistake
//! here costs one undone start.

use wikigate_core::job::{Job, JobId, Phase};

use super::Queue;
use crate::SlurmJob;

impl Queue {
    pub(super) fn is_dependency_met(&self, known: &SlurmJob) -> bool {
        let is_met = |term: &str| self.is_term_met(&known.job, term);
        match known.dependency.as_str() {
            "" => true,
            any if any.contains('?') => any.split('?').any(is_met),
            all => all.split(',').all(is_met),
        }
    }

    /// A term is like `afterok:7_*(unfulfilled)`. One that is not understood is left to Slurm.
    fn is_term_met(&self, job: &Job, term: &str) -> bool {
        let term = term.trim_end_matches("(unfulfilled)");
        if term == "singleton" {
            let is_ahead = |other: &Job| {
                other.phase.is_active() || (other.phase == Phase::Pending && other.id < job.id)
            };
            let mut namesakes = self
                .jobs()
                .map(|other| &other.job)
                .filter(|other| other.name == job.name && other.user == job.user);
            return !namesakes.any(is_ahead);
        }

        let Some((kind, target)) = term.split_once(':') else {
            return false;
        };
        let mut others = self.named_by(target);
        if kind == "aftercorr" {
            others.retain(|other| other.id.task == job.id.task);
        }

        let is_over = |other: &&Job| other.phase.is_over();
        let has_succeeded =
            |other: &&Job| other.phase == Phase::Completed && other.exit_code == Some(0);
        match kind {
            _ if others.is_empty() => false,
            "after" => others
                .iter()
                .all(|other| !matches!(other.phase, Phase::Pending | Phase::Starting)),
            "afterany" => others.iter().all(is_over),
            "afterok" | "aftercorr" => others.iter().all(has_succeeded),
            "afternotok" => others.iter().all(is_over) && !others.iter().all(has_succeeded),
            _ => false,
        }
    }

    /// The jobs that `7`, `7_2` or `7_*` stands for.
    fn named_by(&self, target: &str) -> Vec<&Job> {
        let Ok(first) = target.trim_end_matches("_*").parse::<JobId>() else {
            return Vec::new();
        };
        let last = JobId {
            task: first.task.or(Some(u32::MAX)),
            ..first
        };

        self.jobs
            .range(first..=last)
            .map(|(_, reading)| &reading.job.job)
            .collect()
    }
}
