//! The queue among agents that keep the link's contract, while everything around them fails.

use std::collections::BTreeSet;

use fastrand::Rng;
use wikigate_core::{job::JobOutcome, time::UnixMicros};
use wikigate_wire::{
    Blame, Fault,
    link::{Action, LEASE_INTERVALS, Panel},
};

use super::*;

const NAMES: [&str; 7] = ["n1", "n2", "n3", "n4", "n5", "n6", "n7"];
const STORMY_SECONDS: u32 = 400;

#[derive(Default)]
struct Node {
    incarnation: u64,
    /// Nodes reach each other on the same side of a partition. The gateway is on side 0.
    side: u8,
    /// Its jobs go on without it.
    is_agent_away: bool,
    is_broken: bool,
    is_linked: bool,
    lease_end: u32,
    panel: Panel,
    testimony: Testimony,
    has_gateway_until: u32,
    attempts: BTreeMap<Attempt, Execution>,
}

#[derive(Default)]
struct Execution {
    /// On the first node, once the script has come: the seconds of work that are left.
    work_left: Option<u32>,
    findings: Findings,
    is_stopped: bool,
}

struct World {
    random: Rng,
    cluster: Cluster,
    nodes: Vec<Node>,
    second: u32,
    is_gateway_away: bool,
    is_disk_full: bool,
    /// The jobs whose scripts have succeeded, with the node that knows it.
    succeeded: BTreeMap<JobId, usize>,
    /// Those of them whose node was then out of touch past its lease, before it had told anybody.
    unwitnessed: BTreeSet<JobId>,
}

#[test]
fn every_job_ends_none_runs_twice_at_once_and_none_that_succeeded_runs_again() {
    let mut restarts = 0;
    for seed in 0..70 {
        let mut world = World::new(seed);
        for _ in 0..STORMY_SECONDS {
            world.disturb();
            world.pass_second();
        }
        world.recover();

        for record in world.cluster.queue.records() {
            let job = world.cluster.queue.job(record);
            assert_eq!(
                job.outcome,
                Some(JobOutcome::Succeeded),
                "seed {seed}: {job:?}"
            );
            restarts += job.restarts;
        }
    }
    assert!(restarts > 200, "only {restarts} attempts were cut short");
}

#[test]
fn no_job_is_paused_or_restarted_while_only_the_gateway_or_its_disk_fails() {
    for seed in 0..14 {
        let mut world = World::new(seed);
        for _ in 0..STORMY_SECONDS {
            match world.random.u8(..60) {
                0 => world.toggle_gateway(),
                1 => world.is_disk_full ^= true,
                2..10 => world.submit(),
                _ => {}
            }
            world.pass_second();

            let busy = world
                .nodes
                .iter()
                .filter(|node| node.attempts.values().any(|it| !it.is_stopped));
            assert!(
                busy.clone().all(|node| node.lease_end > world.second),
                "seed {seed}"
            );
        }

        world.recover();
        assert!(
            world
                .cluster
                .queue
                .records()
                .all(|record| record.restarts == 0),
            "seed {seed}"
        );
    }
}

impl World {
    fn new(seed: u64) -> Self {
        let names = &NAMES[..1 + seed as usize % NAMES.len()];
        let mut cluster = Cluster::of(names, true);
        cluster.reload();

        let mut world = Self {
            random: Rng::with_seed(seed),
            cluster,
            nodes: names.iter().map(|_| Node::default()).collect(),
            second: 1,
            is_gateway_away: false,
            is_disk_full: false,
            succeeded: BTreeMap::new(),
            unwitnessed: BTreeSet::new(),
        };
        world.pass_second();
        world
    }

