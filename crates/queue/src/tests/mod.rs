mod checkpoints;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use proptest::prelude::*;
use wikigate_core::{
    hostlist::Name,
    inventory::{Base, Gres, GresList, Owner, Planner, Pool, Snapshot},
    job::{Command, Phase, Request, TaskList},
    time::UnixSeconds,
};
use wikigate_wire::{
    Identity,
    launch::{Attempt, Incarnation},
    link::{Action, End, Hello, LEASE_INTERVALS, Progress, Status, Users},
};

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const NOW: UnixSeconds = UnixSeconds(1_000_000);
const NODES: [&str; 3] = ["n1", "n2", "n3"];

/// Three linked nodes, each with four CPUs and two GPUs.
struct Cluster {
    queue: Queue,
    nodes: Snapshot,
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

impl Cluster {
    fn new() -> Self {
        let empty = Snapshot::default();
        let mut pool = Pool::default();
        let mut planner = Planner::new(&empty, &mut pool, NOW);
        for node in NODES {
            planner.set(&name(node), None, 0, |info, _| {
                info.base = Base::Idle;
                info.owner = Owner::Agent;
                info.cpus = Some(4);
                info.gres =
                    GresList::new(Gres::parse_list("gpu:a100:1,gpu:t4:1").unwrap()).unwrap();
            });
        }

        let mut cluster = Self {
            queue: Queue::new(Vec::new(), 0, SECOND),
            nodes: empty.after(&planner.finish().unwrap().steps, 1),
        };
        NODES.into_iter().for_each(|node| cluster.link(node, 0));
        cluster
    }

    fn link(&mut self, node: &str, incarnation: u64) {
        let hello = Hello {
            name: name(node),
            incarnation: Incarnation(incarnation),
            users: Users::AllButRoot,
        };
        self.queue.link(hello, Identity(node.into()), NOW).unwrap();
        self.report(node, Vec::new());
    }

    fn report(&mut self, node: &str, attempts: Vec<Progress>) {
        self.queue.hear(
            &name(node),
            Status {
                sent_at: Duration::ZERO,
                attempts,
            },
            NOW,
        );
    }

    fn report_stopped(&mut self, node: &str, job: u32, end: Option<End>) {
        let attempt = self.queue.record(job).unwrap().attempt();
        self.report(
            node,
            vec![Progress {
                attempt,
                end,
                is_stopped: true,
                is_near_limit: false,
                channels: Vec::new(),
            }],
        );
    }

    /// Lets time pass, in which only these nodes are heard.
    fn pass(&mut self, seconds: u32, heard: &[&str]) {
        for _ in 0..seconds {
            heard.iter().for_each(|node| self.report(node, Vec::new()));
            self.queue.tick(SECOND, &self.nodes, NOW);
        }
    }

    fn submit(&mut self, request: Request) -> Result<u32> {
        let record = Record {
            user: "ada".into(),
            has_script: true,
            restartable: true,
            time_limit_seconds: Some(600),
            request: Arc::new(request),
            ..Record::default()
        };
        self.queue.submit(record, &self.nodes, NOW)
    }

    fn submit_and_schedule(&mut self, request: Request) -> u32 {
        let job = self.submit(request).unwrap();
        self.queue.start_in_order(&self.nodes, NOW);
        job
    }

    fn command(&mut self, job: u32, command: Command) -> Result<()> {
        self.queue
            .command(job, &command, Holder::Administrator, &self.nodes, NOW)
    }

