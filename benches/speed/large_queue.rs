//! The cost of a large queue: at rest, for each submission, and while its database fails.

use std::{fs, process::Command, thread, time::Duration};

use serde_json::json;

use crate::{
    cpu_milliseconds, milliseconds, percentile,
    simulated::{self, CLIENTS, INTERVAL, submit, submit_distinct, submit_many},
    support::{Gateway, Setup, run, wait_until},
};

const NODES: usize = 10_000;
const JOBS: usize = 100_000;
/// It outlasts the replica's lease, so that all links are closed.
const OUTAGE: Duration = Duration::from_secs(15);
/// The peak rises with the first few.
const OUTAGES: usize = 6;

pub fn through_a_full_disk() {
    let setup = Setup::new();
    let state = setup.path("state");
    run(Command::new("mount")
        .args(["--mkdir", "-t", "tmpfs", "-o", "size=512m", "tmpfs"])
        .arg(&state));

    measure(setup, |gateway| {
        fs::write(state.join("ballast"), vec![0; 512 << 20]).unwrap_err();
        let script = format!("#!/bin/sh\n#{}", "x".repeat(400_000));
        let statuses = (0..500).map(|_| submit(gateway, json!({"script": script, "user": "ada"})));
        println!(
            "A full disk refuses {} of 500 submissions",
            statuses.filter(|&status| status == 503).count()
        );
        fs::remove_file(state.join("ballast")).unwrap();
    });
    run(Command::new("umount").arg("--lazy").arg(&state));
}

pub fn through_restarts_of_postgres() {
    measure(Setup::on_postgres(), |gateway| {
        let postgres = gateway.setup.postgres.as_ref().unwrap();
        for _ in 0..OUTAGES {
            postgres.crash();
            thread::sleep(OUTAGE);
            postgres.resume();
            wait_until("the queue", || {
                submit(gateway, json!({"user": "ada"})) == 201
            });

            // Every node links again within an interval.
            thread::sleep(INTERVAL + Duration::from_secs(5));
        }
    });
}

fn measure(setup: Setup, disturb: impl FnOnce(&Gateway)) {
    let (fleet, _runtime) = simulated::start(setup, NODES);
    let gateway = &fleet.gateway;

    // One job takes every node, so that all others wait and every status has a job in it.
    let wide = json!({"user": "ada", "min_nodes": NODES, "exclusive": true});
    while submit(gateway, wide.clone()) != 201 {
        thread::sleep(Duration::from_secs(1));
    }
    while gateway.get("/v1/jobs/1").json()["state"] != "running" {
        thread::sleep(Duration::from_secs(1));
    }

    let peak = || gateway.process.memory_mb("VmHWM");
    println!("{NODES} linked nodes take {:.0} MB", peak());

    // A few places are left for the submissions that follow.
    let count = JOBS - 1000;
    let cpu_before = cpu_milliseconds(&gateway.process);
    submit_many(gateway, 0..count);
    let cpu = (cpu_milliseconds(&gateway.process) - cpu_before) / count as f64;
    let alone = (count..JOBS - 100).map(|job| milliseconds(|| submit_distinct(gateway, job)));
    let alone = percentile(alone.collect(), 50);
    println!(
        "A submission takes {cpu:.2} ms of CPU among {CLIENTS} clients, and is answered in {alone:.2} ms alone"
    );

    let cpu_before = cpu_milliseconds(&gateway.process);
    thread::sleep(INTERVAL);
    let share = (cpu_milliseconds(&gateway.process) - cpu_before) / INTERVAL.as_millis() as f64;
    println!(
        "At rest, {NODES} nodes and {JOBS} jobs take {:.1}% of a core and {:.0} MB",
        share * 100.0,
        peak()
    );

    disturb(gateway);
    wait_until("the recovery", || {
        submit(gateway, json!({"user": "ada"})) == 201
    });
    assert_eq!(gateway.get("/v1/jobs/1").json()["restarts"], 0);
    println!("The peak through it all is {:.0} MB", peak());
}
