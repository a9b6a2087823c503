//! Invented jobs that wait, run and end. The time is an argument.

use std::collections::BTreeMap;

use wikigate_core::{
    actor::Actor,
    hostlist::Name,
    inventory::{Base, Snapshot},
    job::{Allocation, Command, EndedAttempt, Job, JobId, JobOutcome, PendingReason, Phase},
    time::UnixSeconds,
};

use super::{
    cluster::Cluster,
    workload::{Fate, JobClass, pick},
};
use crate::{
    api::Entry,
    service::{Result, database::Cause, jobs::JobError},
    store::Writing,
};

const FIRST_NUMBER: u32 = 1001;
/// A job stays in the list for this long after its end.
const LISTED_SECONDS: i64 = 5 * 60;
/// With so many jobs of a kind waiting, its user submits no more.
const MAX_WAITING: usize = 6;

pub(super) struct Simulation {
    pub cluster: Cluster,
    /// What has happened, and is not stored yet.
    pub unstored: Events,
    jobs: BTreeMap<JobId, (Job, Fate)>,
    next_number: u32,
    /// How many chances to submit there have been.
    draws: u64,
}

#[derive(Default)]
pub(super) struct Events {
    pub entries: Vec<Entry>,
    attempts: Vec<EndedAttempt>,
}

impl Events {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub async fn store(self, mut writing: Writing) -> Result<()> {
        for entry in self.entries {
            writing.record(entry).await?;
        }
        for attempt in &self.attempts {
            writing.record_attempt(attempt).await?;
        }
        Ok(writing.commit().await?)
    }

    fn note(&mut self, actor: &Actor, action: &'static str, job: &Job, now: UnixSeconds) {
        self.entries.push(Entry {
            at: now.timestamp(),
            job: Some(job.id.to_string()),
            nodes: Some(job.allocation.hostlist()).filter(|nodes| !nodes.is_empty()),
            reason: job.reason.clone(),
            ..Cause::new(actor, action).entry()
        });
    }
}

impl Simulation {
    pub fn new(snapshot: &Snapshot) -> Self {
        Self {
            cluster: Cluster::of(snapshot),
            unstored: Events::default(),
            jobs: BTreeMap::new(),
            next_number: FIRST_NUMBER,
            draws: 0,
        }
    }

    pub fn jobs(&self) -> impl Iterator<Item = &(Job, Fate)> {
        self.jobs.values()
    }

    /// Takes over what operators have done to the nodes.
    pub fn follow(&mut self, snapshot: &Snapshot) {
        self.cluster = Cluster::of(snapshot);
        for (job, _) in self.jobs.values().filter(|(job, _)| job.phase.is_active()) {
            self.cluster.hold(&job.allocation);
        }
    }

    /// Submits a job of this kind, or does not, with the chance that so many seconds give it.
    pub fn draw(&mut self, kind: &JobClass, seconds: u64, now: UnixSeconds) {
        self.draws += 1;
        if pick(self.draws, &(1..=kind.every_seconds)) > seconds {
            return;
        }

        let is_waiting =
            |(job, _): &&(Job, Fate)| job.phase == Phase::Pending && job.name == kind.name;
        if self.jobs().filter(is_waiting).count() < MAX_WAITING {
            self.submit(kind, now, |_| {});
        }
    }

    /// Returns the job's number.
    pub fn submit(&mut self, kind: &JobClass, now: UnixSeconds, adjust: impl Fn(&mut Job)) -> u32 {
        let number = self.next_number;
        self.next_number += 1;

        for task in 0..kind.array_tasks.max(1) {
            let task = (kind.array_tasks > 0).then_some(task);
            let (mut job, fate) = kind.job(JobId { number, task }, now);
            adjust(&mut job);

            self.unstored
                .note(&Actor::User(job.user.clone()), "submit-job", &job, now);
            self.jobs.insert(job.id, (job, fate));
        }
        number
    }

    /// Ends the jobs whose time has come, and starts those that there is room for.
    pub fn advance(&mut self, now: UnixSeconds) {
        let is_listed = |end| now.seconds_since(end) < LISTED_SECONDS;
        self.jobs
            .retain(|_, (job, _)| job.ended_at.is_none_or(is_listed));

        let is_due = |(job, fate): &&(Job, Fate)| {
            let elapsed = job.started_at.map(|start| now.seconds_since(start));
            job.phase.is_active() && elapsed >= Some(fate.seconds.cast_signed())
        };
        let due = self.jobs().filter(is_due);
        for (id, outcome) in Vec::from_iter(due.map(|(job, fate)| (job.id, fate.outcome))) {
            self.end(id, outcome, false, now);
        }

        self.start_waiting(now);
    }

    /// Requeues the jobs that have a node that is down or gone.
    pub fn requeue_stranded(&mut self, now: UnixSeconds) {
        let is_lost = |name: &Name| {
            self.cluster
                .get(name)
                .is_none_or(|info| info.base == Base::Down)
        };
        let running = self
            .jobs()
            .map(|(job, _)| job)
            .filter(|job| job.phase.is_active());
        let stranded = running.filter(|job| job.allocation.nodes().any(is_lost));

        for id in Vec::from_iter(stranded.map(|job| job.id)) {
            self.end(id, JobOutcome::NodeFailure, true, now);
        }
    }

