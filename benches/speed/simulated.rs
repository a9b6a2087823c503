//! A gateway with a queue and thousands of simulated nodes.
//!
//! Each node has a link of its own. One real agent's certificate stands in for all of theirs, and
//! that agent answers the gateway's calls.

use std::{ops::Range, thread, time::Duration};

use reqwest::Method;
use serde_json::json;
use tokio::{
    runtime::Runtime,
    time::{Instant, sleep, timeout_at},
};
use wikigate_agent::Enrolment;
use wikigate_core::hostlist::Name;
use wikigate_host::now_micros;
use wikigate_wire::{
    self as wire, Connection, Connector, GatewayRequest, MAX_REQUEST_BYTES, NodeKey,
    launch::Incarnation,
    link::{Findings, Hello, Order, Progress, Status, Testimony, ToAgent, Users},
    report::{Epoch, Hardware, Report, SealedReport, Sequence},
};

use crate::support::{Gateway, Setup, agents::Fleet};

pub const CLIENTS: usize = 16;
pub const INTERVAL: Duration = Duration::from_secs(30);
/// As from 16 collectors, each with 10 messages in an interval.
const MESSAGES: usize = 160;
const KEY: NodeKey = NodeKey([7; 32]);

/// Returns once all the nodes have reported. They run for as long as the runtime is kept.
pub fn start(setup: Setup, nodes: usize) -> (Fleet, Runtime) {
    let mut fleet = Fleet::start(setup.set("queue", true), 1);
    let enrolment = fleet.enrolment("n01");
    enrol_all(&mut fleet, nodes);

    let runtime = Runtime::new().unwrap();
    runtime.spawn(simulate(fleet.gateway.agents.clone(), enrolment, nodes));
    thread::sleep(INTERVAL);
    (fleet, runtime)
}

/// Submits a job with a request of its own for each number, from many clients at once.
pub fn submit_many(gateway: &Gateway, numbers: Range<usize>) {
    thread::scope(|scope| {
        for client in 0..CLIENTS {
            let own = numbers.clone().skip(client).step_by(CLIENTS);
            scope.spawn(|| own.for_each(|job| submit_distinct(gateway, job)));
        }
    });
}

pub fn submit(gateway: &Gateway, mut job: serde_json::Value) -> u16 {
    job["directory"] = "/".into();
    if job["script"].is_null() {
        job["script"] = "#!/bin/sh\ntrue\n".into();
    }
    gateway
        .send(Method::POST, "/v1/jobs", job.to_string())
        .status
}

pub fn submit_distinct(gateway: &Gateway, job: usize) {
    let request =
        json!({"user": format!("user{}", job % 50), "memory_mb": job + 1, "tasks": 1 + job % 100});
    assert_eq!(submit(gateway, request), 201);
}

fn name(node: usize) -> Name {
    format!("tux{node}").parse().unwrap()
}

fn enrol_all(fleet: &mut Fleet, nodes: usize) {
    let key = hex::encode(KEY.0);
    fleet.gateway.process.kill();
    fleet.gateway.setup.execute(&format!(
        "WITH RECURSIVE nodes (number) AS (SELECT 0 UNION ALL SELECT number + 1 FROM nodes WHERE number + 1 < {nodes}) \
         INSERT INTO agents SELECT 'tux' || number, identity, '{key}', address, 0 FROM nodes, agents"
    ));
    fleet.gateway.restart();
}

async fn simulate(gateway: String, enrolment: Enrolment, nodes: usize) {
    let connector = Connector::new(&enrolment.credentials).unwrap();
    for node in 0..nodes {
        let gateway = gateway.clone();
        let connector = connector.clone();
        tokio::spawn(async move {
            let mut orders = Vec::new();
            loop {
                // Real agents neither start together nor notice a failure together.
                sleep(INTERVAL.mul_f64(node as f64 / nodes as f64)).await;
                let _closed = follow_link(&gateway, &connector, node, &mut orders).await;
            }
        });
    }

    let mut due = tokio::time::interval(INTERVAL / MESSAGES as u32);
    for message in (0..MESSAGES).cycle() {
        due.tick().await;
        let request = GatewayRequest::Reports {
            sender: enrolment.name.clone(),
            reports: (message..nodes).step_by(MESSAGES).map(report).collect(),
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
        controllers: Some(Default::default()),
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
