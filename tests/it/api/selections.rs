//! Selections, names that the inventory lacks, and hostlists that no URL can hold.

use reqwest::Method;
use serde_json::{Value, json};

use crate::{CLUSTER, support::Setup};

#[test]
fn a_selection_is_read_from_left_to_right() {
    let gateway = Setup::new().start_with(CLUSTER);
    gateway.drain("tux[2-3]", "fan").json();

    let selections = [
        ("@batch!@state:drained", "tux[1,4-12]"),
        ("@debug,@feature:nvlink", "gpu[01-02],tux[1-2]"),
        ("@*!tux[2-12]", "gpu[01-02],tux1"),
        ("@gpu,@debug%26@state:drained", "tux2"),
        ("@debug^@state:drained", "tux[1,3]"),
    ];
    for (selection, nodes) in selections {
        assert_eq!(
            gateway.hostlist(&format!("nodes={selection}")),
            nodes,
            "{selection}"
        );
    }

    assert_eq!(gateway.drain("@gpu!gpu01", "hot").json()["changed"], 1);
    assert_eq!(gateway.node("gpu02")["reason"], "hot");
}

#[test]
fn a_write_refuses_a_selection_with_a_misspelt_name() {
    let gateway = Setup::new().start_with(CLUSTER);

    gateway
        .drain("@batch!tuxx1", "x")
        .assert_refused(404, "no such node: tuxx1");
    gateway
        .drain("@*!@gpus", "x")
        .assert_refused(404, "no such partition: gpus");
    gateway
        .drain("@batch!@job:7", "x")
        .assert_refused(404, "no such job: 7");
    gateway
        .drain("@state:down", "x")
        .assert_refused(404, "selects no node");
    gateway
        .drain("@batch!", "x")
        .assert_refused(400, "needs nodes on both sides");
    assert_eq!(gateway.hostlist("state=drained"), "");
}

#[test]
fn a_listing_says_what_its_filter_names_that_does_not_exist() {
    let gateway = Setup::new().start_with(CLUSTER);

    for route in ["nodes", "groups", "partitions"] {
        let listing = gateway
            .get(&format!(
                "/v1/{route}?nodes=tux[11-14]&partition=batch,btach&feature=eth"
            ))
            .json();
        assert_eq!(listing["unknown"], "tux[13-14]");
        assert_eq!(listing["unknown_partitions"], json!(["btach"]));
        assert_eq!(listing["unknown_features"], json!(["eth"]));

        assert_eq!(
            gateway.get(&format!("/v1/{route}?nodes=tux1")).json()["unknown"],
            Value::Null
        );
    }
}

#[test]
fn a_huge_range_names_the_gaps_between_its_few_nodes() {
    let gateway = Setup::new().start_with("NodeName=n[1024,1025,3072,5000]");

    let listing = gateway.get("/v1/nodes?nodes=n[1-60000]").json();
    assert_eq!(listing["total"], 4);
    assert_eq!(
        listing["unknown"],
        "n[1-1023,1026-3071,3073-4999,5001-60000]"
    );
}

#[test]
fn a_hostlist_of_any_length_can_be_read_and_drained() {
    let gateway = Setup::new().start_with("NodeName=n[1-60000] CPUs=1 State=IDLE");
    let names: Vec<_> = (1..=30_000).map(|half| format!("n{}", 2 * half)).collect();
    let hostlist = names.join(",");

    let of_one_node = gateway.send(Method::QUERY, "/v1/nodes/n1", "limit=1");
    assert_eq!(of_one_node.status, 405);

    let listing = gateway
        .send(
            Method::QUERY,
            "/v1/nodes",
            format!("nodes={hostlist}&limit=1"),
        )
        .json();
    assert_eq!(listing["total"], 30_000);

    let file = std::fs::File::open(gateway.setup.write("hostlist", &hostlist)).unwrap();
    crate::support::run(gateway.command(&["drain", "-", "-r", "even"]).stdin(file));
    let drained = gateway.cli(&["nodes", "-t", "drained", "-o", "hostlist"]);
    assert!(drained.len() > 64 << 10);

    // What the gateway prints, it takes back.
    let file = std::fs::File::open(gateway.setup.write("printed", &drained)).unwrap();
    let listed = crate::support::run(
        gateway
            .command(&["nodes", "-", "-o", "hostlist"])
            .stdin(file),
    );
    assert!(listed == drained);
}