    fn disturb(&mut self) {
        let index = self.random.usize(..self.nodes.len());
        match self.random.u8(..100) {
            0 => self
                .nodes
                .iter_mut()
                .for_each(|node| node.side = self.random.u8(..2)),
            1 | 2 => self.nodes[index].side = self.random.u8(..3),
            3 => self.nodes.iter_mut().for_each(|node| node.side = 0),
            4 => self.nodes[index].is_agent_away = true,
            5..9 => self.nodes[index].is_agent_away = false,
            9 => self.reboot(index),
            10 => self.nodes[index].is_broken = true,
            11..14 => self.repair(index),
            14 => self.toggle_gateway(),
            15 | 16 if self.is_gateway_away => self.toggle_gateway(),
            17 => self.is_disk_full = true,
            18..24 => self.is_disk_full = false,
            24 | 25 if !self.is_gateway_away => {
                // It is refused unless the job is running.
                let job = self.random.u32(..=self.cluster.queue.last_number());
                let _ = self.cluster.command(job.into(), Command::Requeue);
            }
            26..34 => self.submit(),
            _ => {}
        }
    }

    fn submit(&mut self) {
        if !self.is_gateway_away {
            let count = self.random.usize(1..=self.nodes.len().min(3));
            self.cluster.submit(on_nodes(count as u64)).unwrap();
        }
    }

    fn toggle_gateway(&mut self) {
        self.is_gateway_away ^= true;
        self.nodes
            .iter_mut()
            .for_each(|node| node.is_linked = false);
        self.cluster.reload();
    }

    /// Only the ends on its disk are left.
    fn reboot(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        node.attempts
            .retain(|_, execution| execution.findings.end.is_some());
        node.incarnation += 1;
        node.is_linked = false;
    }

    fn repair(&mut self, index: usize) {
        self.nodes[index].is_broken = false;
        self.cluster.set_drained(NAMES[index], false);
    }

    fn recover(&mut self) {
        if self.is_gateway_away {
            self.toggle_gateway();
        }
        self.is_disk_full = false;
        for node in &mut self.nodes {
            node.side = 0;
            node.is_agent_away = false;
        }

        for _ in 0..1000 {
            (0..self.nodes.len()).for_each(|index| self.repair(index));
            self.pass_second();
            if self
                .cluster
                .queue
                .records()
                .all(|record| record.phase().is_over())
            {
                return;
            }
        }
    }

    fn pass_second(&mut self) {
        self.second += 1;
        if !self.is_gateway_away {
            self.run_gateway();
        }
        for index in 0..self.nodes.len() {
            self.ask_witnesses(index);
            self.work(index);
        }
        self.check();
    }

    fn run_gateway(&mut self) {
        self.cluster.apply(Input::Tick(SECOND)).unwrap();
        for (node, name) in self.nodes.iter_mut().zip(NAMES) {
            if node.side != 0 || node.is_agent_away {
                node.is_linked = false;
                continue;
            }
            if !std::mem::replace(&mut node.is_linked, true) {
                self.cluster
                    .open_link(name, node.incarnation, name)
                    .unwrap();
                node.testimony.heard = Duration::ZERO;
            }
            self.cluster
                .apply(Input::Status(super::name(name), node.status()))
                .unwrap();
        }

        let scripts = if self.is_disk_full {
            let effects = self.cluster.queue.settle(NOW);
            self.cluster.queue.roll_back();
            effects.scripts
        } else {
            self.cluster.settle().scripts
        };

        for (node, name) in self
            .nodes
            .iter_mut()
            .zip(NAMES)
            .filter(|(node, _)| node.is_linked)
        {
            node.obey(self.cluster.orders(name).unwrap(), self.second);
        }
        for job in scripts {
            self.send_script(job);
        }
    }

