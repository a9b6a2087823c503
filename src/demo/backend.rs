//! Keeps the simulation going, and shows it on the job board and in the inventory.

use std::{
    collections::BTreeMap,
    mem,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use async_trait::async_trait;
use tokio::task::block_in_place;
use wikigate_core::{
    actor::Actor,
    hostlist::Name,
    inventory::{Base, Gauges, Node, Owner},
    job::{JobId, Licence, Reservation, Resources, Site},
    time::UnixSeconds,
};
use wikigate_host::{lock, now};
use wikigate_queue::show_usage;

use super::{
    simulation::Simulation,
    workload::{KINDS, SHORT_KIND, pick},
};
use crate::{
    api::Submission,
    service::{
        Error, Result,
        database::{Cause, Health},
        jobs::{Backend, Handles, JobError, Order},
    },
};

const STEP: Duration = Duration::from_secs(3);
const DAY_SECONDS: i64 = 24 * 60 * 60;
const LICENCES: u64 = 16;

pub(super) struct DemoBackend {
    /// It is held until a change is published.
    simulation: tokio::sync::Mutex<Simulation>,
    handles: Handles,
    health: Mutex<Health>,
    reservations: Arc<[Reservation]>,
}

#[async_trait]
impl Backend for DemoBackend {
    fn owner(&self) -> Owner {
        Owner::Operator
    }

    fn health(&self) -> Health {
        lock(&self.health).clone()
    }

    async fn run(self: Arc<Self>) {
        loop {
            let began = Instant::now();
            let outcome = self.step().await;
            lock(&self.health).note("the demo", began, &outcome);
            tokio::time::sleep(STEP).await;
        }
    }

    async fn command(&self, order: &mut Order<'_>) -> Result<(), JobError> {
        let mut simulation = self.simulation.lock().await;
        let entries_before = simulation.unstored.entries.len();
        simulation.command(order.id, order.command, order.actor, now())?;

        // In the history, the command comes before its effects.
        simulation
            .unstored
            .entries
            .insert(entries_before, order.entry());
        order.is_recorded = true;
        Ok(self.publish(&mut simulation).await?)
    }

    fn keeps_jobs(&self) -> bool {
        true
    }

    async fn submit(&self, _: &Actor, _: String, _: Submission) -> Result<Option<JobId>> {
        let why = "the demo runs no programs: to run jobs, start the gateway with --queue";
        Err(Error::Conflict(why.into()))
    }
}

impl DemoBackend {
    pub fn new(simulation: Simulation, handles: Handles) -> Self {
        let maintenance = Reservation {
            name: "cooling-work".into(),
            nodes: "r6n[01-40]".into(),
            takes_whole_nodes: true,
            starts_at: now().plus_seconds(-DAY_SECONDS),
            ends_at: now().plus_seconds(2 * DAY_SECONDS),
            users: vec!["demo-operator".into()],
            accounts: Vec::new(),
            flags: vec!["MAINT".into()],
        };

        Self {
            simulation: simulation.into(),
            handles,
            health: Mutex::default(),
            reservations: [maintenance].into(),
        }
    }

    async fn step(&self) -> Result<()> {
        let mut simulation = self.simulation.lock().await;
        let now = now();

        block_in_place(|| {
            simulation.follow(&self.handles.nodes.snapshot());
            simulation.requeue_stranded(now);
            for kind in KINDS.iter().chain([&SHORT_KIND]) {
                simulation.draw(kind, STEP.as_secs(), now);
            }
            simulation.advance(now);
        });
        self.publish(&mut simulation).await
    }

    async fn publish(&self, simulation: &mut Simulation) -> Result<()> {
        let Handles { board, journal, .. } = &self.handles;
        if !simulation.unstored.is_empty() {
            let writing = journal.write().await?;
            mem::take(&mut simulation.unstored).store(writing).await?;
        }
        self.publish_nodes(simulation).await?;

        let site = Site {
            starts_in_order: true,
            ..Site::default()
        };
        let licences = [licence(simulation)].into();
        board.publish_site(Arc::new(site), self.reservations.clone(), licences);

        let jobs = simulation.jobs().map(|(job, _)| Arc::new(job.clone()));
        board.publish_all(jobs, journal.require_term()?);
        Ok(())
    }

    async fn publish_nodes(&self, simulation: &Simulation) -> Result<()> {
        let mut shares: BTreeMap<Name, (Resources, u64)> = BTreeMap::new();
        for (job, fate) in simulation.jobs().filter(|(job, _)| job.phase.is_active()) {
            for share in job.allocation.iter() {
                shares.insert(
                    share.node.clone(),
                    (share.resources.clone(), fate.load_percent),
                );
            }
        }

        let cause = Cause::new(&Actor::Gateway, "allocate");
        let publishing = self.handles.nodes.publish(cause, move |planner| {
            let unused = (Resources::default(), 0);
            for (rule, node) in planner.snapshot().nodes().enumerate() {
                let (held, load_percent) = shares.get(&node.name).unwrap_or(&unused);
                let gauges = gauges(node, held, *load_percent, planner.now());
                planner.set(&node.name, Some(gauges), rule, |info, _| {
                    show_usage(info, held)
                });
            }
            Ok(())
        });
        publishing.await.map(drop)
    }
}

/// The load wavers a little, as a real one does.
fn gauges(node: &Node, held: &Resources, load_percent: u64, now: UnixSeconds) -> Gauges {
    if !matches!(node.info.base, Base::Idle | Base::Running | Base::Busy) {
        return Gauges::default();
    }

    let waver = pick((&node.name, now), &(96..=100));
    let load = (held.cpus * load_percent * waver) as f64 / 10_000.0;
    let free_memory = node
        .info
        .memory_mb
        .map(|all| all.saturating_sub(held.memory_mb / 2));
    Gauges::new(Some(load), free_memory)
}

/// Each running job of the partition `long` takes one.
fn licence(simulation: &Simulation) -> Licence {
    let jobs = simulation.jobs().map(|(job, _)| job);
    let holders = jobs.filter(|job| job.phase.is_active() && job.partition() == "long");
    let used = LICENCES.min(holders.count() as u64);

    Licence {
        name: "flow-solver".into(),
        total: LICENCES,
        used,
        free: LICENCES - used,
    }
}
