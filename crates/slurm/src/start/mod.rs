//! A start, as a state machine: it says what to do next, and is told what came of that and when.
//!
//! ```text
//! save ─ tie ─ release ─ look ─┬─ it runs ───── hold ─────────────────── save as started
//!                              └─ it does not ─ hold ─ look ─ restore ─ save as restored
//! ```
//!
//! Three rules keep a job from starting twice or astray. Nothing is done to the job before its record is stored. Its
//! fields are written only while it is known to be pending and held, since on a running job they would shrink it. And a
//! command that got no answer may still take effect, so nothing is undone until Slurm has answered for a while.

mod failure;
mod record;
#[cfg(test)]
mod tests;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

pub use failure::Failure;
pub use record::{Record, Stage};
use wikigate_core::{
    hostlist::sorted_names,
    job::{Job, Phase, placement::Layout},
    time::UnixSeconds,
};

use crate::{Error, HELD_BY_USER, IN_PROLOG, Probe};

/// How long after Slurm answers again a command that it had not answered may take effect.
const LATE_EFFECT: Duration = Duration::from_secs(2);
/// Some releases refuse a change of partition at random.
const MAX_ATTEMPTS: u32 = 8;

#[derive(Debug, Clone)]
pub struct Start {
    record: Record,
    action: Action,
    /// The arguments of the tie.
    tie: Vec<String>,
    promise: Option<Promise>,
    origin: Origin,
    /// Set once the start is being undone.
    failure: Option<Failure>,
    doubt: Doubt,
    /// When the job was first seen released and pending.
    waiting_since: Option<Instant>,
    /// How often Slurm has refused the present action.
    refusals: u32,
    /// The machine has held the job itself, so the hold is of the right kind.
    has_held: bool,
    last_seen: Option<Probe>,
}

/// What the scheduler is told of a job until its start is confirmed or undone.
#[derive(Debug, Clone)]
pub struct Promise {
    pub layout: Layout,
    pub at: UnixSeconds,
}

impl Promise {
    pub fn apply(&self, job: &mut Job) {
        job.phase = Phase::Starting;
        job.hold = None;
        job.started_at = Some(self.at);
        job.allocation = self.layout.allocation.clone();
        if job.request.partitions.len() > 1 {
            Arc::make_mut(&mut job.request).partitions = vec![self.layout.partition.clone()];
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Scheduler,
    /// A stored record of a start that was cut off.
    Recovery,
    /// The job ran and is pending again. `had_failed` says that its run's error explains an administrator's hold.
    Requeue {
        had_failed: bool,
    },
}

/// Whether an unanswered command may still take effect.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Doubt {
    None,
    UntilSlurmAnswers,
    Until(Instant),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// Store [`Start::record`].
    Save,
    /// Update the job with [`Start::fields`].
    Tie,
    Release,
    Look,
    /// Hold the job for the scheduler.
    Hold,
    /// Put the mark of its owner's hold on a job that was requeued with a hold.
    MarkOwnerHold,
    /// Update the job with [`Start::fields`].
    Restore,
    /// Requeue a job that is on the wrong nodes, or cancel it if it cannot be requeued.
    Stop,
    /// Nothing more is to be done.
    Finished(Outcome),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// The first record could not be stored, so nothing was done to the job.
    NotBegun,
    Started,
    Undone(Failure),
    /// A requeued job has its own fields back.
    Restored,
    /// The job was cancelled before it ran.
    Cancelled,
}

#[derive(Debug, Clone)]
pub enum Event {
    Done,
    Failed(Error),
    /// The answer to [`Action::Look`]: `None` if Slurm does not know the job.
    Seen(Option<Probe>),
}

impl Start {
    /// The job must be pending and held.
    pub fn new(record: Record, tie: Vec<String>, promise: Promise) -> Self {
        Self {
            tie,
            promise: Some(promise),
            action: Action::Save,
            ..Self::resumed(record, Origin::Scheduler, Doubt::None)
        }
    }

