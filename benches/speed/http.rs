use std::{
    process::Command,
    thread,
    time::{Duration, Instant},
};

use crate::{
    clusters::{Mood, name},
    medians, percentile,
    socket::{fetch, request},
    support::{Gateway, run},
};

pub fn rates() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for mood in Mood::BOTH {
        let gateway = mood.serve(10_000);
        let (url, reply) = (
            format!("{}/v1/groups", gateway.url),
            gateway.get("/v1/groups"),
        );
        let (tag, size) = (
            format!("If-None-Match: {}", reply.header("etag")),
            reply.text.len(),
        );
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let floor = format!("http://{}", listener.local_addr().unwrap());
        let ready = bytes::Bytes::from(reply.text);
        let routes = axum::Router::new().route("/", axum::routing::get(async || ()));
        let routes = routes.route("/ready", axum::routing::get(async move || ready));
        let server = runtime.spawn(axum::serve(listener, routes).into_future());
        let [empty, same_bytes, groups, not_modified] = medians(3, |_| {
            [
                wrk(&[&floor]),
                wrk(&[&format!("{floor}/ready")]),
                wrk(&[&url]),
                wrk(&["--header", &tag, &url]),
            ]
        });
        server.abort();
        println!(
            "{mood:?}, 10000 nodes: empty axum route {empty:.0}/s; one that sends the same {size} bytes {same_bytes:.0}/s; \
             /v1/groups {groups:.0}/s ({:.2} of empty); 304 {not_modified:.0}/s ({:.2})",
            groups / empty,
            not_modified / empty,
        );
    }
}

/// Requests a second.
fn wrk(arguments: &[&str]) -> f64 {
    let report = run(Command::new("wrk")
        .args(["--threads=1", "--connections=32", "--duration=2s"])
        .args(arguments));
    assert!(!report.contains("Non-2xx"), "{report}");
    report
        .split_once("Requests/sec:")
        .unwrap()
        .1
        .split_whitespace()
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

pub fn selections() {
    for mood in Mood::BOTH {
        let gateway = mood.serve(100_000);
        let half = "r[00625-01874]n[01-40]";
        let [all, named] = medians(21, |_| {
            ["ALL", half].map(|nodes| fetch(&gateway.wiki, &request(nodes)))
        });
        println!("{mood:?}, GETNODES: all 100000 {all:.1} ms; 50000 by range {named:.1} ms");
        let paths = ["", &format!("nodes={half}"), "partition=batch"]
            .map(|query| format!("/v1/nodes?{query}"));
        let [all, named, filtered] =
            medians(21, |_| paths.each_ref().map(|path| get(&gateway, path)));
        println!(
            "{mood:?}, /v1/nodes: all {all:.1} ms; 50000 by range {named:.1} ms; by partition {filtered:.1} ms"
        );
    }
}

pub fn get(gateway: &Gateway, path: &str) -> f64 {
    let request = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n");
    fetch(gateway.url.trim_start_matches("http://"), &request)
}

pub fn under_writes() {
    const SPELL: Duration = Duration::from_secs(5);
    for mood in Mood::BOTH {
        let (gateway, getnodes, mut written) = (mood.serve(100_000), request("ALL"), 0);
        let one = format!("/v1/nodes/{}", name(77_777));
        let reads: [(&str, &(dyn Fn() -> f64 + Sync)); 3] = [
            ("one node", &|| get(&gateway, &one)),
            ("GETNODES", &|| fetch(&gateway.wiki, &getnodes)),
            ("/v1/groups", &|| get(&gateway, "/v1/groups")),
        ];
        for (what, read) in reads {
            let slowest = || {
                let started = Instant::now();
                let pause = || thread::sleep(Duration::from_micros(200));
                percentile(
                    std::iter::from_fn(|| (started.elapsed() < SPELL).then(read))
                        .inspect(|_| pause())
                        .collect(),
                    99,
                )
            };
            let (calm, started, before) = (slowest(), Instant::now(), written);
            let stirred = thread::scope(|scope| {
                let reader = scope.spawn(slowest);
                while !reader.is_finished() {
                    written += 1;
                    gateway.drain(&name(written * 61), "bench").json();
                    thread::sleep(
                        (Duration::from_millis(10) * (written - before) as u32)
                            .saturating_sub(started.elapsed()),
                    );
                }
                reader.join().unwrap()
            });
            let rate = (written - before) as f64 / started.elapsed().as_secs_f64();
            println!(
                "{mood:?}, 100000 nodes, {what}: 99th percentile {calm:.2} ms; at {rate:.0} writes/s {stirred:.2} ms ({:.1}x)",
                stirred / calm
            );
        }
    }
}
