//! The HTTP API, on each database.

use std::io::{BufRead, BufReader};

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    CLUSTER,
    support::{Gateway, Setup, assert_has, gateway::Reply},
};

on_both_databases!(
    listings_are_filtered_paged_and_in_natural_order,
    a_drain_shows_in_every_view,
    a_write_changes_all_its_nodes_or_none,
    an_import_is_one_transaction_and_keeps_an_operators_state,
    totals_count_a_node_once_and_tell_usable_from_total,
    an_etag_holds_until_something_changes,
    gauges_make_no_revision_and_split_no_group,
    the_history_says_who_changed_what_and_why,
    events_resume_after_the_last_one_seen,
    a_mistake_is_refused_with_its_cause,
);

fn listings_are_filtered_paged_and_in_natural_order(setup: Setup) {
    let gateway = setup.start_with(CLUSTER);
    let page = gateway
        .get("/v1/nodes?partition=batch&offset=8&limit=2&fields=cpus")
        .json();
    assert_eq!(
        page,
        json!({"revision": 1, "total": 12, "nodes": [{"name": "tux9", "cpus": 8}, {"name": "tux10", "cpus": 8}]})
    );
    assert_eq!(gateway.hostlist("feature=ib,nvlink"), "gpu[01-02]");
    assert_eq!(
        gateway.hostlist("partition=debug,gpu&nodes=tux[2-90],gpu01"),
        "gpu01,tux2"
    );
    assert_eq!(gateway.hostlist("state=down"), "");
    let node = gateway.node("gpu01");
    assert_eq!(
        node["gres"],
        json!([{"name": "gpu", "type": "a100", "count": 4}])
    );
    assert_eq!(
        [&node["load"], &node["arch"], &node["cpus_allocated"]],
        [&Value::Null; 3]
    );
    let zipped = gateway
        .request(Method::GET, "/v1/nodes")
        .header("accept-encoding", "gzip")
        .send()
        .unwrap();
    assert_eq!(zipped.headers()["content-encoding"], "gzip");
}

fn a_drain_shows_in_every_view(setup: Setup) {
    let gateway = setup.start_with(CLUSTER);
    assert_eq!(gateway.drain("tux[4-5,9]", "bad DIMM").json()["changed"], 3);
    assert_eq!(gateway.hostlist("state=drained"), "tux[4-5,9]");
    assert_has(
        gateway.ask("CMD=GETNODES ARG=0:ALL"),
        "#tux9:STATE=Drained;CAT=\"bad DIMM\";",
    );
    assert_has(
        gateway.get("/v1/wiki/nodes").text,
        "#tux[4-5,9]:STATE=Drained;CAT=\"bad DIMM\";",
    );
    assert_has(
        gateway.get("/v1/wiki/nodes?fold=adjacent").text,
        "#tux[4-5]:STATE=Drained;",
    );
    assert_has(gateway.get("/v1/wiki/nodes?fold=none").text, "SC=0 ARG=14#");
    assert_has(
        gateway.get("/v1/wiki/nodes?format=native").text,
        "\ntux4 STATE=Drained;",
    );
    assert_has(
        gateway.get("/metrics").text,
        "wikigate_nodes{state=\"drained\"} 3",
    );
    gateway
        .send(
            Method::POST,
            "/v1/nodes/tux4/down",
            r#"{"reason": "smoke"}"#,
        )
        .json();
    assert_eq!(gateway.node("tux4")["state"], "down");
    gateway
        .send(Method::POST, "/v1/nodes/tux[1-12]/resume", "")
        .json();
    assert_eq!(gateway.hostlist("state=idle"), "gpu[01-02],tux[1-12]");
    assert_eq!(gateway.node("tux4")["reason"], Value::Null);
}

