//! Real agents on loopback.

mod broadcast;
mod destinations;
mod forwarders;
mod reports;
mod trust;
mod upgrade;

use std::fs;

use wikigate_agent::Enrolment;
use wikigate_wire::{
    Connector, Credentials, Endpoint, GatewayRequest,
    enrolment::{Assignment, CheckIn},
    report::Sequence,
};

use crate::support::{Setup, agents::Fleet};

fn fleet(count: usize) -> Fleet {
    Fleet::start(Setup::new().set("tree_width", 4), count)
}

/// A fleet that reports every second. With 12 nodes, n01 is the collector of n02 to n06.
fn reporting_fleet(count: usize) -> Fleet {
    let setup = Setup::new().set("report_interval", 1).set("tree_width", 2);
    Fleet::start(setup, count)
}

/// How many nodes have a file with this content.
fn holders(fleet: &Fleet, name: &str, content: &[u8]) -> usize {
    let holds = |node: &&String| fs::read(fleet.file(node, name)).is_ok_and(|it| it == content);
    fleet.agents.keys().filter(holds).count()
}

fn file_count(fleet: &Fleet, node: &str) -> usize {
    fs::read_dir(fleet.file(node, "")).unwrap().count()
}

fn check_in(name: &str, port: u16) -> GatewayRequest {
    GatewayRequest::CheckIn(CheckIn {
        name: name.parse().unwrap(),
        port,
        address: None,
        sequence: Sequence::at(wikigate_host::now_micros()),
    })
}

/// Stops a node's agent, and takes its place among the other agents.
fn take_over(fleet: &mut Fleet, node: &str) -> Connector {
    fleet.agents.remove(node);
    let enrolment: Enrolment = fleet.enrolment(node);
    let assignment: Assignment = fleet.call_as(&enrolment, &check_in(node, 1)).unwrap();

    let credentials = Credentials {
        certificate: assignment.membership_certificate,
        ..enrolment.credentials
    };
    Connector::new(&credentials).unwrap()
}

fn endpoint_of(fleet: &Fleet, node: &str) -> Endpoint {
    let permit = forwarders::permit(fleet, node, b"");
    permit.targets[0].endpoint.clone().into()
}
