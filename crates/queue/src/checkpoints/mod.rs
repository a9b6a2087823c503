//! Checkpoints: taking orders for them, and telling each node its part.
//!
//! | Module | Job |
//! |---|---|
//! | `stored` | What the job's record holds |
//! | `checkpointer` | One attempt's orders, and the save near its time limit |
//! | `rounds` | Begin, follow and end rounds |
//! | `layout` | Choose a round's step, and the nodes for its copies |
//! | `restart` | Say what restarted ranks resume from, and act when that cannot be had |
//! | `replicas` | Which nodes keep which checkpoints |
//!
//! Agents repeat their reports, so those are not stored. A gateway that takes over goes on with a
//! round from its stored phase.

mod checkpointer;
mod layout;
mod replicas;
mod restart;
mod rounds;
mod stored;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use wikigate_core::{hostlist::Name, job::JobId, time::UnixSeconds};
use wikigate_wire::checkpoint::{ChannelOrder, ChannelReport, RoundOrder, StepName};

use self::checkpointer::Checkpointer;
pub use self::stored::{AttemptCheckpoints, Checkpoints};
pub(crate) use self::{replicas::Replicas, stored::Purpose};
use crate::{Record, queue::Parts};

/// The active jobs that use the channel, or that are to be saved.
#[derive(Default)]
pub(crate) struct Channels {
    statuses: BTreeMap<JobId, ChannelStatus>,
    /// Those to look at again. One look at a wide job serves the statuses of many nodes.
    with_news: BTreeSet<JobId>,
}

#[derive(Default)]
struct ChannelStatus {
    reports: BTreeMap<Name, Vec<ChannelReport>>,
    /// When the wait for the present order or phase began, by the queue's uptime.
    since: Duration,
    /// The steps whose restart has been put in the history.
    announced: BTreeSet<u64>,
}

impl Channels {
    pub fn wake(&mut self, id: JobId) {
        if self.statuses.contains_key(&id) {
            self.with_news.insert(id);
        }
    }

    /// Has the intervals and deadlines of all jobs looked at.
    pub fn wake_all(&mut self) {
        self.with_news.extend(self.statuses.keys());
    }

    pub fn restart_clocks(&mut self) {
        for status in self.statuses.values_mut() {
            status.since = Duration::ZERO;
        }
    }

    fn status(&mut self, id: JobId, uptime: Duration) -> &mut ChannelStatus {
        self.statuses.entry(id).or_insert_with(|| ChannelStatus {
            since: uptime,
            ..ChannelStatus::default()
        })
    }
}

/// Follows a job that has started, ended or been loaded, if it needs that.
pub(crate) fn watch(parts: &mut Parts, id: JobId) {
    let record = parts.jobs.get(id).ok();
    let has_interval = record.is_some_and(|record| record.checkpoints.interval_seconds.is_some());
    let attempt = record.and_then(Record::run).map(|run| &run.checkpoints);

    if attempt.is_some_and(|it| has_interval || it.has_used_channel || it.order.is_some()) {
        parts.channels.status(id, parts.uptime);
    } else {
        parts.channels.statuses.remove(&id);
    }
    parts
        .effects
        .orders
        .extend(parts.replicas.update(id, record));
}

pub(crate) fn order(parts: &mut Parts, id: JobId, purpose: Purpose, now: UnixSeconds) {
    Checkpointer { parts, id, now }.order(purpose);
}

pub(crate) fn hear(
    parts: &mut Parts,
    id: JobId,
    node: &Name,
    reports: Vec<ChannelReport>,
    is_near_limit: bool,
    now: UnixSeconds,
) {
    if reports.is_empty() && !parts.channels.statuses.contains_key(&id) {
        return;
    }

    let mut checkpointer = Checkpointer { parts, id, now };
    if !reports.is_empty()
        && checkpointer
            .attempt()
            .is_some_and(|it| !it.has_used_channel)
    {
        checkpointer.edit_attempt(|attempt| attempt.has_used_channel = true);
    }
    for report in &reports {
        checkpointer.catch_up(report.round);
        restart::follow(&mut checkpointer, report);
        if is_near_limit {
            checkpointer.warn_of_limit(report.step);
        }
    }

    checkpointer.status().reports.insert(node.clone(), reports);
    parts.channels.wake(id);
}

/// Acts on what has been heard and ordered.
pub(crate) fn follow(parts: &mut Parts, now: UnixSeconds) {
    for id in std::mem::take(&mut parts.channels.with_news) {
        rounds::follow(&mut Checkpointer { parts, id, now });
    }
}

/// A command that runs twice at once is not saved for the rest of the attempt.
pub(crate) fn note_twin(parts: &mut Parts, id: JobId, twin: Option<StepName>) {
    if let Some(name) = twin
        && let Some(run) = parts.jobs.edit_run(id)
    {
        run.checkpoints.twin_commands.insert(name.command);
    }
}

pub(crate) fn channel_orders(parts: &Parts, record: &Record, node: &Name) -> Vec<ChannelOrder> {
    let status = parts.channels.statuses.get(&record.id());
    let reports = status.and_then(|status| status.reports.get(node));
    let latest = record.run().and_then(|run| run.checkpoints.latest.as_ref());

    let round = |step: u64| {
        let latest = latest.filter(|latest| latest.step == step)?;
        Some(RoundOrder {
            rounds: latest.rounds,
            access: latest.layout.access(record.id(), latest.rounds.number),
            partner: latest.layout.member_on(node)?.partner.clone(),
        })
    };
    let order = |report: &ChannelReport| ChannelOrder {
        step: report.step,
        origin: restart::origin(parts, record, node, report),
        round: round(report.step),
    };
    reports.into_iter().flatten().map(order).collect()
}