    pub fn command(
        &mut self,
        id: JobId,
        command: &Command,
        actor: &Actor,
        now: UnixSeconds,
    ) -> Result<(), JobError> {
        let (job, _) = self.jobs.get_mut(&id).ok_or(JobError::NoSuchJob(id))?;
        let is_owner = matches!(actor, Actor::User(_));

        match command {
            Command::Cancel { .. } => {
                JobError::unless_in(id, job.phase, &[Phase::Pending, Phase::Running])?;
                self.end(id, JobOutcome::Cancelled, false, now);
            }
            Command::Requeue => {
                JobError::unless_in(id, job.phase, &[Phase::Running])?;
                self.end(id, JobOutcome::Cancelled, true, now);
            }
            Command::Hold | Command::Release => {
                JobError::unless_in(id, job.phase, &[Phase::Pending])?;
                if is_owner && job.hold == Some(PendingReason::Administrator) {
                    return Err(JobError::Refused(format!(
                        "job {id} is held by an administrator"
                    )));
                }

                let hold = if is_owner {
                    PendingReason::Owner
                } else {
                    PendingReason::Administrator
                };
                job.hold = (*command == Command::Hold).then_some(hold);
            }
            _ => {
                let why = "the demo's jobs can only be held, released, requeued and cancelled";
                return Err(JobError::Refused(why.into()));
            }
        }
        Ok(())
    }

    fn start_waiting(&mut self, now: UnixSeconds) {
        let unfinished = self.jobs().filter(|(job, _)| !job.phase.is_over());
        let unfinished: Vec<_> = unfinished.map(|(job, _)| job.id).collect();

        for (job, _) in self.jobs.values_mut() {
            let is_held = matches!(
                job.hold,
                Some(PendingReason::Owner | PendingReason::Administrator)
            );
            if job.phase != Phase::Pending || is_held {
                continue;
            }

            let awaited = job
                .dependency
                .split_once(':')
                .and_then(|(_, id)| id.parse().ok());
            job.hold = if awaited.is_some_and(|id| unfinished.contains(&id)) {
                Some(PendingReason::Dependency)
            } else if self.cluster.is_closed(job.partition()) {
                Some(PendingReason::PartitionDown)
            } else {
                None
            };
            if job.hold.is_some() {
                continue;
            }

            let place = pick((job.id, job.restarts), &(0..=1000));
            if let Some(allocation) = self.cluster.allocate(&job.request, place) {
                job.allocation = allocation;
                job.phase = Phase::Running;
                job.started_at = Some(now);
                job.dependency.clear();
                self.unstored.note(&Actor::Gateway, "start-job", job, now);
            }
        }
    }

    fn end(&mut self, id: JobId, outcome: JobOutcome, is_requeued: bool, now: UnixSeconds) {
        let Some((job, fate)) = self.jobs.get_mut(&id) else {
            return;
        };
        self.cluster.release(&job.allocation);

        let ended = ended(job, fate, outcome, is_requeued, now);
        let action = if is_requeued { "return-job" } else { "end-job" };
        self.unstored.note(&Actor::Gateway, action, &ended, now);

        if is_requeued {
            job.restarts += 1;
            job.phase = Phase::Pending;
            job.allocation = Allocation::default();
            job.started_at = None;
        } else {
            job.clone_from(&ended);
        }
        self.unstored.attempts.push(EndedAttempt {
            job: ended,
            is_requeued,
            suspended_seconds: 0,
        });
    }
}

/// The job as its attempt leaves it.
fn ended(job: &Job, fate: &Fate, outcome: JobOutcome, is_requeued: bool, now: UnixSeconds) -> Job {
    let (phase, exit_code, reason) = match outcome {
        JobOutcome::Succeeded => (Phase::Completed, Some(0), None),
        JobOutcome::Failed => (Phase::Completed, Some(1), Some("it exited with status 1")),
        JobOutcome::OutOfMemory => (Phase::Completed, Some(137), Some("it ran out of memory")),
        JobOutcome::Timeout => (Phase::Removed, None, Some("it reached its time limit")),
        JobOutcome::NodeFailure => (Phase::Removed, None, Some("one of its nodes was lost")),
        JobOutcome::Cancelled if is_requeued => (Phase::Removed, None, Some("it was requeued")),
        JobOutcome::Cancelled => (Phase::Removed, None, Some("it was cancelled")),
    };

    let held = job.allocation.resources();
    let busy_cpus = (held.cpus * fate.load_percent.min(100)) as f64 / 100.0;
    let memory_percent = match outcome {
        JobOutcome::OutOfMemory => 100,
        _ => pick(("memory", job.id), &(20..=90)),
    };

    Job {
        phase,
        hold: None,
        outcome: Some(outcome),
        exit_code,
        reason: reason.map(str::to_owned),
        ended_at: Some(now),
        cpu_seconds: job
            .started_at
            .map(|start| busy_cpus * now.seconds_since(start) as f64),
        peak_memory_mb: job
            .allocation
            .first()
            .map(|it| it.resources.memory_mb * memory_percent / 100),
        ..job.clone()
    }
}
