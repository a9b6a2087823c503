use std::{
    fmt::Write,
    fs, thread,
    time::{Duration, Instant},
};

use wikigate_agent::Identity;
use wikigate_wire::{
    message as wire,
    report::{Hardware, NodeKey, Report, Sealed, sequence_at},
    trust::{GATEWAY, connector},
};

use crate::{
    clusters::name,
    cpu_milliseconds, medians, milliseconds,
    support::{
        Setup,
        agents::{FOLDER, Fleet, noise},
        run,
        slurm::Slurm,
        wait_until,
    },
};

const SIZE: usize = 256 << 20;

pub fn broadcast() {
    let fleet = Fleet::start(Setup::new(), 8);
    let memory = |line| {
        fleet
            .agents
            .values()
            .map(|agent| agent.memory_mb(line))
            .fold(0.0, f64::max)
    };
    println!("An idle agent holds {:.1} MB", memory("VmRSS"));
    let nodes: Vec<_> = fleet.agents.keys().map(String::as_str).collect();
    let lines: String = nodes
        .iter()
        .map(|node| Slurm::local_node(node) + " RealMemory=1000\n")
        .collect();
    let slurm = Slurm::with(
        &format!("{lines}PartitionName=all Nodes=ALL Default=YES"),
        &nodes,
        &[],
    );
    let job = run(&mut slurm.command("sbatch", &["--parsable", "--nodes=8", "--wrap=sleep 3000"]))
        .trim()
        .to_owned();
    wait_until("the job", || slurm.show(&job, "%T") == "RUNNING");

    for (kind, content) in [("Random bytes", noise(SIZE)), ("Text", text())] {
        let source = fleet.gateway.setup.write("source", content);
        let copies = || {
            nodes
                .iter()
                .flat_map(|node| [fleet.file(node, "copy"), slurm.path(node).join("copy")])
        };
        let timed = |command: &mut std::process::Command| {
            rustix::fs::sync();
            let time = milliseconds(|| run(command));
            let flushed = time + milliseconds(rustix::fs::sync);
            let whole = copies().filter(|path| {
                path.metadata()
                    .is_ok_and(|found| found.len() == SIZE as u64)
            });
            assert_eq!(
                whole.map(|path| fs::remove_file(path).unwrap()).count(),
                nodes.len()
            );
            [time, flushed]
        };
        let ours =
            |more: &[&str]| fleet.bcast(&source, "copy", &[&["-w", "n[01-08]"], more].concat());
        let sbcast = |compress| {
            slurm.command(
                "sbcast",
                &[
                    "--jobid",
                    &job,
                    compress,
                    &source,
                    &format!("{FOLDER}/copy"),
                ],
            )
        };
        let [ours_time, _, plain, plain_flushed, lz4, lz4_flushed] = medians(3, |_| {
            let commands = [
                ours(&[]),
                sbcast("--compress=none"),
                sbcast("--compress=lz4"),
            ];
            commands
                .map(|mut command| timed(&mut command))
                .as_flattened()
                .try_into()
                .unwrap()
        });
        println!(
            "{kind}, 256 MiB to 8 nodes: bcast {ours_time:.0} ms, on disk; sbcast {plain:.0} ms, on disk after \
             {plain_flushed:.0} ms; sbcast with LZ4 {lz4:.0} ms, on disk after {lz4_flushed:.0} ms"
        );
        println!(
            "  with --treewidth=2: {}",
            run(&mut ours(&["--treewidth=2"])).lines().next().unwrap()
        );
        copies().for_each(|path| _ = fs::remove_file(path));
    }
    println!("An agent's peak was {:.1} MB", memory("VmHWM"));
    run(&mut slurm.command("scancel", &[&job]));
}

/// A simulation's log, which LZ4 shrinks to about a third.
fn text() -> Vec<u8> {
    let (mut text, mut step) = (String::new(), 0u64);
    while text.len() < SIZE {
        step += 1;
        writeln!(
            text,
            "step {step} of the solver converged with a residual of 0.{:06}",
            step * 7919 % 999_983
        )
        .unwrap();
    }
    text.as_bytes()[..SIZE].into()
}

/// One real agent's certificate stands in for those of the 16 collectors at the top of the tree.
pub fn reports() {
    const NODES: usize = 100_000;
    /// As in the agent, each collector sends ten times in an interval of 30 s.
    const MESSAGES: usize = 16 * 10;
    let Fleet {
        mut gateway,
        agents,
        ..
    } = Fleet::start(Setup::new(), 1);
    let sender = Identity::read(&gateway.setup.path("n01/state")).unwrap();
    drop(agents);
    gateway.process.kill();
    let key = NodeKey([7; 32]);
    let row = |number| {
        format!(
            "('{}', 'a{number}.agent.wikigate', '{}', '127.0.0.1:1', 0)",
            name(number),
            hex::encode(key.0)
        )
    };
    gateway.setup.execute(&format!(
        "INSERT INTO agents VALUES {}",
        (0..NODES).map(row).collect::<Vec<_>>().join(",")
    ));
    gateway.restart();
    thread::sleep(Duration::from_secs(2));

    let tls = connector(&sender.credentials.authority, Some(&sender.credentials)).unwrap();
    let (runtime, started, mut used) = (
        tokio::runtime::Runtime::new().unwrap(),
        Instant::now(),
        Vec::new(),
    );
    for interval in 0..3 {
        for message in 0..MESSAGES {
            let report = |number: usize| {
                let (arch, os) = ("x86_64".into(), "Linux 6.1.0".into());
                let hardware = Hardware {
                    cpus: 64,
                    memory_mb: 256_000,
                    disk_mb: 900_000,
                    arch,
                    os,
                };
                let (load, sequence) = (
                    (number * (interval + 7) % 6400) as f64 / 100.0,
                    sequence_at(jiff::Timestamp::now()),
                );
                Sealed::new(
                    Report {
                        name: name(number).parse().unwrap(),
                        sequence,
                        hardware,
                        load,
                        free_memory_mb: 9,
                    },
                    &key,
                )
            };
            // A message holds a tenth of a collector's nodes, from all over its branch.
            let branch = message % 16 * NODES / 16..(message % 16 + 1) * NODES / 16;
            let reports = branch.skip(message / 16).step_by(10).map(report).collect();
            let request = wire::Request::Reports {
                sender: sender.name.clone(),
                reports,
            };
            runtime
                .block_on(wire::call::<u64>(
                    &tls,
                    &gateway.agents,
                    GATEWAY,
                    &request,
                    Duration::from_secs(9),
                ))
                .unwrap();
            let due = Duration::from_secs(30) * (interval * MESSAGES + message + 1) as u32
                / MESSAGES as u32;
            thread::sleep(due.saturating_sub(started.elapsed()));
        }
        used.push(cpu_milliseconds(&gateway.process));
    }
    assert_eq!(
        gateway.get("/v1/nodes?state=idle&limit=0").json()["total"],
        NODES
    );
    println!(
        "Reports from {NODES} nodes every 30 s take {:.3} of a core",
        (used[2] - used[0]) / 60_000.0
    );
}
