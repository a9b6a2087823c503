mod checkpoints;
mod faults;
mod model;
mod relations;
mod scheduling;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use wikigate_core::{
    hostlist::Name,
    inventory::{Base, Gres, GresList, Info, Owner, Planner, Pool, Snapshot, flag},
    job::{Command, EndedAttempt, Job, JobId, Phase, Request, TaskList},
    time::UnixSeconds,
};
use wikigate_wire::{
    Endpoint, Identity,
    launch::{Attempt, Incarnation},
    link::{End, Findings, Hello, Orders, Progress, Status, Testimony, Users},
};

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const NOW: UnixSeconds = UnixSeconds(1_000_000);
const NODES: [&str; 3] = ["n1", "n2", "n3"];

/// Linked nodes, each with four CPUs and two GPUs, and a caller that carries out the effects.
struct Cluster {
    queue: Queue,
    nodes: Arc<Snapshot>,
    timing: Timing,
    now: UnixSeconds,
    records: Vec<EndedAttempt>,
    drains: BTreeMap<Name, String>,
}

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn tasks(count: u64) -> Request {
    Request {
        tasks: count,
        ..Request::default()
    }
}

fn on_nodes(count: u64) -> Request {
    Request {
        min_nodes: count,
        max_nodes: Some(count),
        ..tasks(count)
    }
}

fn script_job(request: Request) -> Record {
    Record {
        user: "ada".into(),
        has_script: true,
        restartable: true,
        time_limit_seconds: Some(600),
        request: Arc::new(request),
        ..Record::default()
    }
}

fn progress(attempt: Attempt, is_stopped: bool, findings: Findings) -> Progress {
    Progress {
        attempt,
        is_stopped,
        is_near_limit: false,
        channels: Vec::new(),
        findings,
    }
}

fn exited(status: u8) -> Findings {
    Findings {
        end: Some(End::Exited(status)),
        has_started: true,
        ..Findings::default()
    }
}

impl Cluster {
    fn new() -> Self {
        Self::of(&NODES, true)
    }

    fn with_scheduler() -> Self {
        Self::of(&NODES, false)
    }

    fn of(names: &[&str], starts_in_order: bool) -> Self {
        let timing = Timing {
            interval: SECOND,
            checkpoint_timeout: 300 * SECOND,
            starts_in_order,
        };
        let mut cluster = Self {
            queue: Queue::new(Stored::default(), timing, Arc::default()),
            nodes: Arc::default(),
            timing,
            now: NOW,
            records: Vec::new(),
            drains: BTreeMap::new(),
        };

        for node in names {
            cluster.change_node(node, |info| {
                info.base = Base::Idle;
                info.owner = Owner::Agent;
                info.cpus = Some(4);
                info.gres =
                    GresList::new(Gres::parse_list("gpu:a100:1,gpu:t4:1").unwrap()).unwrap();
            });
            cluster.link(node, 0);
        }
        cluster.pass(2, names);
        cluster
    }

    fn apply(&mut self, input: Input) -> Result<()> {
        self.queue.apply(input, self.now)
    }

    fn settle(&mut self) -> Effects {
        let effects = self.queue.settle(self.now);
        self.queue.commit();
        self.records.extend(effects.ended_attempts.clone());
        for (node, why) in &effects.drains {
            self.set_drained(node, true);
            self.drains.insert(node.clone(), why.clone());
        }
        effects
    }

    fn change_node(&mut self, node: &str, change: impl FnOnce(&mut Info)) {
        let mut pool = Pool::default();
        let mut planner = Planner::new(&self.nodes, &mut pool, NOW);
        planner.set(&name(node), None, 0, |info, _| change(info));

        self.nodes = Arc::new(self.nodes.after(&planner.finish().unwrap().steps, 1));
        self.apply(Input::Nodes(self.nodes.clone())).unwrap();
    }