fn a_write_changes_all_its_nodes_or_none(setup: Setup) {
    let gateway = setup.start_with(CLUSTER);
    gateway
        .drain("tux[11-14]", "x")
        .assert_refused(404, "no such node: tux[13-14]");
    gateway
        .send(Method::DELETE, "/v1/nodes/tux[12-13]", "")
        .assert_refused(404, "tux13");
    assert_eq!(gateway.get("/v1/status").json()["revision"], 1);
    gateway
        .send(Method::PUT, "/v1/nodes/tux12", "")
        .assert_refused(400, "must be a JSON object");
    gateway
        .send(
            Method::PUT,
            "/v1/nodes/tux[12-13]",
            r#"{"state": "idle", "cpus": 2}"#,
        )
        .json();
    gateway
        .send(
            Method::PATCH,
            "/v1/nodes/tux[11-12]",
            r#"{"arch": "arm64", "disk_mb": null}"#,
        )
        .json();
    gateway
        .send(Method::DELETE, "/v1/nodes/tux[1-10],gpu[01-02]", "")
        .json();
    assert_eq!(
        gateway
            .get("/v1/nodes?fields=cpus,arch,memory_mb,disk_mb")
            .json()["nodes"],
        json!([
            {"name": "tux11", "cpus": 8, "arch": "arm64", "memory_mb": 16000, "disk_mb": null},
            {"name": "tux12", "cpus": 2, "arch": "arm64", "memory_mb": null, "disk_mb": null},
            {"name": "tux13", "cpus": 2, "arch": null, "memory_mb": null, "disk_mb": null},
        ])
    );
    let read = gateway.get("/v1/nodes/tux11").text;
    assert_eq!(
        gateway.send(Method::PUT, "/v1/nodes/tux11", read).json()["changed"],
        0
    );
}

fn an_import_is_one_transaction_and_keeps_an_operators_state(setup: Setup) {
    let gateway = setup.start_with(CLUSTER);
    gateway.drain("tux1", "fan").json();
    gateway
        .import("NodeName=new1\nNodeName=new2 CPUs=many")
        .assert_refused(400, "line 2: CPUs");
    gateway
        .import("Include /etc/passwd")
        .assert_refused(400, "the server opens no files");
    let smaller = "NodeName=tux[1-2] CPUs=4 State=IDLE";
    let trial = gateway
        .send(Method::POST, "/v1/import?dry_run=true&prune=true", smaller)
        .json();
    assert_eq!(
        [&trial["changed"], &trial["removed"], &trial["revision"]],
        [2, 12, 2]
    );
    assert_eq!(gateway.hostlist(""), "gpu[01-02],tux[1-12]");
    gateway
        .send(Method::POST, "/v1/import?prune=true", smaller)
        .json();
    assert_eq!(
        gateway.get("/v1/nodes?fields=cpus,state").json()["nodes"],
        json!([{"name": "tux1", "cpus": 4, "state": "drained"}, {"name": "tux2", "cpus": 4, "state": "idle"}])
    );
    assert_eq!(gateway.import(smaller).json()["revision"], 3);
}

fn totals_count_a_node_once_and_tell_usable_from_total(setup: Setup) {
    let gateway = setup.start_with(CLUSTER);
    gateway.drain("tux1,gpu02", "fan").json();
    gateway
        .send(
            Method::PATCH,
            "/v1/nodes/tux2",
            r#"{"state": "running", "cpus_allocated": 3}"#,
        )
        .json();
    let totals = gateway.get("/v1/partitions").json();
    assert_eq!(totals["cluster"]["nodes"], 14);
    assert_eq!(
        totals["cluster"]["cpus"],
        json!({"total": 160, "usable": 120, "allocated": 3, "free": 117})
    );
    assert_eq!(
        totals["cluster"]["gpus"],
        json!([{"type": "a100", "total": 8, "usable": 4, "allocated": 0, "free": 4}])
    );
    assert_eq!(totals["partitions"][1]["name"], "debug");
    assert_eq!(
        totals["partitions"][1]["cpus"],
        json!({"total": 16, "usable": 8, "allocated": 3, "free": 5})
    );
}

fn an_etag_holds_until_something_changes(setup: Setup) {
    let gateway = setup.start_with(CLUSTER);
    for path in [
        "/v1/nodes",
        "/v1/groups",
        "/v1/partitions",
        "/v1/wiki/nodes",
    ] {
        let first = gateway.get(path);
        let again = || {
            Reply::to(
                gateway
                    .request(Method::GET, path)
                    .header("if-none-match", first.header("etag")),
            )
            .status
        };
        assert_eq!(again(), 304);
        gateway.drain("tux1", path).json();
        assert_eq!(again(), 200);
    }
}

