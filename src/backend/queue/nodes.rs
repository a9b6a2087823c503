//! What the queue writes into the inventory.

use std::collections::BTreeMap;

use wikigate_core::{
    actor::Actor,
    hostlist::Name,
    inventory::{Check, Info, Text, flag},
    job::Resources,
};
use wikigate_host::now;
use wikigate_queue::has_agent;

use crate::service::{Result, database::Cause, jobs::Nodes};

/// A node that awaits a resume already keeps its reason.
pub(super) async fn drain(nodes: &Nodes, drains: &BTreeMap<Name, String>) -> Result<()> {
    let snapshot = nodes.snapshot();
    let is_news = |name: &Name| {
        snapshot
            .get(name)
            .is_some_and(|node| !node.info.awaits_resume())
    };
    let drains = drains.iter().filter(|(name, _)| is_news(name));
    let drains: Vec<_> = drains
        .map(|(name, why)| (name.clone(), why.clone()))
        .collect();
    for (name, why) in &drains {
        tracing::warn!("{name} is drained: {why}");
    }

    change(
        nodes,
        Cause::new(&Actor::Gateway, "drain"),
        drains,
        |info, why| {
            if !info.awaits_resume() {
                info.set_flag(flag::DRAIN, true);
                info.set_reason(Text::cut(why), &Actor::Gateway, now());
            }
        },
    )
    .await
}

pub(super) async fn show_usage(nodes: &Nodes, usage: Vec<(Name, Resources)>) -> Result<()> {
    change(
        nodes,
        Cause::new(&Actor::Gateway, "allocate"),
        usage,
        wikigate_queue::show_usage,
    )
    .await
}

/// Drains a node that steps cannot reach, or lifts that drain.
pub(super) async fn show_reach(nodes: &Nodes, name: &Name, failure: Option<String>) -> Result<()> {
    let snapshot = nodes.snapshot();
    let failed = snapshot.get(name).and_then(|node| node.info.failed_check());
    if failure.is_none() && failed != Some(Check::Reach) {
        return Ok(());
    }

    let changes = vec![(name.clone(), failure)];
    change(
        nodes,
        Cause::new(&Actor::Agents, "probe"),
        changes,
        |info, failure| {
            info.show_check(Check::Reach, failure.as_deref(), now());
        },
    )
    .await
}

async fn change<T: Send + Sync + 'static>(
    nodes: &Nodes,
    cause: Cause,
    changes: Vec<(Name, T)>,
    apply: fn(&mut Info, &T),
) -> Result<()> {
    if changes.is_empty() {
        return Ok(());
    }

    let publishing = nodes.publish(cause, move |planner| {
        let snapshot = planner.snapshot();
        for (rule, (name, value)) in changes.iter().enumerate() {
            if snapshot.get(name).is_some_and(|node| has_agent(&node.info)) {
                planner.set(name, None, rule, |info, _| apply(info, value));
            }
        }
        Ok(())
    });
    publishing.await.map(drop)
}
