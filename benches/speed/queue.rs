//! The gateway's own queue, beside MPICH's launcher and a tuned Slurm.

use std::{process::Command, thread, time::Duration};

use reqwest::Method;
use serde_json::json;
use wikigate_core::route::evenly;
use wikigate_pmi::{Down, Effect, Junction, Release, Server, Up, World};

use crate::{
    medians, milliseconds,
    support::{Setup, assert_has, gateway::Reply, gateway::TOKEN, queue::Site, run, slurm::Slurm},
};

const NODES: [&str; 4] = ["n1", "n2", "n3", "n4"];
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// From the command to its exit, for ranks that each make one put, one fence and two gets.
pub fn ranks() {
    let site = Site::start(Setup::new(), NODES.len());
    let slurm = slurm();
    let program = site.path("pmi1_bench").display().to_string();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ranks/pmi1_bench.c");
    run(Command::new("cc").args(["-O2", source, "-o", &program]));

    let layout = ["-N4", "-n128", "--overcommit"];
    // The others bind no rank. Without `--exclusive`, all of ours would be bound to the machine's first CPU.
    let mut ours = site.command(&[&["run", "--exclusive"], &layout[..], &[&program]].concat());
    let mut srun = Command::new("srun");
    srun.env("SLURM_CONF", slurm.path("slurm.conf"))
        .args(layout)
        .args(["--mpi=pmi2", &program]);
    let mut hydra = Command::new("mpiexec.hydra");
    hydra.args([
        "-launcher",
        "fork",
        "-hosts",
        &NODES.join(","),
        "-ppn",
        "32",
        "-n",
        "128",
        &program,
    ]);

    // The pause keeps what one launcher does after its exit out of the next one's time.
    let time = |command: &mut Command| {
        std::thread::sleep(std::time::Duration::from_millis(100));
        milliseconds(|| assert_has(run(command), "pmi1 ok size=128"))
    };
    let [ours, hydra, srun] = medians(15, |_| [time(&mut ours), time(&mut hydra), time(&mut srun)]);
    println!(
        "128 PMI ranks on 4 nodes: {ours:.0} ms; Hydra {hydra:.0} ms ({:.2} of it); srun {srun:.0} ms ({:.1}x faster)",
        ours / hydra,
        srun / ours,
    );
}

/// From the first submission until the last job has ended. The jobs are submitted one by one.
pub fn small_jobs() {
    const JOBS: usize = 200;
    let site = Site::start(Setup::new(), NODES.len());
    let slurm = slurm();

    let ours = || {
        for _ in 0..JOBS {
            site.submit(&["-o/dev/null"], "true");
        }
        await_empty_queue(&site);
    };
    let theirs = || {
        for _ in 0..JOBS {
            run(&mut slurm.command("sbatch", &["-o/dev/null", "--wrap", "true"]));
        }
        while !run(&mut slurm.command("squeue", &["-h"])).is_empty() {
            thread::sleep(5 * LOOK_EVERY);
        }
    };

    let [ours, theirs] = medians(3, |_| [milliseconds(ours), milliseconds(theirs)]);
    println!(
        "{JOBS} trivial jobs on 8 CPUs: {ours:.0} ms; Slurm {theirs:.0} ms ({:.1}x faster)",
        theirs / ours
    );
}

/// Trivial tasks as one array and as separate jobs, beside `xargs` and HyperQueue. Separate jobs
/// come from one client that stays connected, as they do for HyperQueue, whose package has no command.
pub fn job_rate() {
    const TASKS: usize = 2000;
    let site = Site::start(Setup::new(), NODES.len());

    let array = || {
        site.submit(&["-o/dev/null", &format!("-a1-{TASKS}")], "true");
        await_empty_queue(&site);
    };
    let separate = || {
        let job = json!({
            "user": site.job("1")["user"],
            "script": "#!/bin/sh\ntrue\n",
            "directory": "/",
            "output": "/dev/null",
        });
        let request = site.gateway.request(Method::POST, "/v1/jobs");
        let request = request.bearer_auth(TOKEN).json(&job);
        for _ in 0..TASKS {
            assert_eq!(Reply::to(request.try_clone().unwrap()).status, 201);
        }
        await_empty_queue(&site);
    };
    let xargs = || {
        let pipeline = format!("seq {TASKS} | xargs -P8 -n1 sh -c true");
        run(Command::new("sh").args(["-c", &pipeline]))
    };
    let hyperqueue = || {
        let script = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/benches/speed/time_hyperqueue.py"
        );
        let mut python = Command::new("python3");
        python
            .arg(script)
            .args([TASKS, NODES.len()].map(|it| it.to_string()));
        let printed = run(python.current_dir(site.path("")));
        // HyperQueue logs to the same stream.
        let figures = printed
            .lines()
            .find_map(|line| line.strip_prefix("milliseconds: "));
        let (as_one, apart) = figures.unwrap().split_once(' ').unwrap();
        [as_one, apart].map(|figure| figure.parse().unwrap())
    };

    let [floor, array, their_array, separate, their_separate] = medians(3, |_| {
        let [as_one, apart] = hyperqueue();
        [
            milliseconds(xargs),
            milliseconds(array),
            as_one,
            milliseconds(separate),
            apart,
        ]
    });
    let failed = site
        .gateway
        .get("/v1/jobs?outcome=failed,node_failure&limit=0");
    assert_eq!(failed.json()["total"], 0);

    println!("{TASKS} trivial tasks on 8 CPUs; xargs takes {floor:.0} ms");
    for (form, ours, theirs) in [
        ("an array", array, their_array),
        ("separate jobs", separate, their_separate),
    ] {
        println!(
            "as {form}: {ours:.0} ms; HyperQueue {theirs:.0} ms ({:.2} of it)",
            ours / theirs
        );
    }
}