    /// Finishes or undoes a start that was cut off, at whatever step.
    pub fn recover(record: Record) -> Self {
        Self::resumed(record, Origin::Recovery, Doubt::UntilSlurmAnswers)
    }

    /// Gives a requeued job its user's fields back.
    pub fn after_requeue(record: Record, had_failed: bool) -> Self {
        Self::resumed(record, Origin::Requeue { had_failed }, Doubt::None)
    }

    fn resumed(record: Record, origin: Origin, doubt: Doubt) -> Self {
        Self {
            record,
            action: Action::Look,
            tie: Vec::new(),
            promise: None,
            origin,
            failure: None,
            doubt,
            waiting_since: None,
            refusals: 0,
            has_held: false,
            last_seen: None,
        }
    }

    pub fn action(&self) -> &Action {
        &self.action
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    pub fn origin(&self) -> Origin {
        self.origin
    }

    pub fn promise(&self) -> Option<&Promise> {
        self.promise.as_ref()
    }

    pub fn last_seen(&self) -> Option<&Probe> {
        self.last_seen.as_ref()
    }

    /// The arguments of `scontrol update` for a tie or a restore.
    pub fn fields(&self) -> Vec<String> {
        if self.action == Action::Tie {
            return self.tie.clone();
        }

        let restarts = self.last_seen.as_ref().map_or(0, |probe| probe.restarts);
        self.record.restoring_fields(restarts)
    }

    /// What the start comes to once the present [`Action::Save`] is done, if that is its last step.
    pub fn outcome_of_save(&self) -> Option<Outcome> {
        let has_run = self
            .last_seen
            .as_ref()
            .is_some_and(|probe| !probe.nodes.is_empty());
        Some(match (self.record.stage, &self.failure) {
            (Stage::Starting, _) => return None,
            (_, Some(moved @ Failure::Moved(_))) => Outcome::Undone(moved.clone()),
            (Stage::Started, _) if has_run => Outcome::Started,
            (Stage::Started, _) => Outcome::Cancelled,
            (Stage::Restored, Some(failure)) if !self.was_requeued() => {
                Outcome::Undone(failure.clone())
            }
            (Stage::Restored, _) => Outcome::Restored,
        })
    }

    /// Takes what came of [`Self::action`].
    pub fn advance(&mut self, event: Event, now: Instant) {
        let next = match event {
            Event::Done => self.after_success(),
            Event::Failed(error) => self.after_failure(error),
            Event::Seen(None) => Action::Finished(Outcome::Cancelled),
            Event::Seen(Some(probe)) => {
                let next = self.after_look(&probe, now);
                self.last_seen = Some(probe);
                next
            }
        };
        self.action = next;
    }

    fn after_success(&mut self) -> Action {
        match &self.action {
            Action::Save => match self.outcome_of_save() {
                Some(outcome) => Action::Finished(outcome),
                None if self.tie.is_empty() => Action::Release,
                None => Action::Tie,
            },
            Action::Tie => {
                self.refusals = 0;
                Action::Release
            }
            Action::Restore => self.save_as(Stage::Restored),
            Action::Stop => self.save_as(Stage::Started),
            Action::Finished(_) => self.action.clone(),
            Action::Hold => {
                self.has_held = true;
                Action::Look
            }
            Action::Release | Action::Look | Action::MarkOwnerHold => Action::Look,
        }
    }

    fn after_failure(&mut self, error: Error) -> Action {
        let is_refusal = matches!(error, Error::Refused(_));
        self.refusals += u32::from(is_refusal);
        let may_retry = self.refusals < MAX_ATTEMPTS;

        match &self.action {
            Action::Save if self.record.stage == Stage::Starting => {
                Action::Finished(Outcome::NotBegun)
            }
            Action::Save | Action::Finished(_) => self.action.clone(),
            Action::Tie if is_refusal && may_retry && error.to_string().contains("temporarily") => {
                Action::Tie
            }
            Action::Tie | Action::Release if is_refusal => {
                self.refusals = 0;
                self.failure = Some(Failure::Refused(error.to_string()));
                Action::Look
            }
            Action::Tie | Action::Release => {
                self.doubt = Doubt::UntilSlurmAnswers;
                Action::Look
            }
            // The job is held, so it does no harm with the fields that it has.
            Action::Restore if !may_retry => self.save_as(Stage::Restored),
            Action::Stop if !may_retry => self.save_as(Stage::Started),
            _ => Action::Look,
        }
    }

    fn after_look(&mut self, probe: &Probe, now: Instant) -> Action {
        if self.doubt == Doubt::UntilSlurmAnswers {
            self.doubt = Doubt::Until(now + LATE_EFFECT);
        }

        match probe.phase {
            Phase::Pending => self.after_seeing_it_pending(probe, now),
            // A requeued job is completing until its processes are gone.
            Phase::Completing if matches!(self.origin, Origin::Requeue { .. }) => Action::Look,
            _ => self.after_seeing_it_begun(probe),
        }
    }

    fn after_seeing_it_begun(&mut self, probe: &Probe) -> Action {
        let is_running = probe.phase == Phase::Running;
        let chosen = sorted_names(&self.record.nodes);
        let is_astray = !chosen.is_empty()
            && sorted_names(&probe.nodes)
                .iter()
                .any(|name| chosen.binary_search(name).is_err());
        // A job that was never tied, and that somebody released while no gateway ran, has done nothing wrong.
        let was_ours = match self.origin {
            Origin::Scheduler => true,
            Origin::Recovery => probe.required_nodes != self.record.shape.required_nodes,
            Origin::Requeue { .. } => false,
        };
        let must_stop = is_running && is_astray && was_ours;

        // Without its hold, a job that is requeued would start again by itself. The poller holds one that is in its prolog.
        let needs_hold = is_running && !probe.is_held && (probe.reason != IN_PROLOG || must_stop);
        if needs_hold && self.refusals < MAX_ATTEMPTS {
            Action::Hold
        } else if must_stop {
            self.failure = Some(Failure::Moved(probe.nodes.clone()));
            Action::Stop
        } else {
            self.save_as(Stage::Started)
        }
    }

    fn after_seeing_it_pending(&mut self, probe: &Probe, now: Instant) -> Action {
        let is_requeued = probe.restarts > self.record.restarts;
        if !probe.is_held {
            let waited = now.duration_since(*self.waiting_since.get_or_insert(now));
            if probe.owner_holds {
                self.failure.get_or_insert(Failure::Held);
            } else if is_requeued || waited >= failure::patience(&probe.reason) {
                self.failure
                    .get_or_insert_with(|| Failure::NotStarted(probe.reason.clone()));
            }
            return if self.failure.is_some() {
                Action::Hold
            } else {
                Action::Look
            };
        }

        if matches!(self.doubt, Doubt::Until(time) if now < time) {
            return Action::Look;
        }
        self.failure.get_or_insert_with(|| match self.origin {
            Origin::Recovery => Failure::Interrupted,
            _ if self.doubt != Doubt::None => Failure::NoAnswer,
            _ if probe.administrator_holds() || probe.reason == HELD_BY_USER => Failure::Held,
            _ => Failure::NotStarted(probe.reason.clone()),
        });

        // Slurm holds a job by itself when it cannot be placed, and any update lifts that hold. It also turns the hold
        // of a job that had failed into an administrator's.
        let is_administrators =
            probe.administrator_holds() && self.origin != Origin::Requeue { had_failed: true };
        let is_firmly_held = self.has_held || probe.reason == HELD_BY_USER || is_administrators;
        let lacks_mark = is_requeued && probe.was_requeued_held() && !probe.owner_holds;
        if self.refusals >= MAX_ATTEMPTS || (is_firmly_held && !lacks_mark) {
            Action::Restore
        } else if lacks_mark {
            Action::MarkOwnerHold
        } else {
            Action::Hold
        }
    }

    fn save_as(&mut self, stage: Stage) -> Action {
        self.record.stage = stage;
        Action::Save
    }

    fn was_requeued(&self) -> bool {
        self.last_seen
            .as_ref()
            .is_some_and(|probe| probe.restarts > self.record.restarts)
    }
}
