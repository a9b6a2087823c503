//! The cost of a large queue: at rest, for each submission, and while its database fails.

use std::{fs, process::Command, thread, time::Duration};

use reqwest::Method;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout_at};
use wikigate_agent::Enrolment;
use wikigate_core::hostlist::Name;
use wikigate_host::now_micros;
use wikigate_wire::{
    self as wire, Connection, Connector, GatewayRequest, MAX_REQUEST_BYTES, NodeKey,
    launch::Incarnation,
    link::{Findings, Hello, Order, Progress, Status, Testimony, ToAgent, Users},
    report::{Epoch, Hardware, Report, SealedReport, Sequence},
};

use crate::{
    cpu_milliseconds, milliseconds, percentile,
    support::{Gateway, Setup, agents::Fleet, run, wait_until},
};

const NODES: usize = 10_000;
const JOBS: usize = 100_000;
const CLIENTS: usize = 16;
const INTERVAL: Duration = Duration::from_secs(30);
/// As from 16 collectors, each with 10 messages in an interval.
const MESSAGES: usize = 160;
const KEY: NodeKey = NodeKey([7; 32]);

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
        for seconds in [1, 15, 1] {
            postgres.crash();
            thread::sleep(Duration::from_secs(seconds));
            postgres.resume();
            wait_until("the queue", || {
                submit(gateway, json!({"user": "ada"})) == 201
            });
            thread::sleep(Duration::from_secs(15));
        }
    });
}

/// Each simulated node has a link of its own. One real agent's certificate stands in for all of
/// theirs, and that agent answers the gateway's calls.
fn measure(setup: Setup, disturb: impl FnOnce(&Gateway)) {
    let mut fleet = Fleet::start(setup.set("queue", true), 1);
    let enrolment = fleet.enrolment("n01");
    enrol_all(&mut fleet);
    let gateway = &fleet.gateway;

    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.spawn(simulate(gateway.agents.clone(), enrolment));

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
    thread::scope(|scope| {
        for client in 0..CLIENTS {
            scope.spawn(move || {
                (client..count)
                    .step_by(CLIENTS)
                    .for_each(|job| submit_distinct(gateway, job))
            });
        }
    });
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

fn name(node: usize) -> Name {
    format!("tux{node}").parse().unwrap()
}

fn enrol_all(fleet: &mut Fleet) {
    let key = hex::encode(KEY.0);
    fleet.gateway.process.kill();
    fleet.gateway.setup.execute(&format!(
        "WITH RECURSIVE nodes (number) AS (SELECT 0 UNION ALL SELECT number + 1 FROM nodes WHERE number + 1 < {NODES}) \
         INSERT INTO agents SELECT 'tux' || number, identity, '{key}', address, 0 FROM nodes, agents"
    ));
    fleet.gateway.restart();
}

fn submit(gateway: &Gateway, mut job: serde_json::Value) -> u16 {
    job["directory"] = "/".into();
    if job["script"].is_null() {
        job["script"] = "#!/bin/sh\ntrue\n".into();
    }
    gateway
        .send(Method::POST, "/v1/jobs", job.to_string())
        .status
}

fn submit_distinct(gateway: &Gateway, job: usize) {
    let request =
        json!({"user": format!("user{}", job % 50), "memory_mb": job + 1, "tasks": 1 + job % 100});
    assert_eq!(submit(gateway, request), 201);
}

async fn simulate(gateway: String, enrolment: Enrolment) {
    let connector = Connector::new(&enrolment.credentials).unwrap();
    for node in 0..NODES {
        let gateway = gateway.clone();
        let connector = connector.clone();
        tokio::spawn(async move {
            let mut orders = Vec::new();
            loop {
                // Real agents neither start together nor notice a failure together.
                sleep(INTERVAL.mul_f64(node as f64 / NODES as f64)).await;
                let _closed = follow_link(&gateway, &connector, node, &mut orders).await;
            }
        });
    }

    let mut due = tokio::time::interval(INTERVAL / MESSAGES as u32);
    for message in (0..MESSAGES).cycle() {
        due.tick().await;
        let request = GatewayRequest::Reports {
            sender: enrolment.name.clone(),
            reports: (message..NODES).step_by(MESSAGES).map(report).collect(),
        };
        let sending = async {
            Connection::to_gateway(&connector, &gateway)
                .await?
                .call::<Epoch>(&request)
                .await
        };
        let _may_be_away = sending.await;
    }
}

async fn follow_link(
    gateway: &str,
    connector: &Connector,
    node: usize,
    orders: &mut Vec<Order>,
) -> wire::Result<()> {
    let hello = Hello {
        name: name(node),
        incarnation: Incarnation(1),
        users: Users::All,
        last_job: 0,
    };
    let mut connection = Connection::to_gateway(connector, gateway).await?;
    connection.call::<()>(&GatewayRequest::Link(hello)).await?;

    let progress = |order: &Order| Progress {
        attempt: order.attempt,
        is_stopped: false,
        is_near_limit: false,
        channels: Vec::new(),
        findings: Findings::default(),
    };
    let mut due = Instant::now();
    loop {
        match timeout_at(due, connection.receiver.receive(MAX_REQUEST_BYTES)).await {
            Ok(message) => {
                if let ToAgent::Orders(new) = message? {
                    *orders = new.attempts;
                }
            }
            Err(_) => {
                let status = Status {
                    attempts: orders.iter().map(progress).collect(),
                    testimony: Some(Testimony::default()),
                    ..Status::default()
                };
                connection.sender.send(&status).await?;
                due += INTERVAL;
            }
        }
    }
}

fn report(node: usize) -> SealedReport {
    let report = Report {
        sequence: Sequence::at(now_micros()),
        hardware: Hardware {
            cpus: 64,
            memory_mb: 256_000 + node as u32 % 100,
            disk_mb: 900_000,
            arch: "x86_64".into(),
            os: "Linux 6.1.0".into(),
        },
        load: fastrand::f64() * 64.0,
        free_memory_mb: fastrand::u32(..256_000),
        health_failure: None,
    };
    SealedReport::new(name(node), &report, &KEY).unwrap()
}
