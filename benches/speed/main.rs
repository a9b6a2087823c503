//! Measures wikigate beside the floor and the peer. `docs/performance.md` has the command and the figures.

mod agents;
mod changing;
mod channel;
mod clusters;
mod commands;
mod history;
mod http;
mod job_lists;
mod large_queue;
mod queue;
mod readers;
mod scale;
mod simulated;
mod slurm;
mod socket;
#[path = "../../tests/it/support/mod.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod support;

use std::time::Instant;

use support::Process;

const PARTS: &[(&str, fn())] = &[
    ("getnodes", socket::getnodes),
    ("folding", socket::folding),
    ("rates", http::rates),
    ("selections", http::selections),
    ("after-a-change", changing::after_a_change),
    ("after-a-new-node", changing::after_a_new_node),
    ("under-writes", changing::under_writes),
    ("crowded", changing::crowded),
    ("commands", commands::commands),
    ("readers", readers::differing_nodes),
    ("scale", scale::growth),
    ("replicas", scale::replicas),
    ("history", history::pages),
    ("slurm-nodes", slurm::nodes),
    ("slurm-jobs", slurm::jobs),
    ("starts", slurm::starts),
    ("job-lists", job_lists::job_lists),
    ("broadcast", agents::broadcast),
    ("limited-links", agents::limited_links),
    ("stragglers", agents::stragglers),
    ("reports", agents::reports),
    ("ranks", queue::ranks),
    ("small-jobs", queue::small_jobs),
    ("job-rate", queue::job_rate),
    ("large-queue", large_queue::through_a_full_disk),
    (
        "large-queue-postgres",
        large_queue::through_restarts_of_postgres,
    ),
    ("fence", queue::fence),
    ("channel", channel::channel),
];

/// Runs the parts that the arguments name, or all of them.
fn main() {
    let mut wanted: Vec<_> = std::env::args().skip(1).collect();
    if let [first, work] = &wanted[..]
        && first == channel::AS_RANK
    {
        return channel::play_rank(work);
    }
    wanted.retain(|word| !word.starts_with('-'));

    let names: Vec<_> = PARTS.iter().map(|(name, _)| name.to_string()).collect();
    assert!(
        wanted.iter().all(|name| names.contains(name)),
        "the parts are {names:?}"
    );

    for (name, part) in PARTS {
        if wanted.is_empty() || wanted.contains(&name.to_string()) {
            println!("\n## {name}");
            part();
        }
    }
}

/// The time to drop what the work returns is not counted.
fn milliseconds<T>(work: impl FnOnce() -> T) -> f64 {
    let started = Instant::now();
    let _kept = work();
    started.elapsed().as_secs_f64() * 1e3
}

/// The median of each of several measurements, which are taken in turn so that they meet the same noise.
fn medians<const N: usize>(rounds: usize, round: impl FnMut(usize) -> [f64; N]) -> [f64; N] {
    let rounds: Vec<_> = (0..rounds).map(round).collect();
    std::array::from_fn(|index| {
        let values = rounds.iter().map(|round| round[index]);
        percentile(values.collect(), 50)
    })
}

fn percentile(mut values: Vec<f64>, percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    let rank = values.len() * percent / 100;
    values[rank.min(values.len() - 1)]
}

/// The processor time that a process has used, without its children's.
fn cpu_milliseconds(process: &Process) -> f64 {
    const MILLISECONDS_PER_TICK: f64 = 10.0;
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.0.id())).unwrap();

    let user_and_system = stat.split(' ').skip(13).take(2);
    let ticks: f64 = user_and_system
        .map(|ticks| ticks.parse::<f64>().unwrap())
        .sum();
    ticks * MILLISECONDS_PER_TICK
}
