//! What each agent is told.

use std::time::Duration;

use wikigate_core::hostlist::Name;
use wikigate_wire::{
    Endpoint,
    link::{Action, End, NodeShare, Order, Orders, Panel},
};

use crate::{
    Record, checkpoints, links::IDLE_STRETCH, outcome::Outcome, parts::Parts, record::Stage,
};

/// `None` until the node's agent has sent a status on its present link.
pub(crate) fn for_node(
    parts: &Parts,
    node: &Name,
    locate: impl Fn(&Name) -> Option<Endpoint>,
) -> Option<Orders> {
    let heard = parts.links.get(node)?.last_status?;
    let jobs = parts.ledger.jobs_on(node).into_iter();
    let attempts: Vec<_> = jobs
        .filter_map(|id| order(parts, parts.jobs.get(id).ok()?, node))
        .collect();

    // A witness that is left out would lower the majority, so without all of them there is none.
    let panel = parts
        .witnesses
        .newest()
        .filter(|_| !attempts.is_empty())
        .map(|panel| {
            let located = panel
                .names
                .iter()
                .map(|name| Some((name.clone(), locate(name)?)));
            Panel {
                number: panel.number,
                witnesses: located.collect::<Option<_>>().unwrap_or_default(),
            }
        });

    Some(Orders {
        heard,
        interval: interval(parts, node),
        attempts,
        checkpoints: parts.replicas.on(node),
        sent_at: parts.uptime,
        last_job: parts.jobs.last_number(),
        panel: panel.unwrap_or_default(),
    })
}

/// How often the node's agent must send its status. Its lease is counted in the same unit.
pub(crate) fn interval(parts: &Parts, node: &Name) -> Duration {
    let jobs = parts.ledger.jobs_on(node);
    if jobs.is_empty() && !parts.witnesses.has(node) {
        return parts.timing.interval.saturating_mul(IDLE_STRETCH);
    }

    let runs = jobs.into_iter().filter_map(|id| parts.jobs.run(id));
    runs.map(|run| run.interval)
        .fold(parts.timing.interval, Duration::min)
}

fn order(parts: &Parts, record: &Record, node: &Name) -> Option<Order> {
    let run = record.run()?;
    let (share, host) = run.place_on(node)?;
    let time_limit = record.time_limit_seconds.map(Duration::from_secs);

    Some(Order {
        attempt: record.attempt(),
        action: action(record, &run.stage)?,
        time_limit: time_limit.filter(|_| !run.checkpoints.awaits_last_copies()),
        awaits_command: !record.has_script && run.position(node) == Some(0),
        channels: checkpoints::channel_orders(parts, record, node),
        user: record.user.clone(),
        warning: record.warning.clone(),
        mail: record.mail.clone(),
        share: NodeShare {
            cpus: host.cpus.clone(),
            memory_mb: share.resources.memory_mb,
            gpus: host.gpus.clone(),
        },
    })
}

fn action(record: &Record, stage: &Stage) -> Option<Action> {
    Some(match (stage, record.checkpoints.last) {
        (Stage::Starting { .. }, _) => return None,
        (Stage::Running, _) => Action::Run,
        (Stage::Suspended { .. }, _) => Action::Suspend,
        (Stage::Stopping(Outcome::Requeued), Some(last)) => Action::Stop(Some(format!(
            "it was requeued, and will resume from checkpoint {}",
            last.number
        ))),
        (Stage::Stopping(Outcome::Ended(End::Exited(_))), _) => Action::Stop(None),
        (Stage::Stopping(outcome), _) => Action::Stop(outcome.reason()),
    })
}
