//! Listings of a long queue in which jobs keep changing, beside a bare socket that sends the same bytes.

use std::{
    io::{self, Write},
    net::TcpStream,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use reqwest::Method;
use wikigate_host::now;

use crate::{
    medians,
    simulated::{self, submit_many},
    socket::{ROUNDS, bare_socket, fetch, request},
    support::{
        Gateway, Setup, assert_has,
        gateway::TOKEN,
        wiki::{KEY, frame},
    },
};

/// About as many as Maui holds.
const NODES: usize = 5000;
const JOBS: usize = 100_000;
const RUNNING_JOBS: usize = 2000;
const CHANGES_PER_SECOND: u32 = 100;

pub fn job_lists() {
    let (fleet, _runtime) = simulated::start(Setup::new().with_key(), NODES);
    let gateway = &fleet.gateway;
    submit_many(gateway, 0..JOBS);
    gateway.ask_as("moab", "CMD=INITIALIZE ARG=USEHOSTEXP=T");
    for id in 1..=RUNNING_JOBS {
        let reply = gateway.ask_as("moab", &format!("CMD=STARTJOB ARG={id} TASKLIST="));
        assert_has(reply, "SC=0");
    }

    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| hold_and_release(gateway, &is_over));
        measure(gateway);
        is_over.store(true, Ordering::Relaxed);
    });

    let running = gateway.get("/v1/jobs?state=running&limit=0").json();
    let peak = gateway.process.memory_mb("VmHWM");
    println!(
        "{} of the jobs run, and the peak is {peak:.0} MB",
        running["total"]
    );
}

fn measure(gateway: &Gateway) {
    let getjobs = |client| frame(KEY, now().0, client, "CMD=GETJOBS ARG=0:ALL");
    let http = gateway.url.trim_start_matches("http://");
    let listing = format!(
        "GET /v1/jobs HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"
    );

    for (name, address, request) in [
        ("Moab's GETJOBS", &*gateway.wiki, getjobs("moab")),
        ("/v1/jobs", http, listing),
    ] {
        let first = fetch(address, &request);
        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        let reply = io::read_to_string(stream).unwrap();
        let megabytes = reply.len() as f64 / 1e6;
        let bare = bare_socket(reply);

        let [ours, floor] = medians(ROUNDS, |_| {
            thread::sleep(Duration::from_secs(1));
            [fetch(address, &request), fetch(&bare, &request)]
        });
        println!(
            "{name}, {megabytes:.0} MB: {ours:.1} ms; a bare socket {floor:.1} ms ({:.2}); the first time {first:.0} ms",
            ours / floor
        );
    }

    let [nodes, jobs] = medians(ROUNDS, |_| {
        thread::sleep(Duration::from_secs(1));
        [request("maui", "ALL"), getjobs("maui")].map(|request| fetch(&gateway.wiki, &request))
    });
    println!("Maui's GETNODES and GETJOBS: {nodes:.1} ms and {jobs:.1} ms");
}

/// Holds jobs from all over the queue, and releases each of them ten seconds later.
fn hold_and_release(gateway: &Gateway, is_over: &AtomicBool) {
    const STRIDE: usize = 7919;
    let batch = 10 * CHANGES_PER_SECOND as usize;

    let started = Instant::now();
    for change in (0..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
        let verb = ["hold", "release"][change / batch % 2];
        let id = JOBS - change % batch * STRIDE % (JOBS * 4 / 5);
        let reply = gateway.send(Method::POST, &format!("/v1/jobs/{id}/{verb}"), "");
        assert_eq!(reply.status, 200, "{}", reply.text);

        let due = started + Duration::from_secs(1) * change as u32 / CHANGES_PER_SECOND;
        thread::sleep(due.saturating_duration_since(Instant::now()));
    }
}