    fn set_drained(&mut self, node: &str, is_drained: bool) {
        self.change_node(node, |info| info.set_flag(flag::DRAIN, is_drained));
    }

    fn open_link(&mut self, node: &str, incarnation: u64, identity: &str) -> Result<()> {
        let hello = Hello {
            name: name(node),
            incarnation: Incarnation(incarnation),
            users: Users::AllButRoot,
            last_job: 0,
            controllers: None,
        };
        self.apply(Input::Link(hello, Identity(identity.into())))?;
        self.apply(Input::Reachable(name(node), true))
    }

    fn link(&mut self, node: &str, incarnation: u64) {
        self.open_link(node, incarnation, node).unwrap();
        self.report(node, Vec::new());
    }

    /// The agent has had the latest orders, and has never vouched.
    fn report(&mut self, node: &str, attempts: Vec<Progress>) {
        let testimony = Testimony {
            panel: self.queue.witnesses().number(),
            vouches: 0,
            heard: self
                .orders(node)
                .map(|orders| orders.sent_at)
                .unwrap_or_default(),
        };
        let status = Status {
            attempts,
            testimony: Some(testimony),
            ..Status::default()
        };
        self.apply(Input::Status(name(node), status)).unwrap();
    }

    fn report_stopped(&mut self, node: &str, job: JobId, findings: Findings) {
        let attempt = self.queue.record(job).unwrap().attempt();
        self.report(node, vec![progress(attempt, true, findings)]);
    }

    fn orders(&self, node: &str) -> Option<Orders> {
        let locate = |name: &Name| {
            Some(Endpoint {
                address: ([127, 0, 0, 1], 1).into(),
                identity: Identity(name.to_string()),
            })
        };
        self.queue.orders(&name(node), locate)
    }

    /// Lets time pass, in which only these nodes are heard.
    fn pass(&mut self, seconds: u32, heard: &[&str]) {
        for _ in 0..seconds {
            heard.iter().for_each(|node| self.report(node, Vec::new()));
            self.now = self.now.plus_seconds(1);
            self.apply(Input::Tick(SECOND)).unwrap();
            self.settle();
        }
    }

    fn submit(&mut self, request: Request) -> Result<JobId> {
        self.queue.submit(script_job(request), self.now)
    }

    fn submit_and_schedule(&mut self, request: Request) -> JobId {
        let job = self.submit(request).unwrap();
        self.settle();
        job
    }

    fn command(&mut self, job: JobId, command: Command) -> Result<()> {
        self.apply(Input::Command {
            job,
            command,
            by: HeldBy::Administrator,
        })
    }

    fn start_on(&mut self, job: JobId, counts: &[(&str, u64)]) -> Result<()> {
        let tasks = TaskList::new(
            counts
                .iter()
                .map(|&(node, count)| (name(node), count))
                .collect(),
        );
        self.command(
            job,
            Command::Start {
                tasks,
                comment: None,
            },
        )
    }

    fn job(&self, job: JobId) -> Job {
        self.queue.job(self.queue.record(job).unwrap())
    }

    fn phase(&self, job: JobId) -> Phase {
        self.job(job).phase
    }

    fn layout(&self, job: JobId) -> String {
        let job = self.job(job);
        let shares = job
            .allocation
            .iter()
            .map(|share| format!("{}*{}", share.node, share.tasks));
        shares.collect::<Vec<_>>().join(" ")
    }

    /// What a new gateway would load.
    fn reload(&mut self) {
        self.reload_with(|_| ());
    }

    fn reload_with(&mut self, change: impl FnMut(&mut Record)) {
        let json = serde_json::to_string(&self.queue.records().collect::<Vec<_>>()).unwrap();
        let mut stored = Stored {
            records: serde_json::from_str(&json).unwrap(),
            last_number: self.queue.last_number(),
            witnesses: self.queue.witnesses().clone(),
        };
        stored.records.iter_mut().for_each(change);
        self.queue = Queue::new(stored, self.timing, self.nodes.clone());
    }
}
