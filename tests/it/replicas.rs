//! Several gateways on one PostgreSQL database.

use reqwest::Method;
use rustix::process::Signal;

use crate::{
    CLUSTER,
    api::events,
    support::{Gateway, Setup, assert_has, run_failing, slurm::Slurm, wait_until},
};

#[test]
#[ignore = "needs PostgreSQL"]
fn revisions_etags_and_events_mean_the_same_on_every_replica() {
    let setup = Setup::on_postgres();
    let one = setup.start_with(CLUSTER);
    let other = setup.start();
    let heard = events(&other, Some(1));

    // The other replica may not have heard of the first write yet. They are ordered all the same.
    one.drain("tux1", "fan").json();
    let second = other.send(Method::PATCH, "/v1/nodes/tux1", r#"{"cpus": 2}"#);
    assert_eq!(second.json()["revision"], 3);

    let ids: Vec<_> = heard.take(2).map(|(_, id, _)| id).collect();
    assert_eq!(ids, [2, 3]);
    assert_eq!(events(&one, Some(2)).next(), events(&other, Some(2)).next());

    let listings = [&one, &other].map(|replica| replica.get("/v1/nodes"));
    assert_eq!(listings[0].header("etag"), listings[1].header("etag"));
    assert_eq!(listings[0].text, listings[1].text);
    assert_eq!(one.node("tux1")["reason"], "fan");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_token_comes_and_goes_on_every_replica() {
    let setup = Setup::on_postgres();
    let one = setup.start();
    let other = setup.start();

    let token = one.create_token("grafana", "read");
    wait_until("the new token", || {
        other.get_as(&token, "/v1/history").status == 200
    });

    one.cli(&["token", "revoke", "grafana"]);
    wait_until("its revocation", || {
        other.get_as(&token, "/v1/history").status == 401
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn with_the_database_away_reads_go_on_and_writes_are_refused() {
    let gateway = Setup::on_postgres().start_with(CLUSTER);
    let postgres = gateway.setup.postgres.clone().unwrap();

    postgres.crash();
    gateway.drain("tux1", "fan").assert_refused(503, "database");
    wait_until("the outage to show", || {
        gateway.get("/readyz").status == 503
    });
    gateway.get("/readyz").assert_refused(503, "database");
    assert_eq!(gateway.get("/healthz").status, 200);

    let nodes = gateway.get("/v1/nodes");
    assert_eq!(nodes.json()["total"], 14);
    assert_has(nodes.header("wikigate-stale"), "database");
    assert_has(gateway.ask("CMD=GETNODES ARG=0:ALL"), "SC=0 ARG=14#");

    postgres.resume();
    wait_until("the recovery", || gateway.get("/readyz").status == 200);
    assert_eq!(gateway.drain("tux1", "fan").json()["revision"], 2);
    assert_eq!(gateway.get("/v1/nodes").header("wikigate-stale"), "");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replica_that_slept_through_checkpoints_catches_up() {
    let setup = Setup::on_postgres();
    let one = setup.start_with(CLUSTER);
    let sleeper = setup.start();

    sleeper.process.signal(Signal::STOP);
    for cpus in 1..=12 {
        one.import(format!("NodeName=big[1-60000] CPUs={cpus}"))
            .json();
    }
    assert!(setup.count("SELECT min(revision) FROM changes") > 1);

    sleeper.process.signal(Signal::CONT);
    wait_until("it to catch up", || {
        sleeper.get("/v1/groups").text == one.get("/v1/groups").text
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replica_whose_database_lost_a_write_stops_even_if_it_slept_through_that() {
    let setup = Setup::on_postgres();
    let mut sleeper = setup.start_with(CLUSTER);

    // The lost revision's number is not used again, is the latest one again, or is passed.
    for later_writes in 0..=2 {
        let lost = sleeper.drain("tux1", "lost in a failover").json()["revision"].clone();
        sleeper.process.signal(Signal::STOP);
        setup.execute(&format!(
            "UPDATE head SET revision = {lost} - 1, \
             stamp = (SELECT previous_stamp FROM changes WHERE revision = {lost}); \
             DELETE FROM changes WHERE revision = {lost}"
        ));

        let other = setup.start();
        for round in 0..later_writes {
            other
                .drain("tux2", &format!("fault {later_writes}.{round}"))
                .json();
        }

        sleeper.process.signal(Signal::CONT);
        assert_stops(&mut sleeper, "went back in time");
        sleeper.restart();
        assert_eq!(sleeper.node("tux1")["state"], "idle");
        assert_eq!(sleeper.node("tux2"), other.node("tux2"));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replica_stops_once_a_newer_release_has_upgraded_the_database() {
    let setup = Setup::on_postgres();
    let mut older = setup.start_with(CLUSTER);

    setup.execute("UPDATE _sqlx_migrations SET version = 9999 WHERE version = 4");
    assert_stops(
        &mut older,
        "a newer release of wikigate has upgraded the database",
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_statements_by_which_release_0_2_writes_or_keeps_a_lease_fail_after_the_upgrade() {
    let setup = Setup::on_postgres();
    let postgres = setup.postgres.as_ref().unwrap();
    let statements = [
        "UPDATE head SET revision = revision \
         RETURNING instance, revision, checkpoint_revision, access_revision, history_id",
        "SELECT holder, replica, beat, age FROM leases WHERE duty = 'slurm'",
    ];

    setup.create_tables_of_0_2();
    for statement in statements {
        postgres.sql(statement);
    }

    drop(setup.start());
    for statement in statements {
        assert_has(run_failing(&mut postgres.psql(statement)), "does not exist");
    }
}

#[track_caller]
fn assert_stops(replica: &mut Gateway, cause: &str) {
    wait_until("the replica to stop", || replica.process.has_ended());
    assert_eq!(replica.process.0.wait().unwrap().code(), Some(1));
    assert_has(replica.setup.log(), cause);
}

#[test]
#[ignore = "needs PostgreSQL and Slurm"]
fn a_replica_without_slurm_never_answers_in_slurms_place() {
    let slurm = Slurm::start();
    let setup = Setup::on_postgres().with_key();
    let mut follower = slurm
        .behind(setup.clone())
        .set("replica", "follower")
        .start();
    let plain = setup.start();
    let active = || plain.get("/v1/status").json()["slurm_replica"].clone();
    wait_until("Slurm's nodes", || {
        active() == "follower" && !plain.hostlist("state=idle").is_empty()
    });

    let nodes = plain.hostlist("state=idle");
    plain.drain(&nodes, "fan").assert_refused(503, "follower");
    plain.get("/v1/jobs").assert_refused(503, "follower");

    follower.process.signal(Signal::TERM);
    wait_until("the follower to stop", || follower.process.has_ended());
    wait_until("its lease to end", || active().is_null());

    plain.drain(&nodes, "fan").assert_refused(503, "Slurm");
    plain.get("/v1/jobs").assert_refused(503, "Slurm");
    assert_has(plain.ask("CMD=GETJOBS ARG=0:ALL"), "SC=-730");
    assert_eq!(plain.hostlist("state=drained"), "");

    // Nodes that are not Slurm's can still be changed.
    plain.import("NodeName=spare State=IDLE").json();
    assert_eq!(plain.drain("spare", "fan").json()["changed"], 1);
}
