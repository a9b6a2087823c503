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

mod channels;
mod checkpointer;
mod layout;
mod replicas;
mod restart;
mod rounds;
mod stored;

use wikigate_core::{hostlist::Name, job::JobId, time::UnixSeconds};
use wikigate_wire::checkpoint::{ChannelOrder, ChannelReport, RoundOrder, StepName};

pub use self::stored::{AttemptCheckpoints, Checkpoints};
use self::{channels::ChannelStatus, checkpointer::Checkpointer};
pub(crate) use self::{channels::Channels, replicas::Replicas, stored::Purpose};
use crate::{Record, parts::Parts};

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