fn gauges_make_no_revision_and_split_no_group(setup: Setup) {
    let gateway = setup.start_with(CLUSTER);
    let (nodes, groups) = (gateway.get("/v1/nodes"), gateway.get("/v1/groups").text);
    assert_eq!(
        gateway
            .send(Method::PATCH, "/v1/nodes/tux7", r#"{"load": 3.25}"#)
            .json()["revision"],
        1
    );
    assert_eq!(gateway.node("tux7")["load"], 3.25);
    assert_ne!(
        gateway.get("/v1/nodes").header("etag"),
        nodes.header("etag")
    );
    assert_eq!(gateway.get("/v1/groups").text, groups);
    assert_eq!(gateway.history("").len(), 1);
}

fn the_history_says_who_changed_what_and_why(setup: Setup) {
    let gateway = setup.start_with(CLUSTER);
    gateway
        .drain("tux[3-6]", "'); DROP TABLE history; --\0")
        .json();
    gateway.drain("gpu01", "hot").json();
    let [drain, import] = &gateway.history("nodes=tux4")[..] else {
        panic!("expected two entries")
    };
    assert_eq!(
        [&drain["actor"], &drain["reason"], &import["action"]],
        ["admin", "'); DROP TABLE history; --\0", "import"]
    );
    assert_eq!(drain["changes"][0]["nodes"], "tux[3-6]");
    assert_eq!(
        drain["changes"][0]["fields"]["state"],
        json!({"from": "idle", "to": "drained"})
    );
    let page = gateway.get("/v1/history?action=drain&limit=1").json();
    assert_eq!(page["entries"][0]["nodes"], "gpu01");
    assert_eq!(
        gateway.history(&format!("action=drain&before={}", page["next"]))[0]["nodes"],
        "tux[3-6]"
    );
    assert!(
        gateway.history("actor=nobody").is_empty()
            && gateway.history("until=2020-01-01T00:00:00Z").is_empty()
    );
}

/// The kind, id and data of each event.
pub fn events(
    gateway: &Gateway,
    last_seen: Option<u64>,
) -> impl Iterator<Item = (String, u64, Value)> + use<> {
    let request = gateway.request(Method::GET, "/v1/events");
    let request = last_seen
        .into_iter()
        .fold(request, |request, id| request.header("last-event-id", id));
    let mut lines = BufReader::new(request.send().unwrap())
        .lines()
        .map(Result::unwrap);
    std::iter::from_fn(move || {
        let mut next = |name| lines.find_map(|line| line.strip_prefix(name).map(str::to_owned));
        Some((
            next("event: ")?,
            next("id: ")?.parse().unwrap(),
            serde_json::from_str(&next("data: ")?).unwrap(),
        ))
    })
}

fn events_resume_after_the_last_one_seen(setup: Setup) {
    let mut gateway = setup.start_with(CLUSTER);
    let mut live = events(&gateway, None);
    assert_eq!(
        live.next().unwrap(),
        ("sync".into(), 1, json!({"revision": 1}))
    );
    gateway.drain("tux[3-4]", "fan").json();
    let (kind, id, data) = live.next().unwrap();
    assert_eq!(
        (&*kind, id, &data["groups"][0]["nodes"]),
        ("change", 2, &json!("tux[3-4]"))
    );
    gateway.send(Method::DELETE, "/v1/nodes/tux9", "").json();
    gateway.restart();
    let (kind, id, data) = events(&gateway, Some(2)).next().unwrap();
    assert_eq!(
        (&*kind, id, &data["removed"]),
        ("change", 3, &json!("tux9"))
    );
    assert_eq!(events(&gateway, Some(99)).next().unwrap().0, "sync");
}

fn a_mistake_is_refused_with_its_cause(setup: Setup) {
    let gateway = setup.start_with(CLUSTER);
    for (path, status, cause) in [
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
    ] {
        gateway.get(path).assert_refused(status, cause);
    }
    gateway
        .drain("tux1", " ")
        .assert_refused(400, "needs a reason");
    gateway
        .drain("tux1", &"x".repeat(1025))
        .assert_refused(400, "the limit is 1024");
    gateway
        .send(Method::PATCH, "/v1/nodes/tux1", r#"{"cpu": 1}"#)
        .assert_refused(400, "unknown field `cpu`");
    gateway
        .send(Method::PATCH, "/v1/nodes/tux1", r#"{"cpus": -1}"#)
        .assert_refused(400, "cpus");
    assert_eq!(gateway.get("/v1/status").json()["revision"], 1);
}
