//! Reads of many nodes.

use std::{collections::BTreeSet, fs, io::Read, process::Command};

use flate2::read::GzDecoder;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    CLUSTER,
    support::{
        Setup, assert_has,
        gateway::{Reply, TOKEN},
        run,
    },
};

const LISTINGS: [&str; 4] = [
    "/v1/nodes",
    "/v1/groups",
    "/v1/partitions",
    "/v1/wiki/nodes",
];

#[test]
fn nodes_are_filtered_paged_and_in_natural_order() {
    let gateway = Setup::new().start_with(CLUSTER);

    let page = gateway
        .get("/v1/nodes?partition=batch&offset=8&limit=2&fields=cpus")
        .json();
    assert_eq!(page["total"], 12);
    assert_eq!(
        page["nodes"],
        json!([{"name": "tux9", "cpus": 8}, {"name": "tux10", "cpus": 8}])
    );

    assert_eq!(gateway.hostlist("feature=ib,nvlink"), "gpu[01-02]");
    assert_eq!(
        gateway.hostlist("partition=debug,gpu&nodes=tux[2-90],gpu01"),
        "gpu01,tux2"
    );
    assert_eq!(gateway.hostlist("state=down"), "");
}

#[test]
fn what_is_not_known_about_a_node_is_null() {
    let node = Setup::new().start_with(CLUSTER).node("gpu01");

    assert_eq!(
        node["gres"],
        json!([{"name": "gpu", "type": "a100", "count": 4}])
    );
    for field in ["load", "arch", "cpus_allocated"] {
        assert_eq!(node.get(field), Some(&Value::Null), "{field}");
    }
}

#[test]
fn totals_count_a_node_once_and_tell_usable_from_total() {
    let gateway = Setup::new().start_with(CLUSTER);
    gateway.drain("tux1,gpu02", "fan").json();
    gateway
        .send(
            Method::PATCH,
            "/v1/nodes/tux2",
            r#"{"state": "running", "cpus_allocated": 3}"#,
        )
        .json();

    let totals = gateway.get("/v1/partitions").json();
    let cluster = &totals["cluster"];
    assert_eq!(cluster["nodes"], 14);
    assert_eq!(
        cluster["cpus"],
        json!({"total": 160, "usable": 120, "allocated": 3, "free": 117})
    );
    assert_eq!(
        cluster["gpus"],
        json!([{"type": "a100", "total": 8, "usable": 4, "allocated": 0, "free": 4}])
    );

    let debug = &totals["partitions"][1];
    assert_eq!(debug["name"], "debug");
    assert_eq!(
        debug["cpus"],
        json!({"total": 16, "usable": 8, "allocated": 3, "free": 5})
    );
}

#[test]
fn an_etag_holds_until_something_changes() {
    let gateway = Setup::new().start_with(CLUSTER);

    for path in LISTINGS {
        let first = gateway.get(path);
        let ask_again = || {
            let request = gateway.request(Method::GET, path);
            Reply::to(request.header("if-none-match", first.header("etag")))
        };

        assert_eq!(ask_again().status, 304);
        gateway.drain("tux1", path).json();
        assert_eq!(ask_again().status, 200);
    }
}

#[test]
fn a_state_folder_that_was_copied_back_gives_no_etag_to_other_nodes() {
    let setup = Setup::new();
    let saved = setup.start_with(CLUSTER).get("/v1/backup").text;
    let copy = |from, to| {
        run(Command::new("cp")
            .arg("-aT")
            .args([setup.path(from), setup.path(to)]));
    };
    copy("state", "copy");

    // Each time, the same revision is made in another way.
    let listings = ["tux1", "tux2", "restore"].map(|change| {
        fs::remove_dir_all(setup.path("state")).unwrap();
        copy("copy", "state");

        let gateway = setup.start();
        match change {
            "restore" => gateway.send(Method::POST, "/v1/restore?replace", saved.clone()),
            node => gateway.drain(node, "fan"),
        }
        .json();
        gateway.get("/v1/nodes")
    });

    let tags: BTreeSet<_> = listings.iter().map(|reply| reply.header("etag")).collect();
    assert_eq!(tags.len(), listings.len());
    assert!(listings.iter().all(|reply| reply.json()["revision"] == 2));
}

#[test]
fn a_gzipped_reply_holds_the_plain_one_before_and_after_a_change() {
    let rows = (0..3000).map(|number| format!("n{number},{}\n", 1000 + number));
    let gateway = Setup::new().start_with(&format!("name,memory_mb\n{}", rows.collect::<String>()));
    let pages = [
        "/v1/groups?offset=700&limit=900",
        "/v1/nodes?offset=300",
        "/v1/nodes?state=busy",
    ];

    for path in LISTINGS.into_iter().chain(pages) {
        for _ in 0..2 {
            let request = gateway.request(Method::GET, path);
            let response = request.header("accept-encoding", "gzip").send().unwrap();
            assert_eq!(response.headers()["content-encoding"], "gzip");

            let mut unzipped = String::new();
            GzDecoder::new(response)
                .read_to_string(&mut unzipped)
                .unwrap();
            assert!(unzipped == gateway.get(path).text, "{path}");

            gateway.drain("n1500", path).json();
        }
    }
}

