//! Checkpoints: taking orders for them, and telling each node its part.
//!
//! | Module | Job |
//! |---|---|
//! | `stored` | What the job's record holds |
//! | `rounds` | Begin, follow and end rounds |
//! | `layout` | Choose a round's step, and the nodes for its copies |
//! | `limit` | Save and requeue a job that is near its time limit |
//! | `restart` | Say what restarted ranks resume from, and act when that cannot be had |
//!
//! Agents repeat their reports, so those are not stored. A gateway that takes over goes on with a
//! round from its stored phase.

mod layout;
mod limit;
mod restart;
mod rounds;
mod stored;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use wikigate_channel::Phase as RoundPhase;
use wikigate_core::{hostlist::Name, job::Phase};
use wikigate_wire::checkpoint::{
    ChannelOrder, ChannelReport, CheckpointAccess, RoundOrder, StepName,
};

pub(crate) use self::stored::Purpose;
pub use self::stored::{Checkpoints, Saving};
use crate::{
    Error, Event, Queue, Record, Result,
    record::{Outcome, State},
};

pub const DEFAULT_CHECKPOINT_TIMEOUT: Duration = Duration::from_secs(300);

/// What is known of an active job that uses the channel, or that is to be saved.
pub(crate) struct Hearing {
    reports: BTreeMap<Name, Vec<ChannelReport>>,
    /// When the wait for the present order or phase began, by the queue's uptime.
    since: Duration,
    /// The steps whose restart has been put in the history.
    announced: BTreeSet<u64>,
    has_news: bool,
}

/// The checkpoints of one job that each node must keep.
pub(crate) type Holdings = BTreeMap<Name, Vec<CheckpointAccess>>;

impl Queue {
    /// How long ranks have to save once a round has begun, and a copy to be found after a restart.
    pub fn with_checkpoint_timeout(mut self, timeout: Duration) -> Self {
        self.checkpoint_timeout = timeout;
        self
    }

    pub(crate) fn order_checkpoint(&mut self, id: u32, stops: bool) -> Result<()> {
        let record = self.record(id)?;
        record.require(&[Phase::Running], "running")?;
        if !record.restartable {
            return Err(Error::NotRestartable(id));
        }

        self.order(
            id,
            if stops {
                Purpose::SaveAndStop
            } else {
                Purpose::Save
            },
        );
        Ok(())
    }

    /// Saves the job first, if it may be able to answer.
    pub(crate) fn requeue(&mut self, id: u32) {
        let is_running = self.records.get(&id).map(Record::phase) == Some(Phase::Running);
        if is_running
            && self
                .saving(id)
                .is_some_and(|saving| saving.has_used_channel)
        {
            self.order(id, Purpose::Requeue);
        } else {
            self.stop(id, Outcome::Requeued);
        }
    }

    pub(crate) fn hear_channels(
        &mut self,
        id: u32,
        node: &Name,
        reports: Vec<ChannelReport>,
        is_near_limit: bool,
    ) {
        if reports.is_empty() && !self.hearings.contains_key(&id) {
            return;
        }

        let is_first_use = !reports.is_empty()
            && self
                .saving(id)
                .is_some_and(|saving| !saving.has_used_channel);
        if is_first_use {
            self.edit_saving(id, |saving| saving.has_used_channel = true);
        }
        for report in &reports {
            self.follow_restart(id, report);
            if is_near_limit {
                self.warn_of_limit(id, report.step);
            }
        }

        let hearing = self.hearing(id);
        hearing.reports.insert(node.clone(), reports);
    }

    /// Follows a job that has started or has been loaded, if it needs that.
    pub(crate) fn watch_checkpoints(&mut self, id: u32) {
        let has_interval = self
            .records
            .get(&id)
            .is_some_and(|record| record.checkpoints.interval_seconds.is_some());
        let is_watched =
            |saving: &Saving| has_interval || saving.has_used_channel || saving.order.is_some();

        if self.saving(id).is_some_and(is_watched) {
            self.hearing(id);
        } else {
            self.hearings.remove(&id);
        }
        self.update_holdings(id);
    }

