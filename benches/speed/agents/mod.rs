//! Broadcasts beside sbcast, and the cost of reports.

mod links;
mod network;
mod reports;

use std::{fmt::Write, fs, path::PathBuf, process::Command};

pub use links::{limited_links, stragglers};
pub use reports::reports;

use crate::{
    medians, milliseconds,
    support::{
        Setup,
        agents::{FOLDER, Fleet, noise},
        run,
        slurm::Slurm,
        wait_until,
    },
};

const SIZE: usize = 256 << 20;
/// The name of the file on the nodes.
const COPY: &str = "copy";

pub fn broadcast() {
    let fleet = Fleet::start(Setup::new(), 8);
    println!("An idle agent holds {:.1} MB", most_memory(&fleet, "VmRSS"));

    let nodes: Vec<_> = fleet.agents.keys().map(String::as_str).collect();
    let lines: Vec<_> = nodes.iter().map(|node| Slurm::local_node(node)).collect();
    let slurm = Slurm::with(&slurm_conf(&lines), &nodes, &[]);
    let job = start_job(&slurm, nodes.len());

    let our_copies = copies(&fleet);
    let slurms_copies: Vec<_> = nodes
        .iter()
        .map(|node| slurm.path(node).join(COPY))
        .collect();

    for (kind, content) in [("Random bytes", noise(SIZE)), ("Text", text())] {
        let source = fleet.gateway.setup.write("source", content);
        let ours = || fleet.bcast(&source, COPY, &["-w", "n[01-08]"]);
        let theirs = |compress| sbcast(&slurm, &job, &source, &[compress]);

        let [bcast, plain, plain_flushed, lz4, lz4_flushed] = medians(3, |_| {
            let bcast = time_copies(ours(), &our_copies, SIZE);
            let plain = time_copies(theirs("--compress=none"), &slurms_copies, SIZE);
            let lz4 = time_copies(theirs("--compress=lz4"), &slurms_copies, SIZE);
            [
                bcast.ended,
                plain.ended,
                plain.flushed,
                lz4.ended,
                lz4.flushed,
            ]
        });

        println!("{kind}, 256 MiB to 8 nodes: bcast {bcast:.0} ms, on disk");
        println!("  sbcast {plain:.0} ms, on disk after {plain_flushed:.0} ms");
        println!("  sbcast with LZ4 {lz4:.0} ms, on disk after {lz4_flushed:.0} ms");
        println!(
            "  bcast takes {:.2} times sbcast with a flush",
            bcast / plain_flushed
        );
    }

    println!("An agent's peak was {:.1} MB", most_memory(&fleet, "VmHWM"));
    run(&mut slurm.command("scancel", &[&job]));
}

fn most_memory(fleet: &Fleet, line: &str) -> f64 {
    let sizes = fleet.agents.values().map(|agent| agent.memory_mb(line));
    sizes.fold(0.0, f64::max)
}

fn copies(fleet: &Fleet) -> Vec<PathBuf> {
    let nodes = fleet.agents.keys();
    nodes.map(|node| fleet.file(node, COPY)).collect()
}

fn slurm_conf(node_lines: &[String]) -> String {
    let nodes = node_lines.join("\n");
    format!("NodeName=DEFAULT RealMemory=1000\n{nodes}\nPartitionName=all Nodes=ALL Default=YES")
}

/// sbcast sends to the nodes of a job.
fn start_job(slurm: &Slurm, nodes: usize) -> String {
    let options = [
        "--parsable",
        &format!("--nodes={nodes}"),
        "--wrap=sleep 3000",
    ];
    let job = run(&mut slurm.command("sbatch", &options))
        .trim()
        .to_owned();

    wait_until("the job", || slurm.show(&job, "%T") == "RUNNING");
    job
}

fn sbcast(slurm: &Slurm, job: &str, source: &str, options: &[&str]) -> Command {
    let mut command = slurm.command("sbcast", options);
    command.args(["--jobid", job, source, &format!("{FOLDER}/{COPY}")]);
    command
}

/// In milliseconds from the start of a command.
struct Timing {
    ended: f64,
    flushed: f64,
}

/// Runs a command, checks that it made the copies, and removes them.
fn time_copies(mut command: Command, copies: &[PathBuf], size: usize) -> Timing {
    rustix::fs::sync();
    let ended = milliseconds(|| run(&mut command));
    let flushed = ended + milliseconds(rustix::fs::sync);

    for copy in copies {
        assert_eq!(copy.metadata().unwrap().len(), size as u64);
        fs::remove_file(copy).unwrap();
    }

    Timing { ended, flushed }
}

/// A simulation's log, which LZ4 shrinks well.
fn text() -> Vec<u8> {
    let mut text = String::new();
    let mut step = 0u64;

    while text.len() < SIZE {
        step += 1;
        let residual = step * 7919 % 999_983;
        writeln!(
            text,
            "step {step} of the solver converged with a residual of 0.{residual:06}"
        )
        .unwrap();
    }

    text.truncate(SIZE);
    text.into_bytes()
}
