//! The gateway's cost of hearing a large fleet.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use wikigate_wire::{
    GatewayRequest, NodeKey,
    report::{Epoch, Hardware, Report, SealedReport, Sequence},
};

use crate::{
    clusters::name,
    cpu_milliseconds,
    support::{Setup, agents::Fleet},
};

const NODES: usize = 100_000;
const INTERVAL: Duration = Duration::from_secs(30);
const COLLECTORS: usize = 16;
/// As in the agent.
const MESSAGES_PER_COLLECTOR: usize = 10;
const MESSAGES: usize = COLLECTORS * MESSAGES_PER_COLLECTOR;
const KEY: NodeKey = NodeKey([7; 32]);

/// One real agent's certificate stands in for those of the collectors at the top of the tree.
pub fn reports() {
    let mut fleet = Fleet::start(Setup::new(), 1);
    let collector = fleet.enrolment("n01");
    fleet.agents.clear();
    enrol_all(&mut fleet);

    let mut due = Instant::now();
    let cpu_after_round = [0, 1, 2].map(|round| {
        for message in 0..MESSAGES {
            let request = GatewayRequest::Reports {
                sender: collector.name.clone(),
                reports: nodes_in(message).map(|node| report(node, round)).collect(),
            };
            fleet.call_as::<Epoch>(&collector, &request).unwrap();

            due += INTERVAL / MESSAGES as u32;
            sleep(due.saturating_duration_since(Instant::now()));
        }

        cpu_milliseconds(&fleet.gateway.process)
    });

    let idle = fleet.gateway.get("/v1/nodes?state=idle&limit=0").json();
    assert_eq!(idle["total"], NODES);

    // The first round adds the nodes, so only the other two count.
    let cores = (cpu_after_round[2] - cpu_after_round[0]) / (2 * INTERVAL).as_millis() as f64;
    println!("Reports from {NODES} nodes every 30 s take {cores:.3} of a core");
}

fn enrol_all(fleet: &mut Fleet) {
    let key = hex::encode(KEY.0);
    let row = |node| {
        format!(
            "('{}', 'a{node}.agent.wikigate', '{key}', '127.0.0.1:1', 0)",
            name(node)
        )
    };
    let rows: Vec<_> = (0..NODES).map(row).collect();

    fleet.gateway.process.kill();
    let insert = format!("INSERT INTO agents VALUES {}", rows.join(","));
    fleet.gateway.setup.execute(&insert);
    fleet.gateway.restart();
    sleep(Duration::from_secs(2));
}

/// A message holds a tenth of one collector's nodes, from all over its branch.
fn nodes_in(message: usize) -> impl Iterator<Item = usize> {
    let collector = message % COLLECTORS;
    let branch = collector * NODES / COLLECTORS..(collector + 1) * NODES / COLLECTORS;
    branch
        .skip(message / COLLECTORS)
        .step_by(MESSAGES_PER_COLLECTOR)
}

fn report(node: usize, round: usize) -> SealedReport {
    let report = Report {
        sequence: Sequence::at(wikigate_host::now_micros()),
        hardware: Hardware {
            cpus: 64,
            memory_mb: 256_000,
            disk_mb: 900_000,
            arch: "x86_64".into(),
            os: "Linux 6.1.0".into(),
        },
        load: (node * (round + 7) % 6400) as f64 / 100.0,
        free_memory_mb: 9,
        health_failure: None,
    };

    SealedReport::new(name(node).parse().unwrap(), &report, &KEY).unwrap()
}
