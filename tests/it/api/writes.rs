//! PUT, PATCH, DELETE and imports.

use reqwest::Method;
use serde_json::json;

use crate::{CLUSTER, support::Setup};

on_both_databases!(
    a_write_changes_all_its_nodes_or_none,
    put_replaces_patch_merges_and_delete_removes,
    an_import_is_one_transaction_and_keeps_an_operators_state,
);

fn a_write_changes_all_its_nodes_or_none(setup: Setup) {
    let gateway = setup.start_with(CLUSTER);
    gateway
        .drain("tux[11-14]", "x")
        .assert_refused(404, "no such node: tux[13-14]");

    let mistakes = [
        (Method::DELETE, "tux[12-13]", "", 404, "tux13"),
        (Method::PUT, "tux12", "", 400, "must be a JSON object"),
        (
            Method::PATCH,
            "tux1",
            r#"{"cpu": 1}"#,
            400,
            "unknown field `cpu`",
        ),
        (Method::PATCH, "tux1", r#"{"cpus": -1}"#, 400, "cpus"),
    ];
    for (method, nodes, body, status, cause) in mistakes {
        gateway
            .send(method, &format!("/v1/nodes/{nodes}"), body)
            .assert_refused(status, cause);
    }

    assert_eq!(gateway.get("/v1/status").json()["revision"], 1);
}

fn put_replaces_patch_merges_and_delete_removes(setup: Setup) {
    let gateway = setup.start_with(CLUSTER);
    let writes = [
        (Method::PUT, "tux[12-13]", r#"{"state": "idle", "cpus": 2}"#),
        (
            Method::PATCH,
            "tux[11-12]",
            r#"{"arch": "arm64", "disk_mb": null}"#,
        ),
        (Method::DELETE, "tux[1-10],gpu[01-02]", ""),
    ];
    for (method, nodes, body) in writes {
        gateway
            .send(method, &format!("/v1/nodes/{nodes}"), body)
            .json();
    }

    let left = gateway
        .get("/v1/nodes?fields=cpus,arch,memory_mb,disk_mb")
        .json();
    assert_eq!(
        left["nodes"],
        json!([
            {"name": "tux11", "cpus": 8, "arch": "arm64", "memory_mb": 16000, "disk_mb": null},
            {"name": "tux12", "cpus": 2, "arch": "arm64", "memory_mb": null, "disk_mb": null},
            {"name": "tux13", "cpus": 2, "arch": null, "memory_mb": null, "disk_mb": null},
        ])
    );

    let as_read = gateway.get("/v1/nodes/tux11").text;
    let written_back = gateway.send(Method::PUT, "/v1/nodes/tux11", as_read).json();
    assert_eq!(written_back["changed"], 0);
}

fn an_import_is_one_transaction_and_keeps_an_operators_state(setup: Setup) {
    const SMALLER: &str = "NodeName=tux[1-2] CPUs=4 State=IDLE";
    let gateway = setup.start_with(CLUSTER);
    gateway.drain("tux1", "fan").json();

    gateway
        .import("NodeName=new1\nNodeName=new2 CPUs=many")
        .assert_refused(400, "line 2: CPUs");
    gateway
        .import("Include /etc/passwd")
        .assert_refused(400, "the server opens no files");

    let trial = gateway
        .send(Method::POST, "/v1/import?dry_run=true&prune=true", SMALLER)
        .json();
    assert_eq!(
        [&trial["changed"], &trial["removed"], &trial["revision"]],
        [2, 12, 2]
    );
    assert_eq!(gateway.hostlist(""), "gpu[01-02],tux[1-12]");

    gateway
        .send(Method::POST, "/v1/import?prune=true", SMALLER)
        .json();
    assert_eq!(
        gateway.get("/v1/nodes?fields=cpus,state").json()["nodes"],
        json!([
            {"name": "tux1", "cpus": 4, "state": "drained"},
            {"name": "tux2", "cpus": 4, "state": "idle"},
        ])
    );

    // A file that changes nothing makes no revision.
    assert_eq!(gateway.import(SMALLER).json()["revision"], 3);
}
