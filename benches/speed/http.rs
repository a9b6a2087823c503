//! HTTP reads of an inventory that does not change.

use std::process::Command;

use axum::{Router, routing};
use bytes::Bytes;
use tokio::{net::TcpListener, runtime::Runtime};

use crate::{
    clusters::Cluster,
    medians,
    socket::{fetch, request},
    support::{Gateway, run},
};

pub fn rates() {
    for cluster in [Cluster::Quiet, Cluster::Busy] {
        let gateway = cluster.serve(10_000);
        let url = format!("{}/v1/groups", gateway.url);
        let reply = gateway.get("/v1/groups");
        let known_tag = format!("If-None-Match: {}", reply.header("etag"));
        let size = reply.text.len();

        let runtime = Runtime::new().unwrap();
        let floor = bare_routes(&runtime, reply.text.into());
        let [empty, same_bytes, groups, not_modified] = medians(3, |_| {
            [
                wrk(&[&floor]),
                wrk(&[&format!("{floor}/ready")]),
                wrk(&[&url]),
                wrk(&["--header", &known_tag, &url]),
            ]
        });

        println!(
            "{cluster:?}, 10000 nodes: empty axum route {empty:.0}/s; one that sends the same {size} bytes \
             {same_bytes:.0}/s; /v1/groups {groups:.0}/s ({:.2} of that); 304 {not_modified:.0}/s ({:.2} of empty)",
            groups / same_bytes,
            not_modified / empty,
        );
    }
}

/// The floor: the URL of a server that sends nothing for `/`, and the bytes for `/ready`.
fn bare_routes(runtime: &Runtime, ready: Bytes) -> String {
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());

    let routes = Router::new()
        .route("/", routing::get(async || ()))
        .route("/ready", routing::get(async move || ready));
    runtime.spawn(axum::serve(listener, routes).into_future());
    url
}

/// Requests a second.
fn wrk(arguments: &[&str]) -> f64 {
    let load = ["--threads=1", "--connections=32", "--duration=2s"];
    let report = run(Command::new("wrk").args(load).args(arguments));
    assert!(!report.contains("Non-2xx"), "{report}");

    let (_, rate) = report.split_once("Requests/sec:").unwrap();
    rate.split_whitespace().next().unwrap().parse().unwrap()
}

pub fn selections() {
    const HALF: &str = "r[00625-01874]n[01-40]";
    let gateway = Cluster::Busy.serve(100_000);

    let [all, half] = medians(21, |_| {
        ["ALL", HALF].map(|nodes| fetch(&gateway.wiki, &request("moab", nodes)))
    });
    println!("Busy, GETNODES: all 100000 {all:.1} ms; 50000 by range {half:.1} ms");

    for query in [
        "",
        &format!("nodes={HALF}"),
        "partition=batch",
        "nodes=@batch!@state:down",
    ] {
        let path = format!("/v1/nodes?{query}");
        let [time] = medians(21, |_| [get(&gateway, &path)]);
        println!("Busy, {path}: {time:.1} ms");
    }
}

/// How long it takes to connect, ask, and read to the end.
pub fn get(gateway: &Gateway, path: &str) -> f64 {
    get_with(gateway, path, "")
}

/// Each of the headers ends in CRLF.
pub fn get_with(gateway: &Gateway, path: &str, headers: &str) -> f64 {
    let request =
        format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{headers}\r\n");
    fetch(gateway.url.trim_start_matches("http://"), &request)
}