fn await_empty_queue(site: &Site) {
    let unfinished = || site.gateway.get("/v1/jobs?state=idle,hold,running&limit=0");
    while unfinished().json()["total"] != 0 {
        thread::sleep(LOOK_EVERY);
    }
}

/// The same nodes as a `Site`. Slurm schedules by itself, with no delay for batch jobs.
fn slurm() -> Slurm {
    let nodes = NODES.map(|name| format!("{} CPUs=2 RealMemory=10000\n", Slurm::local_node(name)));
    let conf = format!(
        "{}PartitionName=batch Nodes=n[1-4] Default=YES",
        nodes.concat()
    );
    Slurm::with(&conf, &NODES, &[])
}

/// One fence, through the real servers and junctions in the real tree, without a network.
pub fn fence() {
    const WIDTH: usize = 16;

    for nodes in [100, 1000, 10_000] {
        let world = World {
            mapping: (0..nodes).map(|_| 1).collect(),
            ..World::default()
        };
        let mut root = Member::new(&world, None, 0..nodes, WIDTH);

        let mut depth = 0;
        let elapsed = milliseconds(|| {
            let (Up::Arrived(arrival), levels) = root.enter() else {
                panic!("the fence failed");
            };
            depth = levels;
            assert_eq!(
                root.release(Down::Released(arrival.release()), nodes),
                nodes
            );
        });
        assert!(depth <= nodes.ilog(WIDTH as u32) + 1);
        println!(
            "a fence of {nodes} nodes, {WIDTH} wide: {depth} hops each way; {elapsed:.0} ms for all nodes together"
        );
    }
}

/// The root, or a node with its one rank.
struct Member {
    own: Option<(u32, Server)>,
    below: Vec<Member>,
    junction: Junction,
}

impl Member {
    fn new(world: &World, own: Option<u32>, below: std::ops::Range<u32>, width: usize) -> Self {
        let parts = evenly(below.len(), width)
            .map(|part| below.start + part.start as u32..below.start + part.end as u32);
        let parts: Vec<_> = parts.collect();

        Self {
            own: own.map(|node| (node, Server::new(world.clone(), node))),
            junction: Junction::new(
                own.into_iter()
                    .chain(parts.iter().map(|part| part.start))
                    .collect(),
            ),
            below: parts
                .iter()
                .map(|part| Self::new(world, Some(part.start), part.start + 1..part.end, width))
                .collect(),
        }
    }

    /// The one message that goes up from here, and the most hops that any part of it has made.
    fn enter(&mut self) -> (Up, u32) {
        let mut messages = Vec::new();
        let mut hops = 0;
        if let Some((rank, server)) = &mut self.own {
            let requests = format!(
                "cmd=init pmi_version=1\ncmd=put key=k{rank} value={rank:064}\ncmd=barrier_in\n"
            );
            let Some(Effect::Send(message)) = server.receive(*rank, requests.as_bytes()).pop()
            else {
                panic!("rank {rank} did not enter the fence");
            };
            messages.push(message);
        }
        for (message, hops_below) in self.below.iter_mut().map(Self::enter) {
            messages.push(message);
            hops = hops.max(hops_below + 1);
        }

        let merged = messages
            .into_iter()
            .enumerate()
            .find_map(|(branch, message)| self.junction.up(branch, message));
        (merged.unwrap(), hops)
    }

    /// Counts the nodes that are sent every pair. They are not stored: one machine cannot hold a
    /// copy for each node.
    fn release(&mut self, message: Down, pairs: u32) -> u32 {
        let mut shares = self
            .junction
            .down(message)
            .into_iter()
            .map(|(_, share)| share);
        let own_share = self.own.as_ref().and_then(|_| shares.next());
        let is_whole = matches!(own_share, Some(Down::Released(Release::Fence(all))) if all.len() == pairs as usize);

        let below = self
            .below
            .iter_mut()
            .zip(shares)
            .map(|(member, share)| member.release(share, pairs));
        u32::from(is_whole) + below.sum::<u32>()
    }
}
