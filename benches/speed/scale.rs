//! Time and memory from 100,000 nodes to a million, and the lag between replicas.

use crate::{
    clusters::{Cluster, name},
    http::get,
    medians, milliseconds, percentile,
    socket::{fetch, request},
    support::Setup,
};

const FIGURES: [&str; 5] = [
    "import, ms",
    "restart, ms",
    "one drain, ms",
    "peak after import, MB",
    "peak after listings, MB",
];

pub fn growth() {
    for cluster in [Cluster::Quiet, Cluster::Busy, Cluster::Distinct] {
        let [small, large] = [(100_000, 3), (1_000_000, 1)].map(|(count, rounds)| {
            let file = cluster.file(count);
            medians(rounds, |_| figures_of_one_life(&file))
        });

        for (what, (small, large)) in FIGURES.into_iter().zip(small.into_iter().zip(large)) {
            println!(
                "{cluster:?}, {what}: {small:.2} at 100000, {large:.2} at 1000000 ({:.1}x)",
                large / small
            );
        }
    }
}

fn figures_of_one_life(file: &str) -> [f64; FIGURES.len()] {
    let mut gateway = Setup::new().with_key().start();
    let import = milliseconds(|| gateway.import(file).json());
    let peak_after_import = gateway.process.memory_mb("VmHWM");

    let [drain] = medians(21, |round| {
        [milliseconds(|| {
            gateway.drain(&name(round * 211), "bench").json()
        })]
    });

    // The whole of a million nodes does not fit a frame unless it is folded.
    gateway.ask_as("moab", "CMD=INITIALIZE ARG=USEHOSTEXP=F");
    fetch(&gateway.wiki, &request("moab", "r[00000-12499]n[01-40]"));
    for path in ["/v1/nodes", "/v1/groups", "/v1/wiki/nodes"] {
        get(&gateway, path);
    }
    let peak_after_listings = gateway.process.memory_mb("VmHWM");

    gateway.process.kill();
    let restart = milliseconds(|| gateway.restart());
    [
        import,
        restart,
        drain,
        peak_after_import,
        peak_after_listings,
    ]
}

pub fn replicas() {
    let setup = Setup::on_postgres();
    let writer = setup.start_with(&Cluster::Busy.file(100_000));
    let follower = setup.start();
    let shown = || follower.get("/v1/status").json()["revision"].as_u64();

    let lag = |round: usize| {
        let written = writer.drain(&name(round * 97), "bench").json()["revision"].as_u64();
        milliseconds(|| while shown() < written {})
    };
    let lags: Vec<_> = (0..1000).map(lag).collect();

    let [median, slowest] = [50, 100].map(|percent| percentile(lags.clone(), percent));
    println!(
        "From a write's answer until another replica shows it: median {median:.1} ms, slowest of 1000 {slowest:.1} ms"
    );
}
