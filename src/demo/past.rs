//! The days before the demo's start: their jobs' records, their history and their charts.

use std::{mem, sync::Arc};

use tokio::task::block_in_place;
use wikigate_core::{
    actor::Actor,
    hostlist::sorted_names,
    inventory::{Conditions, Effect, NodeCommand, Totals, Verb},
    job::PendingReason,
    time::UnixSeconds,
};
use wikigate_host::now;

use super::{
    simulation::Simulation,
    site::{CLOSED_PARTITION, OUTAGES, Outage},
    workload::{KINDS, SHORT_KIND},
};
use crate::{
    api::Entry,
    service::{Result, Services, database::Cause},
};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
/// The cluster fills up before the week that the charts show.
const PAST_SECONDS: i64 = 9 * DAY;
const SHORT_JOBS_SECONDS: i64 = 5 * 60;

/// Returns the simulation as it stands now.
pub(super) async fn invent(services: &Services) -> Result<Simulation> {
    let mut simulation = Simulation::new(&services.inventory.snapshot());
    let readings = block_in_place(|| simulate(&mut simulation, now()))?;

    let writing = services.database.store.write().await?;
    mem::take(&mut simulation.unstored).store(writing).await?;
    services.save_readings(&readings).await?;
    Ok(simulation)
}

/// Returns the cluster's totals after each step.
fn simulate(simulation: &mut Simulation, end: UnixSeconds) -> Result<Vec<(UnixSeconds, Totals)>> {
    let mut readings = Vec::new();
    let mut ago = PAST_SECONDS;

    while ago > 0 {
        // The steps are as fine as the charts that show them.
        let step = if ago > HOUR { 300 } else { 20 };
        ago -= step;
        let time = end.plus_seconds(-ago);

        for outage in &OUTAGES {
            if ago == outage.seconds_ago {
                command_nodes(simulation, outage, outage.verb, time)?;
            } else if ago == outage.seconds_ago - outage.seconds {
                command_nodes(simulation, outage, Verb::Resume, time)?;
            }
        }

        for kind in &KINDS {
            simulation.draw(kind, step.unsigned_abs(), time);
        }
        if ago < SHORT_JOBS_SECONDS {
            simulation.draw(&SHORT_KIND, step.unsigned_abs(), time);
        }
        if ago == HOUR {
            submit_blocked_jobs(simulation, time);
        }

        simulation.advance(time);
        readings.push((time, simulation.cluster.totals()));
    }
    Ok(readings)
}

fn command_nodes(
    simulation: &mut Simulation,
    outage: &Outage,
    verb: Verb,
    time: UnixSeconds,
) -> Result<()> {
    let actor = Actor::Token("demo-operator".into());
    let reason = if verb == Verb::Resume {
        ""
    } else {
        outage.reason
    };
    let command = NodeCommand::new(verb, reason, Conditions::default())?;

    simulation.unstored.entries.push(Entry {
        at: time.timestamp(),
        reason: command.reason().map(str::to_owned),
        nodes: Some(outage.nodes.into()),
        ..Cause::new(&actor, verb.name()).entry()
    });

    for name in sorted_names(outage.nodes) {
        let cluster = &mut simulation.cluster;
        cluster.change(&name, |info| {
            command.apply(Effect::Whole, info, &actor, time)
        });
    }
    simulation.requeue_stranded(time);
    Ok(())
}

/// One job for each reason to wait, other than a lack of room.
fn submit_blocked_jobs(simulation: &mut Simulation, time: UnixSeconds) {
    let [_, _, relaxation, sweep, flow, ..] = &KINDS;

    let held = simulation.submit(relaxation, time, |job| {
        job.hold = Some(PendingReason::Owner)
    });
    simulation.submit(sweep, time, |job| {
        job.dependency = format!("afterany:{held}")
    });
    simulation.submit(flow, time, |job| {
        Arc::make_mut(&mut job.request).partitions = vec![CLOSED_PARTITION.into()];
    });
}
