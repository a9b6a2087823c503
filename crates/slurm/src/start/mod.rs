//! A start, as a state machine: it says what to do next, and is told what came of that and when.
//!
//! ```text
//! admit ─ probe ─┬─ it runs ────────────────────────────── save as started
//!                └─ it does not ─ gate ─ probe ─ restore ─ save as restored
//! ```
//!
//! Three rules keep a job from starting twice or astray. Nothing is done to the job before its record is stored. Its
//! fields are written only while it is known to be pending and behind the gate, since on a running job they would shrink
//! it. And a command that got no answer may still take effect, so nothing is undone until Slurm has answered for a while.

mod failure;
mod record;
#[cfg(test)]
mod tests;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

pub use failure::Failure;
pub use record::{Stage, StartRecord};
use wikigate_core::{
    job::{Allocation, Job, Phase, Request, placement::Layout},
    time::UnixSeconds,
};

use crate::{
    Error, HELD_BY_ADMINISTRATOR, HELD_BY_USER, Probe, SlurmJob, gate, jobs::apply_original,
};

/// Slurm decides once a second, or every three seconds without `batch_sched_delay=0`.
const TIMEOUT_FOR_ROOM: Duration = Duration::from_secs(4);
/// A busy Slurm can take several passes to reach a job.
const TIMEOUT_FOR_A_PASS: Duration = Duration::from_secs(20);
/// By default, Slurm takes up to 30 s to kill a job's processes, and backfills as often.
const TIMEOUT_WHEN_DELAYED: Duration = Duration::from_secs(45);
/// How long after Slurm answers again a command that it had not answered may take effect.
const LATE_EFFECT: Duration = Duration::from_secs(2);
/// Some releases refuse a change of partition at random.
const MAX_ATTEMPTS: u32 = 8;

/// What the scheduler is told of a job until its start is confirmed or undone.
#[derive(Debug, Clone)]
pub struct ExpectedAllocation {
    pub layout: Layout,
    pub at: UnixSeconds,
    /// The job's request as it was, with all its partitions.
    pub request: Arc<Request>,
}

impl ExpectedAllocation {
    pub fn apply(&self, job: &mut Job) {
        job.phase = Phase::Starting;
        job.hold = None;
        job.competes_for_limit = false;
        job.started_at = Some(self.at);
        job.allocation = self.layout.allocation.clone();
        if job.request.partitions.len() > 1 {
            Arc::make_mut(&mut job.request).partitions = vec![self.layout.partition.clone()];
        }
    }
}

#[derive(Debug, Clone)]
pub struct Start {
    record: StartRecord,
    action: Action,
    origin: Origin,
    /// The arguments that pin the job to its nodes and take it past the gate.
    admission: Vec<String>,
    /// Set once the start is being undone.
    failure: Option<Failure>,
    unconfirmed: UnconfirmedCommand,
    /// When the job was first seen pending and past the gate.
    waiting_since: Option<Instant>,
    is_delayed: bool,
    /// How often Slurm has refused a command.
    refusals: u32,
    last_probe: Probe,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Scheduler,
    /// A stored record of a start that was cut off.
    Recovery,
    /// The job is pending, and only needs its own request back.
    Restoration,
}

/// Whether an unanswered command may still take effect.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum UnconfirmedCommand {
    None,
    UntilSlurmAnswers,
    Until(Instant),
}

/// The first three are updates of the job with [`Start::fields`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    Admit,
    Gate,
    Restore,
    Probe,
    /// Store [`Start::record`], after which the start is over.
    Save(Outcome),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Started,
    Undone(Failure),
    /// The job has its own fields back.
    Restored,
    /// The job ended before it ran, or it is no longer there to be restored.
    Overtaken,
}

impl Start {
    /// The job must be pending and behind the gate, and the record must be stored.
    pub fn new(record: StartRecord, admission: Vec<String>) -> Self {
        Self {
            action: Action::Admit,
            origin: Origin::Scheduler,
            admission,
            failure: None,
            unconfirmed: UnconfirmedCommand::None,
            ..Self::resume(record)
        }
    }

    /// Finishes or undoes a start that was cut off at whatever step, or else gives a pending job its own request back.
    pub fn resume(record: StartRecord) -> Self {
        let (origin, unconfirmed) = match record.stage {
            Stage::Starting => (Origin::Recovery, UnconfirmedCommand::UntilSlurmAnswers),
            _ => (Origin::Restoration, UnconfirmedCommand::None),
        };
        Self {
            record,
            action: Action::Probe,
            origin,
            admission: Vec::new(),
            failure: Some(Failure::Interrupted),
            unconfirmed,
            waiting_since: None,
            is_delayed: false,
            refusals: 0,
            last_probe: Probe::default(),
        }
    }

    pub fn action(&self) -> &Action {
        &self.action
    }

    pub fn record(&self) -> &StartRecord {
        &self.record
    }

    pub fn origin(&self) -> Origin {
        self.origin
    }

    /// Brings what was last read of the job up to date with the end of its start. `job` is the one within `known`.
    pub fn apply_end(
        &self,
        expected: Option<ExpectedAllocation>,
        known: &mut SlurmJob,
        job: &mut Job,
    ) {
        let probe = &self.last_probe;
        let is_waiting = matches!(
            self.action,
            Action::Save(Outcome::Undone(_) | Outcome::Restored)
        );
        if self.action == Action::Save(Outcome::Started) {
            known.is_gated = probe.is_gated;
            known.original.priority = probe.priority;
        }
        if is_waiting && self.was_requeued() {
            // The job may not have been read since it ran.
            let request = Arc::make_mut(&mut job.request);
            known.original = self.record.original.clone();
            apply_original(request, &known.original, Some(request.cpus_per_task));
            job.not_before = None;
        }
        known.is_gated |= is_waiting;

        let Some(expected) = expected.filter(|_| job.phase == Phase::Starting) else {
            return;
        };
        if is_waiting {
            job.phase = Phase::Pending;
            job.request = expected.request;
            job.allocation = Allocation::default();
            job.started_at = None;
        } else {
            // If the job has ended already, the next poll says how.
            job.phase = Phase::Running;
            job.started_at = probe.started_at.or(job.started_at);
        }
    }