    fn start_on(&mut self, job: u32, counts: &[(&str, u64)]) -> Result<()> {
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

    fn phase(&self, job: u32) -> Phase {
        self.queue.record(job).unwrap().phase()
    }

    fn layout(&self, job: u32) -> String {
        let job = self.queue.record(job).unwrap().job();
        let shares = job
            .allocation
            .iter()
            .map(|share| format!("{}*{}", share.node, share.tasks));
        shares.collect::<Vec<_>>().join(" ")
    }

    /// What a new gateway would load.
    fn reload(&mut self) {
        let stored = serde_json::to_string(&self.queue.records().collect::<Vec<_>>()).unwrap();
        self.queue = Queue::new(
            serde_json::from_str(&stored).unwrap(),
            self.queue.last_id(),
            SECOND,
        );
    }
}

#[test]
fn jobs_start_in_order_and_a_small_one_does_not_overtake() {
    let mut cluster = Cluster::new();
    let jobs = [10, 4, 1].map(|count| cluster.submit_and_schedule(tasks(count)));

    assert_eq!(cluster.layout(jobs[0]), "n1*4 n2*3 n3*3");
    assert_eq!(
        jobs.map(|job| cluster.phase(job)),
        [Phase::Running, Phase::Pending, Phase::Pending]
    );

    cluster.command(jobs[1], Command::Hold).unwrap();
    cluster.queue.start_in_order(&cluster.nodes, NOW);
    assert_eq!(cluster.layout(jobs[2]), "n2*1");
}

#[test]
fn a_schedulers_uneven_layout_is_kept_or_refused() {
    let mut cluster = Cluster::new();
    let first = cluster.submit(tasks(5)).unwrap();
    let second = cluster.submit(tasks(3)).unwrap();

    cluster
        .start_on(first, &[("n1", 1), ("n2", 3), ("n3", 1)])
        .unwrap();
    assert_eq!(cluster.layout(first), "n1*1 n2*3 n3*1");

    let refusal = cluster
        .start_on(second, &[("n1", 1), ("n2", 2)])
        .unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "n2 has room for 1 of the job's tasks, not 2"
    );
}

#[test]
fn no_two_jobs_get_the_same_gpu() {
    let mut cluster = Cluster::new();
    let mut gpus_for = |gres: &str| {
        let job = cluster.submit_and_schedule(Request {
            gres_per_node: Gres::parse_list(gres).unwrap(),
            ..tasks(1)
        });
        let gpus = &cluster.queue.record(job).unwrap().run().unwrap().hosts[0].gpus;
        format!("{} {gpus:?}", cluster.layout(job))
    };

    assert_eq!(
        ["gpu:t4:1", "gpu:1", "gpu:2"].map(&mut gpus_for),
        ["n1*1 [1]", "n1*1 [0]", "n2*1 [0, 1]"]
    );
}

#[test]
fn a_job_that_no_node_could_run_is_refused_with_the_cause() {
    let mut cluster = Cluster::new();
    let mut refusal = |request| cluster.submit(request).unwrap_err().to_string();

    assert!(refusal(tasks(13)).contains("13 CPUs"));
    assert!(
        refusal(Request {
            partitions: vec!["big".into()],
            ..tasks(1)
        })
        .contains("partition big")
    );
    assert!(
        refusal(Request {
            required_nodes: "n9".into(),
            ..tasks(1)
        })
        .contains("requires n9")
    );

    let as_root = Record {
        user: "root".into(),
        ..Record::default()
    };
    let refusal = cluster
        .queue
        .submit(as_root, &cluster.nodes, NOW)
        .unwrap_err();
    assert!(refusal.to_string().contains("--allow-root"));
}

#[test]
fn a_silent_nodes_job_is_requeued_only_after_the_lease_and_the_other_nodes_word() {
    let mut cluster = Cluster::new();
    let job = cluster.submit_and_schedule(on_nodes(2));

    cluster.pass(LEASE_INTERVALS + 1, &["n1", "n3"]);
    assert_eq!(cluster.phase(job), Phase::Running);
    cluster.pass(30, &["n1", "n3"]);
    assert_eq!(cluster.phase(job), Phase::Completing);

    cluster.report_stopped("n1", job, None);
    cluster.queue.start_in_order(&cluster.nodes, NOW);
    assert_eq!(cluster.layout(job), "n1*1 n3*1");
}

#[test]
fn a_script_that_ends_of_a_lost_node_is_requeued_whatever_its_status() {
    for status in [1, 0] {
        let mut cluster = Cluster::new();
        let job = cluster.submit_and_schedule(on_nodes(2));

        cluster.report_stopped("n1", job, Some(End::Exited(status)));
        cluster.link("n2", 1);

        assert_eq!(cluster.phase(job), Phase::Pending);
    }
}

#[test]
fn a_spare_that_is_enrolled_under_a_nodes_name_waits_for_the_old_lease() {
    let mut cluster = Cluster::new();
    let job = cluster.submit_and_schedule(tasks(1));
    let link_spare = |cluster: &mut Cluster| {
        let hello = Hello {
            name: name("n1"),
            incarnation: Incarnation(9),
            users: Users::All,
        };
        cluster.queue.link(hello, Identity("spare".into()), NOW)
    };

    assert_eq!(
        link_spare(&mut cluster),
        Err(Error::EarlierAgent(name("n1")))
    );
    assert_eq!(cluster.phase(job), Phase::Running);

    cluster.pass(LEASE_INTERVALS + 2, &["n2"]);
    assert_eq!(link_spare(&mut cluster), Ok(()));
    assert_eq!(cluster.phase(job), Phase::Pending);
}

#[test]
fn a_gateway_that_hears_nobody_gives_no_job_away() {
    let mut cluster = Cluster::new();
    let job = cluster.submit_and_schedule(on_nodes(2));

    cluster.pass(1000, &[]);
    cluster.pass(2, &["n1"]);
    cluster.pass(100, &NODES);

    assert_eq!(cluster.phase(job), Phase::Running);
}

#[test]
fn an_agent_cannot_end_a_job_that_is_not_on_its_node() {
    let mut cluster = Cluster::new();
    let job = cluster.submit_and_schedule(tasks(1));

    cluster.report_stopped("n2", job, Some(End::Exited(0)));

    assert_eq!(cluster.phase(job), Phase::Running);
}

#[test]
fn a_suspended_job_lends_its_cpus_until_they_are_free_again() {
    let mut cluster = Cluster::new();
    let large = cluster.submit_and_schedule(tasks(12));
    cluster.command(large, Command::Suspend).unwrap();
    let small = cluster.submit_and_schedule(tasks(1));

    assert!(cluster.command(large, Command::Resume).is_err());
    cluster.report_stopped("n1", small, Some(End::Exited(0)));
    cluster.command(large, Command::Resume).unwrap();
}

#[test]
fn a_forecast_waits_for_the_running_jobs_limits() {
    let mut cluster = Cluster::new();
    cluster.submit_and_schedule(tasks(12));
    let waiting = cluster.submit_and_schedule(tasks(1));

    let forecast = cluster
        .queue
        .forecast(waiting, None, |node| &**node == "n3", &cluster.nodes, NOW)
        .unwrap();

    assert_eq!(forecast.starts_at, NOW.plus_seconds(600));
    assert_eq!(forecast.nodes, "n3");
}

/// An agent as the link's contract describes it.
#[derive(Default)]
struct ModelAgent {
    incarnation: u64,
    is_cut_off: bool,
    needs_link: bool,
    runs_until: u32,
    /// Each attempt that it has, and whether its processes are gone.
    attempts: BTreeMap<Attempt, bool>,
}

impl ModelAgent {
    fn exchange(&mut self, cluster: &mut Cluster, node: &str, second: u32) {
        if std::mem::take(&mut self.needs_link) {
            cluster.link(node, self.incarnation);
        }
        let progress = |(&attempt, &is_stopped)| Progress {
            attempt,
            end: None,
            is_stopped,
            is_near_limit: false,
            channels: Vec::new(),
        };
        cluster.report(node, self.attempts.iter().map(progress).collect());

        let orders = cluster
            .queue
            .orders(&name(node))
            .unwrap()
            .attempts
            .into_iter();
        self.attempts = orders
            .map(|order| (order.attempt, matches!(order.action, Action::Stop(_))))
            .collect();
        self.runs_until = second + LEASE_INTERVALS;
    }
}

/// For each second, what happens and to which node or job. Most numbers stand for nothing.
fn events() -> impl Strategy<Value = Vec<(u8, usize)>> {
    prop::collection::vec((0..25u8, 0..3usize), 200)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        cases: 100,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_job_runs_twice_at_once_whatever_fails(events in events()) {
        run_model(events);
    }
}

fn run_model(events: Vec<(u8, usize)>) {
    let mut cluster = Cluster::new();
    let mut agents: [ModelAgent; 3] = Default::default();
    let jobs = [1, 2, 2].map(|count| cluster.submit(on_nodes(count)).unwrap());

    for (second, (event, index)) in (0..).zip(events) {
        match event {
            0 | 1 => agents[index].is_cut_off ^= true,
            2 => {
                agents[index] = ModelAgent {
                    incarnation: u64::from(second) + 1,
                    needs_link: true,
                    ..ModelAgent::default()
                }
            }
            3 => {
                cluster.reload();
                agents.iter_mut().for_each(|agent| agent.needs_link = true);
            }
            // It is refused unless the job is running.
            4 => drop(cluster.command(jobs[index], Command::Requeue)),
            _ => {}
        }

        cluster.queue.tick(SECOND, &cluster.nodes, NOW);
        cluster.queue.start_in_order(&cluster.nodes, NOW);
        for (agent, node) in agents
            .iter_mut()
            .zip(NODES)
            .filter(|(agent, _)| !agent.is_cut_off)
        {
            agent.exchange(&mut cluster, node, second);
        }

        let mut running = BTreeMap::new();
        for agent in agents.iter().filter(|agent| second <= agent.runs_until) {
            for (attempt, _) in agent
                .attempts
                .iter()
                .filter(|(_, is_stopped)| !**is_stopped)
            {
                assert_eq!(
                    *running.entry(attempt.job).or_insert(attempt.number),
                    attempt.number
                );
            }
        }
        assert!(
            NODES
                .iter()
                .all(|node| cluster.queue.usage(&name(node)).cpus <= 4)
        );
    }
}
