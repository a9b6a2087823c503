//! One attempt's checkpoints: orders for them, and the save near its time limit.

use std::time::Duration;

use wikigate_channel::Round;
use wikigate_core::{
    job::{JobId, Phase},
    time::UnixSeconds,
};

use super::{AttemptCheckpoints, ChannelStatus, Checkpoints, Purpose};
use crate::{Event, Record, attempts, outcome::Outcome, parts::Parts};

/// A job that never resumes what it has saved would be requeued for ever. It gets a few tries, since
/// a checkpoint can also be lost.
const MAX_FRUITLESS_ATTEMPTS: u32 = 3;

/// Acts on one job at one moment.
pub(super) struct Checkpointer<'a> {
    pub parts: &'a mut Parts,
    pub id: JobId,
    pub now: UnixSeconds,
}

impl Checkpointer<'_> {
    pub fn order(&mut self, purpose: Purpose) {
        if self
            .attempt()
            .is_some_and(|attempt| attempt.purpose().is_none())
        {
            self.status().since = self.parts.uptime;
        }

        self.edit_attempt(|attempt| attempt.order = attempt.order.max(Some(purpose)));
        if purpose != Purpose::Routine {
            self.edit_job(|checkpoints| checkpoints.failure = None);
        }
        self.parts.channels.wake(self.id);
    }

    /// A node that knows a later round than the gateway shows that the gateway was restored from a
    /// backup. The checkpoint in that backup has been replaced since, so a new one is made.
    pub fn catch_up(&mut self, round: Round) {
        if self
            .record()
            .is_some_and(|record| record.checkpoints.last_round < round)
        {
            self.edit_job(|checkpoints| checkpoints.last_round = round.min(Round::MAX / 2));
            self.abandon_round();
            self.order(Purpose::Routine);
        }
    }

    /// Each step gets one order, so a step that ends just now does not use up that of the next.
    pub fn warn_of_limit(&mut self, step: u64) {
        let (Some(record), Some(attempt)) = (self.record(), self.attempt()) else {
            return;
        };
        let may_restart = record.restartable && record.phase() == Phase::Running;
        if !may_restart || attempt.steps_near_limit.contains(&step) {
            return;
        }

        let is_first_warning = attempt.steps_near_limit.is_empty();
        let fruitless_attempts = match attempt.has_resumed {
            true => 0,
            false => record
                .checkpoints
                .fruitless_attempts
                .saturating_add(is_first_warning.into()),
        };
        let is_stopping_round = attempt
            .open_round()
            .is_some_and(|latest| latest.purpose.stops());

        self.edit_attempt(|attempt| {
            attempt.steps_near_limit.insert(step);
        });
        self.edit_job(|checkpoints| checkpoints.fruitless_attempts = fruitless_attempts);

        if fruitless_attempts > MAX_FRUITLESS_ATTEMPTS {
            let why = "it runs to its time limit, since it has not resumed from its last saves";
            return self.note("fail-checkpoint", why.into());
        }

        // The copies of another round could take longer than the job has left.
        if !is_stopping_round {
            self.abandon_round();
        }
        self.note("checkpoint-job", "it is near its time limit".into());
        self.order(Purpose::SaveAndStop);
    }

    /// Drops any order, and abandons any round that is open.
    pub fn end_round(&mut self) {
        let now = self.now;
        self.edit_attempt(|attempt| {
            attempt.order = None;
            attempt.idle_since = Some(now);
        });
        self.abandon_round();
    }

    fn abandon_round(&mut self) {
        self.edit_attempt(|attempt| {
            if let Some(latest) = attempt.latest.as_mut().filter(|it| it.rounds.is_open()) {
                latest.rounds.abandon();
            }
        });
        self.announce_phase();
    }

    /// Tells the nodes of the round, and starts the clock for what comes next.
    pub fn announce_phase(&mut self) {
        let latest = self.attempt().and_then(|attempt| attempt.latest.as_ref());
        let members = latest.iter().flat_map(|latest| &latest.layout.members);
        let nodes: Vec<_> = members.map(|member| member.node.clone()).collect();

        self.parts.effects.orders.extend(nodes);
        self.status().since = self.parts.uptime;
        self.parts.channels.wake(self.id);
        super::watch(self.parts, self.id);
    }

    pub fn has_waited(&mut self, timeout: Duration) -> bool {
        let since = self.status().since;
        self.parts.uptime.saturating_sub(since) > timeout
    }

    pub fn stop(&mut self, outcome: Outcome) {
        attempts::stop(self.parts, self.id, outcome, self.now);
    }

    /// Adds a line to the history.
    pub fn note(&mut self, action: &'static str, reason: String) {
        let run = self.parts.jobs.run(self.id);
        self.parts.effects.events.push(Event {
            action,
            job: self.id,
            nodes: run.map(|run| run.allocation.hostlist()).unwrap_or_default(),
            reason: Some(reason),
        });
    }

    pub fn record(&self) -> Option<&Record> {
        self.parts.jobs.get(self.id).ok()
    }

    pub fn attempt(&self) -> Option<&AttemptCheckpoints> {
        Some(&self.parts.jobs.run(self.id)?.checkpoints)
    }

    pub fn status(&mut self) -> &mut ChannelStatus {
        self.parts.channels.status(self.id, self.parts.uptime)
    }

    pub fn edit_attempt(&mut self, change: impl FnOnce(&mut AttemptCheckpoints)) {
        if let Some(run) = self.parts.jobs.edit_run(self.id) {
            change(&mut run.checkpoints);
        }
    }

    pub fn edit_job(&mut self, change: impl FnOnce(&mut Checkpoints)) {
        if let Ok(record) = self.parts.jobs.edit(self.id) {
            change(&mut record.checkpoints);
        }
    }
}