    /// The arguments of `scontrol update` for the present action.
    pub fn fields(&self) -> Vec<String> {
        let probe = &self.last_probe;
        match self.action {
            Action::Admit => self.admission.clone(),
            Action::Gate => vec![gate::closing_field(&probe.own_licences)],
            _ => {
                let mut fields = self.record.restoring_fields(probe.restarts);
                fields.extend(self.record.priority_field(probe.priority));
                fields
            }
        }
    }

    /// Something that will pass stands in the job's way, so Slurm is given longer to start it.
    pub fn allow_delay(&mut self) {
        self.is_delayed = true;
    }

    /// Gives up before the job is admitted, and so with nothing to undo.
    pub fn abandon(&mut self, failure: Failure) {
        self.action = self.save_as(Stage::Restored, Outcome::Undone(failure));
    }

    /// Takes Slurm's answer to an update.
    pub fn note_update(&mut self, answer: Result<(), &Error>) {
        let is_refusal = matches!(answer, Err(Error::Refused(_)));
        self.refusals += u32::from(is_refusal);
        let may_retry = self.refusals < MAX_ATTEMPTS;

        self.action = match (&self.action, answer) {
            (Action::Admit, Err(error)) if is_refusal => {
                if may_retry && error.to_string().contains("temporarily") {
                    return;
                }
                self.refusals = 0;
                self.failure = Some(Failure::Refused(error.to_string()));
                Action::Probe
            }
            (Action::Admit, Err(_)) => {
                self.unconfirmed = UnconfirmedCommand::UntilSlurmAnswers;
                Action::Probe
            }
            (Action::Restore, Ok(())) => self.save_as_undone(),
            (Action::Gate | Action::Restore, Err(_)) if !may_retry => self.save_as_undone(),
            _ => Action::Probe,
        };
    }

    /// Takes the result of a probe: `None` if Slurm does not know the job.
    pub fn note_probe(&mut self, probe: Option<Probe>, now: Instant) {
        if self.unconfirmed == UnconfirmedCommand::UntilSlurmAnswers {
            self.unconfirmed = UnconfirmedCommand::Until(now + LATE_EFFECT);
        }
        self.last_probe = probe.unwrap_or_else(Probe::of_vanished_job);

        let has_run = !self.last_probe.nodes.is_empty();
        let is_restoration = self.origin == Origin::Restoration;
        self.action = match self.last_probe.phase {
            Phase::Pending if self.last_probe.is_gated => self.when_behind_gate(now),
            Phase::Pending => self.when_past_gate(now),
            // A requeued job is completing until its processes are gone.
            Phase::Completing if is_restoration && self.was_requeued() => Action::Probe,
            _ if is_restoration => self.save_as(self.record.stage, Outcome::Overtaken),
            _ if has_run => self.save_as(Stage::Started, Outcome::Started),
            _ => self.save_as(Stage::Started, Outcome::Overtaken),
        };
    }

    fn when_past_gate(&mut self, now: Instant) -> Action {
        let probe = &self.last_probe;
        let waited = now.duration_since(*self.waiting_since.get_or_insert(now));

        // The job keeps the reason that it had at the gate until Slurm has looked at it again.
        let timeout = match failure::sort_of(&probe.reason) {
            _ if self.is_delayed => TIMEOUT_WHEN_DELAYED,
            "not_reached" => TIMEOUT_FOR_A_PASS,
            "licences" if probe.own_licences.is_empty() => TIMEOUT_FOR_A_PASS,
            _ => TIMEOUT_FOR_ROOM,
        };
        if probe.is_held() || self.was_requeued() || waited >= timeout {
            self.note_not_started();
        }

        if self.failure.is_some() {
            Action::Gate
        } else {
            Action::Probe
        }
    }

    fn when_behind_gate(&mut self, now: Instant) -> Action {
        match self.unconfirmed {
            UnconfirmedCommand::Until(time) if now < time => return Action::Probe,
            UnconfirmedCommand::None => self.note_not_started(),
            _ => self.failure = self.failure.take().or(Some(Failure::NoAnswer)),
        }
        Action::Restore
    }

    fn note_not_started(&mut self) {
        let failure = match self.last_probe.reason.as_str() {
            HELD_BY_USER | HELD_BY_ADMINISTRATOR => Failure::Held,
            reason => Failure::NotStarted(reason.to_owned()),
        };
        self.failure.get_or_insert(failure);
    }

    fn save_as_undone(&mut self) -> Action {
        let has_failed = self.origin != Origin::Restoration && !self.was_requeued();
        let failure = self.failure.clone().filter(|_| has_failed);
        self.save_as(
            Stage::Restored,
            failure.map_or(Outcome::Restored, Outcome::Undone),
        )
    }

    fn save_as(&mut self, stage: Stage, outcome: Outcome) -> Action {
        self.record.stage = stage;
        Action::Save(outcome)
    }

    pub fn was_requeued(&self) -> bool {
        self.last_probe.restarts > self.record.restarts
    }
}
