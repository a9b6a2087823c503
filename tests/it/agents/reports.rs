use reqwest::Method;

use super::fleet;
use crate::support::{Setup, agents::Fleet, assert_has, wait_until};

#[test]
fn when_a_collector_dies_it_alone_is_marked_and_it_returns_by_itself() {
    let mut fleet = fleet(32);
    let node = fleet.gateway.node("n32");
    assert!(
        node["cpus"].as_u64() > Some(0)
            && node["memory_mb"].as_u64() > Some(0)
            && node["load"].is_number()
    );
    assert_eq!(node["arch"], std::env::consts::ARCH);

    fleet.gateway.drain("n02", "fan").json();
    // n02 is the backup of most of n01's nodes, so they have to turn to the gateway.
    ["n01", "n02"]
        .into_iter()
        .for_each(|name| drop(fleet.agents.remove(name)));
    wait_until("the silence", || {
        ["n01", "n02"].iter().all(|name| {
            fleet.gateway.node(name)["flags"]
                .to_string()
                .contains("NOT_RESP")
        })
    });
    assert_eq!(fleet.gateway.hostlist("state=down"), "n01");
    ["n01", "n02"]
        .into_iter()
        .for_each(|name| fleet.start_agent(name, &[]));
    wait_until("their return", || {
        !fleet
            .gateway
            .get("/v1/groups")
            .text
            .contains("NOT_RESPONDING")
    });
    assert_eq!(
        [
            fleet.gateway.hostlist("state=idle"),
            fleet.gateway.hostlist("state=drained")
        ],
        ["n[01,03-32]", "n02"]
    );
    assert_eq!(fleet.gateway.node("n02")["reason"], "fan");
    assert!(
        fleet
            .gateway
            .history("action=silence&nodes=n[03-32]")
            .is_empty()
    );
}

on_both_databases!(after_its_restart_the_gateway_marks_only_the_dead);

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

#[test]
fn a_node_with_less_hardware_than_configured_is_drained() {
    let fleet = fleet(2);
    fleet
        .gateway
        .send(Method::PATCH, "/v1/nodes/n01", r#"{"cpus": 60000}"#)
        .json();
    fleet
        .gateway
        .send(Method::PATCH, "/v1/nodes/n02", r#"{"cpus": 1}"#)
        .json();
    wait_until("the drain", || {
        fleet.gateway.hostlist("state=drained") == "n01"
    });
    assert_has(fleet.gateway.node("n01")["reason"].to_string(), "of 60000");
    assert_eq!(fleet.gateway.node("n02")["cpus"], 1);
}
