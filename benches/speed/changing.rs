//! Reads of 100,000 nodes that keep changing, and of a gateway that is busy with other work.

use std::{
    thread,
    time::{Duration, Instant},
};

use crate::{
    clusters::Cluster,
    http::{get, get_with},
    medians, percentile,
    socket::{fetch, request},
    support::Gateway,
};

const NODES: usize = 100_000;
const BUSY_CLUSTERS: [Cluster; 3] = [Cluster::Busy, Cluster::Distinct, Cluster::Unfoldable];
/// How long the reads for one percentile go on.
const SPELL: Duration = Duration::from_secs(3);
const WRITE_EVERY: Duration = Duration::from_millis(10);

/// A path to get over HTTP, or the name of a client on the Wiki socket.
fn read(gateway: &Gateway, what: &str) -> f64 {
    match what {
        "GETNODES" => fetch(&gateway.wiki, &request("moab", "ALL")),
        "folded GETNODES" => fetch(&gateway.wiki, &request("folding", "ALL")),
        path => get(gateway, path),
    }
}

pub fn after_a_change() {
    for cluster in BUSY_CLUSTERS {
        let gateway = cluster.serve(NODES);

        for what in [
            "/v1/groups",
            "/v1/partitions",
            "/v1/wiki/nodes",
            "folded GETNODES",
        ] {
            let first = read(&gateway, what);
            let [write, changed, unchanged] = medians(41, |round| {
                let write =
                    crate::milliseconds(|| gateway.drain(&cluster.name(round * 2311), what).json());
                [write, read(&gateway, what), read(&gateway, what)]
            });

            println!(
                "{cluster:?}, {what}: unchanged {unchanged:.2} ms; after one node's change {changed:.2} ms ({:.1}x); \
                 the change itself {write:.2} ms; the first ever {first:.0} ms",
                changed / unchanged
            );
        }
    }
}

pub fn after_a_new_node() {
    for cluster in BUSY_CLUSTERS {
        let gateway = cluster.serve(NODES);
        read(&gateway, "/v1/groups");

        let [write, changed, unchanged] = medians(41, |round| {
            let file = format!("name,cpus\n{}-new,8", cluster.name(round * 2311));
            let write = crate::milliseconds(|| gateway.import(&file).json());
            [
                write,
                read(&gateway, "/v1/groups"),
                read(&gateway, "/v1/groups"),
            ]
        });

        println!(
            "{cluster:?}, /v1/groups: unchanged {unchanged:.2} ms; after a new node {changed:.2} ms; \
             adding it {write:.2} ms"
        );
    }
}

pub fn under_writes() {
    for cluster in BUSY_CLUSTERS {
        let gateway = cluster.serve(NODES);
        let one_node = format!("/v1/nodes/{}", cluster.name(77_777));

        for what in [&one_node, "GETNODES", "/v1/groups"] {
            let calm = percentile(keep_reading(&gateway, what), 99);

            let started = Instant::now();
            let mut writes = 0;
            let times = while_reading(&gateway, what, || {
                writes += 1;
                gateway
                    .drain(&cluster.name(writes * 307 % NODES), what)
                    .json();
                thread::sleep((WRITE_EVERY * writes as u32).saturating_sub(started.elapsed()));
            });

            let rate = writes as f64 / started.elapsed().as_secs_f64();
            let stirred = percentile(times, 99);
            println!(
                "{cluster:?}, {what}: 99th percentile {calm:.2} ms; at {rate:.0} writes/s {stirred:.2} ms ({:.1}x)",
                stirred / calm
            );
        }
    }
}

/// How long the scheduler's GETNODES takes while others keep the gateway busy.
pub fn crowded() {
    const GZIP_READERS: usize = 8;
    let cluster = Cluster::Busy;
    let gateway = cluster.serve(NODES);
    let report = |when: &str, times: Vec<f64>| {
        let [median, slow, slowest] =
            [50, 99, 100].map(|percent| percentile(times.clone(), percent));
        println!(
            "GETNODES {when}: median {median:.1} ms, 99th percentile {slow:.1} ms, slowest {slowest:.1} ms"
        );
    };

    read(&gateway, "GETNODES");
    report("alone", keep_reading(&gateway, "GETNODES"));

    let beside_gzip = while_reading(&gateway, "GETNODES", || {
        thread::scope(|scope| {
            for _ in 0..GZIP_READERS {
                scope.spawn(|| get_with(&gateway, "/v1/nodes", "Accept-Encoding: gzip\r\n"));
            }
        });
    });
    report("beside eight readers of gzip listings", beside_gzip);

    let mut files = [Cluster::Distinct.file(NODES), cluster.file(NODES)];
    let beside_imports = while_reading(&gateway, "GETNODES", || {
        gateway.import(&files[0]).json();
        files.swap(0, 1);
    });
    report("beside imports that change every node", beside_imports);
}

/// Repeats the work for as long as another thread reads, and returns the times of those reads.
fn while_reading(gateway: &Gateway, what: &str, mut work: impl FnMut()) -> Vec<f64> {
    thread::scope(|scope| {
        let reader = scope.spawn(|| keep_reading(gateway, what));
        while !reader.is_finished() {
            work();
        }
        reader.join().unwrap()
    })
}

fn keep_reading(gateway: &Gateway, what: &str) -> Vec<f64> {
    read(gateway, what);
    let started = Instant::now();

    let mut times = Vec::new();
    while started.elapsed() < SPELL {
        let time = read(gateway, what);
        times.push(time);

        // The reader rests as long as it has read, or it alone would fill both cores.
        thread::sleep(Duration::from_secs_f64(time / 1e3));
    }
    times
}