    fn send_script(&mut self, job: JobId) {
        if !self.cluster.queue.awaits_script(job) {
            return;
        }
        let attempt = self.cluster.queue.record(job).unwrap().attempt();
        let first = self.cluster.job(job).allocation[0].node.clone();
        let index = NAMES.iter().position(|name| **name == *first).unwrap();

        let node = &mut self.nodes[index];
        let is_new =
            |it: &&mut Execution| node.is_linked && it.work_left.is_none() && !it.is_stopped;
        let Some(execution) = node.attempts.get_mut(&attempt).filter(is_new) else {
            return;
        };
        if node.is_broken {
            let fault = Fault::new(&first, Blame::Node, "it is broken");
            execution.findings = Findings::failed(fault.clone(), UnixMicros(0));
            execution.findings.node_fault = Some(fault);
            execution.is_stopped = true;
            return;
        }

        let has_succeeded = self.succeeded.remove(&job).is_some();
        assert!(
            !has_succeeded || self.unwitnessed.remove(&job),
            "job {job} runs again"
        );
        execution.work_left = Some(self.random.u32(1..60));
        execution.findings.has_started = true;
    }

    fn ask_witnesses(&mut self, index: usize) {
        let node = &self.nodes[index];
        let left = node.lease_end.saturating_sub(self.second);
        if node.is_agent_away || node.attempts.is_empty() || !(1..7).contains(&left) {
            return;
        }

        let side = node.side;
        let panel = node.panel.clone();
        let mut vouches = 0;
        for (witness, name) in self.nodes.iter_mut().zip(NAMES) {
            let is_seated = panel.witnesses.iter().any(|(seated, _)| **seated == *name);
            let is_reached = witness.side == side && !witness.is_agent_away;
            if is_seated && is_reached && self.second > witness.has_gateway_until {
                witness.testimony.vouches += 1;
                vouches += 1;
            }
        }
        if vouches >= Panel::majority(panel.witnesses.len()) {
            self.nodes[index].lease_end = self.second + LEASE_INTERVALS;
        }
    }

    fn work(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        if self.second >= node.lease_end {
            let is_untold = |(job, knower): (&JobId, &usize)| (*knower == index).then_some(*job);
            let untold = self.succeeded.iter().filter_map(is_untold).filter(|&job| {
                let run = self.cluster.queue.record(job).ok().and_then(Record::run);
                run.is_some_and(|run| run.outcome().is_none_or(|outcome| outcome.requeues()))
            });
            return self.unwitnessed.extend(untold);
        }

        for (attempt, execution) in node.attempts.iter_mut().filter(|(_, it)| !it.is_stopped) {
            execution.work_left = execution.work_left.map(|left| left - 1);
            if execution.work_left == Some(0) {
                execution.findings = exited(0);
                execution.is_stopped = true;
                self.succeeded.insert(attempt.job_id(), index);
            }
        }
    }

    fn check(&self) {
        let mut running = BTreeMap::new();
        for node in self
            .nodes
            .iter()
            .filter(|node| self.second < node.lease_end)
        {
            for (attempt, _) in node.attempts.iter().filter(|(_, it)| !it.is_stopped) {
                let number = *running.entry(attempt.job).or_insert(attempt.number);
                assert_eq!(number, attempt.number, "job {} runs twice", attempt.job);
            }
        }
        assert!(
            NAMES
                .iter()
                .all(|node| self.cluster.queue.usage(&name(node)).cpus <= 4)
        );
    }
}

impl Node {
    fn status(&self) -> Status {
        let attempts = self.attempts.iter();
        Status {
            attempts: attempts
                .map(|(&attempt, it)| progress(attempt, it.is_stopped, it.findings.clone()))
                .collect(),
            testimony: Some(self.testimony),
            ..Status::default()
        }
    }

    fn obey(&mut self, orders: Orders, second: u32) {
        let interval = orders.interval.as_secs() as u32;
        self.lease_end = second + LEASE_INTERVALS * interval;
        self.has_gateway_until = second + 2 * interval;
        self.testimony.heard = orders.sent_at;
        self.testimony.panel = orders.panel.number;
        self.panel = orders.panel;

        let mut earlier = std::mem::take(&mut self.attempts);
        for order in orders.attempts {
            let mut execution = earlier.remove(&order.attempt).unwrap_or_default();
            execution.is_stopped |= matches!(order.action, Action::Stop(_));
            self.attempts.insert(order.attempt, execution);
        }
    }
}
