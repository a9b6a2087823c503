use reqwest::Method;

use crate::{
    CLUSTER,
    api::events,
    support::{Setup, assert_has, gateway::Reply, wait_until},
};

#[test]
#[ignore = "needs PostgreSQL"]
fn revisions_etags_events_and_tokens_mean_the_same_on_every_replica() {
    let setup = Setup::on_postgres();
    let (one, other) = (setup.start_with(CLUSTER), setup.start());
    let mut heard = events(&other, Some(1));
    one.drain("tux1", "fan").json();
    // This comes before the other replica can have heard of the first, or just after: it is ordered all the same.
    assert_eq!(
        other
            .send(Method::PATCH, "/v1/nodes/tux1", r#"{"cpus": 2}"#)
            .json()["revision"],
        3
    );
    assert_eq!(
        [heard.next(), heard.next()].map(|event| event.unwrap().1),
        [2, 3]
    );
    assert_eq!(events(&one, Some(2)).next(), events(&other, Some(2)).next());
    let [a, b] = [&one, &other].map(|replica| replica.get("/v1/nodes"));
    assert_eq!((a.header("etag"), &a.text), (b.header("etag"), &b.text));
    assert_eq!(
        [&one.node("tux1")["state"], &one.node("tux1")["reason"]],
        ["drained", "fan"]
    );

    let token = one.cli(&["token", "create", "grafana"]);
    let status = || {
        Reply::to(
            other
                .request(Method::GET, "/v1/history")
                .bearer_auth(token.trim()),
        )
        .status
    };
    wait_until("the new token", || status() == 200);
    one.cli(&["token", "revoke", "grafana"]);
    wait_until("its revocation", || status() == 401);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn with_the_database_away_reads_go_on_and_writes_wait() {
    let gateway = Setup::on_postgres().start_with(CLUSTER);
    let postgres = gateway.setup.postgres.clone().unwrap();
    postgres.crash();
    gateway.drain("tux1", "fan").assert_refused(503, "database");
    wait_until("the outage to show", || {
        gateway.get("/readyz").status == 503
    });
    gateway.get("/readyz").assert_refused(503, "database");
    let nodes = gateway.get("/v1/nodes");
    assert_eq!(nodes.json()["total"], 14);
    assert_has(nodes.header("wikigate-stale"), "database");
    assert_has(gateway.ask("CMD=GETNODES ARG=0:ALL"), "SC=0 ARG=14#");
    assert_eq!(gateway.get("/healthz").status, 200);

    postgres.resume();
    wait_until("the recovery", || gateway.get("/readyz").status == 200);
    assert_eq!(gateway.drain("tux1", "fan").json()["revision"], 2);
    assert_eq!(gateway.get("/v1/nodes").header("wikigate-stale"), "");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replica_that_slept_through_checkpoints_catches_up() {
    let setup = Setup::on_postgres();
    let (one, other) = (setup.start_with(CLUSTER), setup.start());
    other.process.signal(rustix::process::Signal::STOP);
    for cpus in 1..=12 {
        one.import(format!("NodeName=big[1-60000] CPUs={cpus}"))
            .json();
    }
    assert_ne!(
        setup
            .postgres
            .as_ref()
            .unwrap()
            .sql("SELECT min(revision) FROM changes"),
        "1"
    );
    other.process.signal(rustix::process::Signal::CONT);
    wait_until("it to catch up", || {
        other.get("/v1/groups").text == one.get("/v1/groups").text
    });
}
