//! Measures wikigate beside the floor and the peer. `docs/performance.md` has the command and the figures.

mod agents;
mod clusters;
mod history;
mod http;
mod scale;
mod slurm;
mod socket;
#[path = "../../tests/it/support/mod.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod support;

use std::time::Instant;

use support::Process;

const PARTS: [(&str, fn()); 13] = [
    ("getnodes", socket::getnodes),
    ("folding", socket::folding),
    ("rates", http::rates),
    ("selections", http::selections),
    ("under-writes", http::under_writes),
    ("scale", scale::growth),
    ("replicas", scale::replicas),
    ("history", history::pages),
    ("slurm-nodes", slurm::nodes),
    ("slurm-jobs", slurm::jobs),
    ("starts", slurm::starts),
    ("broadcast", agents::broadcast),
    ("reports", agents::reports),
];

/// Runs the parts that the arguments name, or all of them.
fn main() {
    let wanted: Vec<_> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    let names = PARTS.map(|(name, _)| name);
    assert!(
        wanted.iter().all(|name| names.contains(&&**name)),
        "the parts are {names:?}"
    );
    for (name, part) in PARTS
        .into_iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.contains(&name.to_string()))
    {
        println!("\n## {name}");
        part();
    }
}

fn milliseconds<T>(work: impl FnOnce() -> T) -> f64 {
    let started = Instant::now();
    let _kept = work();
    started.elapsed().as_secs_f64() * 1e3
}

/// The median of each of several measurements, which are taken in turn so that they meet the same noise.
fn medians<const N: usize>(rounds: usize, round: impl FnMut(usize) -> [f64; N]) -> [f64; N] {
    let rounds: Vec<_> = (0..rounds).map(round).collect();
    std::array::from_fn(|at| percentile(rounds.iter().map(|round| round[at]).collect(), 50))
}

fn percentile(mut values: Vec<f64>, percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() * percent / 100).min(values.len() - 1)]
}

/// The processor time that a process has used, without its children's.
fn cpu_milliseconds(process: &Process) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.0.id())).unwrap();
    stat.split(' ')
        .skip(13)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap() * 10.0)
        .sum()
}
