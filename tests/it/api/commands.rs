//! Drain, down and resume.

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    CLUSTER,
    support::{Gateway, Setup, assert_has},
};

on_both_databases!(
    a_drain_shows_in_every_view,
    the_history_says_who_changed_what_and_why
);

fn command(gateway: &Gateway, verb: &str, body: Value) -> Value {
    gateway
        .send(Method::POST, &format!("/v1/{verb}"), body.to_string())
        .json()
}

fn a_drain_shows_in_every_view(setup: Setup) {
    let gateway = setup.start_with(CLUSTER);
    assert_eq!(gateway.drain("tux[4-5,9]", "bad DIMM").json()["changed"], 3);

    assert_eq!(gateway.hostlist("state=drained"), "tux[4-5,9]");
    assert_has(
        gateway.ask("CMD=GETNODES ARG=0:ALL"),
        "#tux9:STATE=Drained;CAT=\"bad DIMM\";",
    );

    let views = [
        (
            "/v1/wiki/nodes",
            "#tux[4-5,9]:STATE=Drained;CAT=\"bad DIMM\";",
        ),
        ("/v1/wiki/nodes?fold=adjacent", "#tux[4-5]:STATE=Drained;"),
        ("/v1/wiki/nodes?fold=none", "SC=0 ARG=14#"),
        ("/v1/wiki/nodes?format=native", "\ntux4 STATE=Drained;"),
        ("/metrics", "wikigate_nodes{state=\"drained\"} 3"),
    ];
    for (path, part) in views {
        assert_has(gateway.get(path).text, part);
    }
}

fn the_history_says_who_changed_what_and_why(setup: Setup) {
    const REASON: &str = "'); DROP TABLE history; --\0";
    let gateway = setup.start_with(CLUSTER);
    gateway.drain("tux[3-6]", REASON).json();
    gateway.drain("gpu01", "hot").json();

    let [drain, import] = &gateway.history("nodes=tux4")[..] else {
        panic!("expected two entries")
    };
    assert_eq!(import["action"], "import");
    assert_eq!([&drain["actor"], &drain["reason"]], ["admin", REASON]);
    assert_eq!(drain["changes"][0]["nodes"], "tux[3-6]");
    assert_eq!(
        drain["changes"][0]["fields"]["state"],
        json!({"from": "idle", "to": "drained"})
    );

    let first_page = gateway.get("/v1/history?action=drain&limit=1").json();
    let second_page = gateway.history(&format!("action=drain&before={}", first_page["next"]));
    assert_eq!(first_page["entries"][0]["nodes"], "gpu01");
    assert_eq!(second_page[0]["nodes"], "tux[3-6]");

    assert!(gateway.history("actor=nobody").is_empty());
    assert!(gateway.history("until=2020-01-01T00:00:00Z").is_empty());
}

#[test]
fn a_resume_undoes_a_drain_and_a_down() {
    let gateway = Setup::new().start_with(CLUSTER);
    gateway.drain("tux[4-5]", "fan").json();
    gateway
        .send(
            Method::POST,
            "/v1/nodes/tux4/down",
            r#"{"reason": "smoke"}"#,
        )
        .json();
    assert_eq!(gateway.node("tux4")["state"], "down");
    assert_eq!(gateway.node("tux4")["reason"], "smoke");

    gateway
        .send(Method::POST, "/v1/nodes/tux[1-12]/resume", "")
        .json();
    assert_eq!(gateway.hostlist("state=idle"), "gpu[01-02],tux[1-12]");
    assert_eq!(gateway.node("tux4")["reason"], Value::Null);
}

#[test]
fn maintenance_on_a_rack_leaves_a_broken_node_out_with_its_own_reason() {
    let gateway = Setup::new().start_with(CLUSTER);
    gateway.drain("tux7", "bad DIMM").json();
    let broken = json!([{"nodes": "tux7", "count": 1, "reason": "bad DIMM"}]);

    let drained = gateway.drain("tux[1-12]", "new BIOS").json();
    assert_eq!(drained["changed"], 11);
    assert_eq!(drained["kept"], broken);

    let resumed = command(
        &gateway,
        "resume",
        json!({"nodes": "tux[1-12]", "only_reason": "new BIOS"}),
    );
    assert_eq!(resumed["kept"], broken);
    assert_eq!(gateway.hostlist("state=drained"), "tux7");
    assert_eq!(gateway.node("tux7")["reason"], "bad DIMM");
}

#[test]
fn a_future_node_is_resumed_only_when_it_alone_is_named() {
    let gateway = Setup::new().start_with(&format!("{CLUSTER}NodeName=tux13 State=FUTURE"));

    command(&gateway, "resume", json!({"nodes": "tux[1-13]"}));
    assert_eq!(gateway.node("tux13")["state"], "future");

    command(&gateway, "resume", json!({"nodes": "tux13"}));
    assert_eq!(gateway.node("tux13")["state"], "idle");
}

#[test]
fn a_drain_needs_a_reason_of_a_sane_length() {
    let gateway = Setup::new().start_with(CLUSTER);

    gateway
        .drain("tux1", " ")
        .assert_refused(400, "needs a reason");
    gateway
        .drain("tux1", &"x".repeat(1025))
        .assert_refused(400, "the limit is 1024");
    assert_eq!(gateway.node("tux1")["state"], "idle");
}

#[test]
fn conditions_spare_the_nodes_that_a_colleague_has_acted_on() {
    let gateway = Setup::new().start_with(
        "name,state,reason,reason_by,reason_at
same,drained,fan,night,2026-01-01T00:00:00Z
later,drained,fan,night,2026-01-02T00:00:00Z
other,drained,fan,day,2026-01-01T00:00:00Z
smoke,drained,smoke,night,2026-01-01T00:00:00Z
down,down,fan,night,2026-01-01T00:00:00Z
",
    );
    let with_conditions = |arguments: &[&str]| {
        let conditions = [
            "--only-reason=fan",
            "--only-by=night",
            "--only-until=2026-01-01T00:00:00Z",
            "--only-state=draining,drained",
        ];
        gateway.cli(&[arguments, &conditions].concat())
    };

    let printed = with_conditions(&["resume", "@*"]);
    assert_has(printed, "= smoke  keeps its reason");
    assert_eq!(gateway.hostlist("state=idle"), "same");
    assert_has(with_conditions(&["down", "@*", "-r", "x"]), "0 changed");

    let body = json!({"nodes": "@*", "reason": "new BIOS", "only_reason": ""});
    assert_eq!(command(&gateway, "drain", body)["changed"], 1);
    assert_eq!(gateway.node("same")["reason"], "new BIOS");

    let groups = gateway.get("/v1/groups?nodes=same,other&fields=reason_by");
    assert_eq!(
        groups.json()["groups"],
        json!([
            {"nodes": "other", "count": 1, "reason_by": "day"},
            {"nodes": "same", "count": 1, "reason_by": "admin"},
        ])
    );

    gateway
        .send(
            Method::POST,
            "/v1/nodes/same/resume",
            r#"{"only_state": []}"#,
        )
        .assert_refused(400, "only_state is empty");
}
