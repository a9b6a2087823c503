use reqwest::Method;
use rustix::process::Signal;

use super::reporting_fleet;
use crate::support::{Setup, agents::Fleet, assert_has, wait_until};

fn is_silent(fleet: &Fleet, node: &str) -> bool {
    let flags = fleet.gateway.node(node)["flags"].to_string();
    flags.contains("NOT_RESPONDING")
}

#[test]
fn when_a_collector_dies_it_alone_is_marked_and_it_returns_by_itself() {
    let mut fleet = reporting_fleet(12);
    let node = fleet.gateway.node("n12");
    assert!(node["cpus"].as_u64() > Some(0) && node["memory_mb"].as_u64() > Some(0));
    assert!(node["load"].is_number());
    assert_eq!(node["arch"], std::env::consts::ARCH);

    // n02 is the backup of most of n01's nodes, so they have to turn to the gateway.
    let dead = ["n01", "n02"];
    fleet.gateway.drain("n02", "fan").json();
    fleet
        .agents
        .retain(|name, _| !dead.contains(&name.as_str()));
    wait_until("the silence", || {
        dead.iter().all(|node| is_silent(&fleet, node))
    });
    assert_eq!(fleet.gateway.hostlist("state=down"), "n01");

    for node in dead {
        fleet.start_agent(node, &[]);
    }
    wait_until("their return", || {
        !dead.iter().any(|node| is_silent(&fleet, node))
    });

    assert_eq!(fleet.gateway.hostlist("state=idle"), "n[01,03-12]");
    assert_eq!(fleet.gateway.hostlist("state=drained"), "n02");
    assert_eq!(fleet.gateway.node("n02")["reason"], "fan");
    assert!(
        fleet
            .gateway
            .history("action=silence&nodes=n[03-12]")
            .is_empty()
    );
}

on_both_databases!(
    after_its_restart_the_gateway_marks_only_the_dead,
    a_revocation_that_was_cut_off_halfway_is_completed,
);

fn after_its_restart_the_gateway_marks_only_the_dead(setup: Setup) {
    let mut fleet = Fleet::start(setup.set("report_interval", 1).set("takeover_after", 2), 3);
    fleet.gateway.process.kill();
    fleet.agents.remove("n03");
    fleet.gateway.restart();
    assert_eq!(fleet.gateway.hostlist("state=idle"), "n[01-03]");

    wait_until("the silence", || {
        fleet.gateway.hostlist("state=down") == "n03"
    });
    assert!(
        fleet
            .gateway
            .history("action=silence&nodes=n[01-02]")
            .is_empty()
    );
}

fn a_revocation_that_was_cut_off_halfway_is_completed(setup: Setup) {
    let mut fleet = Fleet::start(setup.set("report_interval", 1).set("takeover_after", 2), 2);
    fleet.gateway.process.kill();
    let revoke = "UPDATE agents SET identity = '', node_key = '' WHERE name = 'n02'";
    fleet.gateway.setup.execute(revoke);
    fleet.gateway.restart();

    wait_until("the release", || {
        fleet.gateway.hostlist("state=down") == "n02"
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_whose_agent_is_revoked_through_another_replica_stays_down() {
    let setup = Setup::on_postgres().set("report_interval", 1);
    let fleet = Fleet::start(setup.clone(), 8);
    let other = setup.start();

    // The replica that hears the agents wakes up to their reports and to the revocation at once.
    fleet.gateway.process.signal(Signal::STOP);
    other.cli(&["agents", "revoke", "n[02-08]"]);
    fleet.gateway.process.signal(Signal::CONT);

    wait_until("every refusal", || {
        let log = setup.log();
        (2..=8).all(|number| log.contains(&format!("n0{number} is not enrolled")))
    });
    for replica in [&fleet.gateway, &other] {
        assert_eq!(replica.hostlist("state=idle"), "n01");
    }
    assert_eq!(
        other.history("nodes=n[02-08]")[0]["action"],
        "revoke-agents"
    );
}

#[test]
fn a_node_with_less_hardware_than_configured_is_drained() {
    let fleet = reporting_fleet(2);
    let gateway = &fleet.gateway;
    gateway
        .send(Method::PATCH, "/v1/nodes/n01", r#"{"cpus": 60000}"#)
        .json();
    gateway
        .send(Method::PATCH, "/v1/nodes/n02", r#"{"cpus": 1}"#)
        .json();

    wait_until("the drain", || gateway.hostlist("state=drained") == "n01");
    assert_has(gateway.node("n01")["reason"].to_string(), "of 60000");
    assert_eq!(gateway.node("n02")["cpus"], 1);
}