    pub(crate) fn channel_orders(&self, record: &Record, node: &Name) -> Vec<ChannelOrder> {
        let hearing = self.hearings.get(&record.id);
        let reports = hearing.and_then(|hearing| hearing.reports.get(node));
        let latest = record.run().and_then(|run| run.saving.latest.as_ref());

        let order = |report: &ChannelReport| ChannelOrder {
            step: report.step,
            origin: self.origin(record, node, report),
            round: latest
                .filter(|latest| latest.step == report.step)
                .and_then(|latest| {
                    Some(RoundOrder {
                        rounds: latest.rounds,
                        access: latest.layout.access(record.id, latest.rounds.number),
                        partner: latest.layout.member_on(node)?.partner.clone(),
                    })
                }),
        };
        reports.into_iter().flatten().map(order).collect()
    }

    pub(crate) fn checkpoints_on(&self, node: &Name) -> Vec<CheckpointAccess> {
        let by_job = self
            .holdings
            .values()
            .filter_map(|holdings| holdings.get(node));
        by_job.flatten().cloned().collect()
    }

    /// The command is not saved for the rest of the attempt.
    pub(crate) fn note_twins(&mut self, id: u32, name: StepName) {
        self.edit_saving(id, |saving| {
            saving.twin_commands.insert(name.command);
        });
    }

    fn order(&mut self, id: u32, purpose: Purpose) {
        let is_idle = self
            .saving(id)
            .is_some_and(|saving| saving.purpose().is_none());
        let uptime = self.uptime;
        let hearing = self.hearing(id);
        if is_idle {
            hearing.since = uptime;
        }

        self.edit_saving(id, |saving| saving.order = saving.order.max(Some(purpose)));
        if purpose != Purpose::Routine {
            self.edit_checkpoints(id, |checkpoints| checkpoints.failure = None);
        }
    }

    /// Works out again which nodes keep the job's checkpoints, and tells those for which it changes.
    fn update_holdings(&mut self, id: u32) {
        let before = self.holdings.remove(&id).unwrap_or_default();
        let after = self.records.get(&id).map(holdings_of).unwrap_or_default();

        let nodes = before.keys().chain(after.keys());
        let changed = nodes.filter(|node| before.get(*node) != after.get(*node));
        self.changes.orders.extend(changed.cloned());
        if !after.is_empty() {
            self.holdings.insert(id, after);
        }
    }

    /// The job is looked at again in the next [`follow_checkpoints`](Self::follow_checkpoints).
    fn hearing(&mut self, id: u32) -> &mut Hearing {
        let hearing = self.hearings.entry(id).or_insert_with(|| Hearing {
            reports: BTreeMap::new(),
            since: self.uptime,
            announced: BTreeSet::new(),
            has_news: true,
        });
        hearing.has_news = true;
        hearing
    }

    fn saving(&self, id: u32) -> Option<&Saving> {
        Some(&self.records.get(&id)?.run()?.saving)
    }

    fn edit_saving(&mut self, id: u32, change: impl FnOnce(&mut Saving)) {
        if let Some(State::Active(run)) = self.records.get_mut(&id).map(|record| &mut record.state)
        {
            change(&mut run.saving);
            self.changes.jobs.insert(id);
        }
    }

    fn edit_checkpoints(&mut self, id: u32, change: impl FnOnce(&mut Checkpoints)) {
        if let Ok(record) = self.edit(id) {
            change(&mut record.checkpoints);
        }
    }

    fn note(&mut self, id: u32, action: &'static str, reason: String) {
        let run = self.records.get(&id).and_then(Record::run);
        self.changes.events.push(Event {
            action,
            job: id,
            nodes: run.map(|run| run.allocation.hostlist()).unwrap_or_default(),
            reason: Some(reason),
        });
    }
}

impl Record {
    /// Ranks that have saved and wait to be stopped use none of the job's time, however long the
    /// copies take.
    pub(crate) fn awaits_last_copies(&self) -> bool {
        let round = self.run().and_then(|run| run.saving.open_round());
        round
            .is_some_and(|latest| latest.rounds.stops && latest.rounds.phase == RoundPhase::Copying)
    }
}

fn holdings_of(record: &Record) -> Holdings {
    let whole = record.checkpoints.whole.iter();
    let whole = whole.map(|checkpoint| (checkpoint.number, &checkpoint.layout));
    let begun = record.run().and_then(|run| run.saving.open_round());
    let begun = begun.map(|latest| (latest.rounds.number, &latest.layout));

    let mut holdings = Holdings::new();
    for (number, layout) in whole.chain(begun) {
        let holders = layout
            .members
            .iter()
            .flat_map(|member| [&member.node, &member.partner]);
        for node in holders.collect::<BTreeSet<_>>() {
            holdings
                .entry(node.clone())
                .or_default()
                .push(layout.access(record.id, number));
        }
    }
    holdings
}
