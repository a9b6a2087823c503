//! Putting jobs behind the gate, and noticing those that got past it.
//!
//! A job needs the gate if it is older than the rules. So does one that runs, since a requeue would start it again.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use wikigate_core::job::{Job, JobId, Phase};
use wikigate_slurm::{self as slurm, Change, JobTable, SlurmJob, gate, start::Stage};

use super::{known::KnownJobs, messages::Reading, starts::Starts};

const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Gatekeeper {
    due: VecDeque<JobId>,
    refused_at: HashMap<JobId, Instant>,
}

impl Gatekeeper {
    pub fn has_work(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn add(&mut self, id: JobId) {
        self.due.push_back(id);
    }

    /// Finds the jobs that are on the wrong side of the gate.
    pub fn review(&mut self, jobs: &KnownJobs, starts: &Starts) {
        self.refused_at
            .retain(|_, at| at.elapsed() < PAUSE_AFTER_REFUSAL);

        let wrong = jobs
            .table
            .jobs()
            .filter(|known| correction(known, &jobs.table).is_some() || needs_release(known));
        let ids = wrong.map(|known| known.job.id);
        self.due = ids
            .filter(|id| !starts.has(*id) && !self.refused_at.contains_key(id))
            .collect();
    }

    pub async fn gate_next(&mut self, jobs: &mut KnownJobs, starts: &Starts) {
        let Some(id) = self.due.pop_front().filter(|id| !starts.has(*id)) else {
            return;
        };
        let Some(known) = jobs.table.get(id) else {
            return;
        };

        let slurm = &jobs.context.slurm;
        let done = match correction(known, &jobs.table) {
            Some(fields) => {
                let updated = slurm.update(id, &fields).await;
                updated.map(|()| jobs.change(id, |known, _| known.is_gated = !known.is_gated))
            }
            None if needs_release(known) => {
                let released = slurm.change(id, Change::Release).await;
                released.map(|()| jobs.change(id, note_release))
            }
            None => return,
        };

        match done {
            Ok(()) => {}
            Err(slurm::Error::Refused(why)) => {
                tracing::debug!("job {id} may have just ended: {why}");
                self.refused_at.insert(id, Instant::now());
            }
            // The next poll finds them again.
            Err(_) => self.due.clear(),
        }
    }

    /// Logs and counts the jobs of a new reading that Slurm has started by itself.
    pub fn count_escapes(&self, reading: &Reading, is_first: bool, jobs: &KnownJobs) {
        let conditions = &reading.conditions;
        let has_escaped = |known: &&SlurmJob| {
            let job = &known.job;
            let is_new_run = match jobs.table.get(job.id).map(|earlier| &earlier.job) {
                Some(earlier) => earlier.phase == Phase::Pending || earlier.restarts < job.restarts,
                // A job that began before the gateway did may be older than the gate.
                None => !is_first || (reading.was_gate_open && known.is_gated),
            };

            // A requeued job shows its last run until its processes are gone.
            let is_ours = jobs.table.record_of(known).is_some_and(|record| {
                let is_same_run = record.restarts == job.restarts || job.phase != Phase::Running;
                record.stage != Stage::Restored && is_same_run
            });
            let is_managed = conditions.has_rules && conditions.is_managed(&job.request.partitions);
            is_managed && is_new_run && !is_ours && !job.allocation.is_empty()
        };

        for known in reading.jobs.iter().filter(has_escaped) {
            let job = &known.job;
            tracing::warn!(
                "Slurm started job {} on {} without the scheduler",
                job.id,
                job.allocation.hostlist()
            );
            jobs.context.board.note_unscheduled_start();
        }
    }
}

/// The hold is lifted only once the job is behind the gate.
fn needs_release(known: &SlurmJob) -> bool {
    known.has_stray_hold && known.is_gated && known.job.phase == Phase::Pending
}

fn note_release(known: &mut SlurmJob, _: &mut Job) {
    known.has_stray_hold = false;
    known.is_held = false;
}

/// The arguments of `scontrol update` that a job needs. Slurm changes the licences only of a pending or a running job.
fn correction(known: &SlurmJob, table: &JobTable) -> Option<Vec<String>> {
    let job = &known.job;
    let is_managed = table.conditions.is_managed(&job.request.partitions);
    let can_change = known.takes_gate && matches!(job.phase, Phase::Pending | Phase::Running);
    if known.is_gated == is_managed || !can_change || !table.conditions.has_rules {
        return None;
    }
    if !is_managed {
        return Some(vec![gate::opening_field(&known.own_licences)]);
    }

    let record = table.record_of(known);
    let priority = record.and_then(|record| record.priority_field(known.original.priority));
    Some(
        [gate::closing_field(&known.own_licences)]
            .into_iter()
            .chain(priority)
            .collect(),
    )
}