#[test]
fn other_streamed_replies_end_cleanly_when_gzipped() {
    let gateway = Setup::new().start_with(CLUSTER);

    for path in ["/v1/backup", "/v1/history", "/metrics/nodes"] {
        let request = gateway.request(Method::GET, path).bearer_auth(TOKEN);
        let response = request.header("accept-encoding", "gzip").send().unwrap();
        let zipped = response.bytes().unwrap();

        let unzipped = std::io::read_to_string(GzDecoder::new(&*zipped)).unwrap();
        assert!(unzipped == gateway.get(path).text, "{path}");
    }
}

#[test]
fn replies_that_are_kept_up_to_date_equal_those_of_a_fresh_start() {
    let mut gateway = Setup::new()
        .start_with("NodeName=n[1-2000] CPUs=4 State=IDLE\nPartitionName=all Nodes=ALL");
    let paths = [
        "/v1/groups",
        "/v1/groups?state=idle",
        "/v1/partitions",
        "/v1/wiki/nodes",
        "/v1/wiki/nodes?fold=adjacent",
    ];
    let changes = [
        (Method::PATCH, "n[1,255-258,1999]", r#"{"cpus": 8}"#),
        (Method::PATCH, "n[250-300]", r#"{"state": "down"}"#),
        (Method::DELETE, "n[100-120]", ""),
        (Method::PUT, "a1", r#"{"cpus": 8, "state": "idle"}"#),
        (
            Method::PATCH,
            "n[1,290-300]",
            r#"{"cpus": 4, "state": "idle"}"#,
        ),
    ];

    let mut kept = Vec::new();
    for (method, nodes, body) in changes {
        gateway
            .send(method, &format!("/v1/nodes/{nodes}"), body)
            .json();
        kept = paths.map(|path| gateway.get(path).text).to_vec();
    }

    gateway.restart();
    assert_eq!(kept, paths.map(|path| gateway.get(path).text));
}

#[test]
fn gauges_make_no_revision_and_split_no_group() {
    let gateway = Setup::new().start_with(CLUSTER);
    let nodes = gateway.get("/v1/nodes");
    let groups = gateway.get("/v1/groups");

    let outcome = gateway
        .send(Method::PATCH, "/v1/nodes/tux7", r#"{"load": 3.25}"#)
        .json();
    assert_eq!(outcome["revision"], 1);
    assert_eq!(gateway.node("tux7")["load"], 3.25);

    assert_ne!(
        gateway.get("/v1/nodes").header("etag"),
        nodes.header("etag")
    );
    assert_eq!(gateway.get("/v1/groups").text, groups.text);
    assert_eq!(gateway.history("").len(), 1);
}

#[test]
fn each_node_has_metrics_of_its_own_on_request() {
    let gateway = Setup::new().start_with(CLUSTER);
    gateway.drain("gpu02", "a \"bad\\\" GPU\n").json();

    let metrics = gateway.get("/metrics/nodes?partition=gpu").text;
    assert_has(
        &metrics,
        r#"wikigate_node_state{node="gpu02",state="drained",reason="a \"bad\\\" GPU"#,
    );
    assert_has(
        &metrics,
        "wikigate_node_gpus{node=\"gpu01\",status=\"total\"} 4\n",
    );
    assert!(!metrics.contains("tux"));
    assert!(!gateway.get("/metrics").text.contains("gpu01"));
}

#[test]
fn the_topology_lists_the_switches_that_have_nodes() {
    let setup = Setup::new();
    let file = setup.write(
        "topology.conf",
        "SwitchName=leaf Nodes=tux[1-12]\nSwitchName=top Switches=leaf\n",
    );
    let gateway = setup.set("topology", file).start_with(CLUSTER);

    let topology = gateway.get("/v1/topology").json();
    assert_eq!(
        topology["switches"],
        json!([{"name": "leaf", "nodes": "tux[1-12]"}])
    );
}

#[test]
fn a_mistaken_read_is_refused_with_its_cause() {
    let gateway = Setup::new().start_with(CLUSTER);
    let mistakes = [
        (
            "/v1/nodes?partitions=gpu",
            400,
            "unknown query parameter \"partitions\"",
        ),
        ("/v1/nodes?state=sleepy", 400, "the states are idle"),
        ("/v1/nodes?partition=", 400, "empty entry"),
        ("/v1/groups?fields=load", 400, "groups do not have load"),
        ("/v1/nodes?nodes=n[2-1]", 400, "reversed"),
        ("/v1/nodes/tux99", 404, "no such node"),
        ("/v2/nodes", 404, "no such route"),
    ];

    for (path, status, cause) in mistakes {
        gateway.get(path).assert_refused(status, cause);
    }
}
