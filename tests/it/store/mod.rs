//! What was stored comes back: after a restart, from a backup, and in a later release.

mod backups;
mod history;

use std::fs;

use reqwest::Method;
use serde_json::Value;

use crate::{
    CLUSTER,
    support::{Gateway, Setup, assert_has, run_failing},
};

on_both_databases!(
    a_restart_changes_nothing_also_after_checkpoints,
    a_database_from_a_newer_release_is_refused,
    the_rows_of_release_0_1_open_whole,
);

/// The nodes, the tokens and the agents.
fn contents(gateway: &Gateway) -> [Value; 3] {
    ["nodes", "tokens", "agents"]
        .map(|name| gateway.get(&format!("/v1/{name}")).json()[name].take())
}

fn a_restart_changes_nothing_also_after_checkpoints(setup: Setup) {
    let mut gateway = setup.start_with(CLUSTER);
    for cpus in 1..=4 {
        gateway
            .import(format!("NodeName=big[1-50000] CPUs={cpus}"))
            .json();
    }
    gateway
        .send(Method::DELETE, "/v1/nodes/big[3-50000],tux2", "")
        .json();
    gateway.drain("tux[3-4]", "nul \0, quote ' and 🐧").json();

    let all_of = |gateway: &Gateway| {
        let etag = gateway.get("/v1/nodes").header("etag").to_owned();
        (contents(gateway), gateway.history(""), etag)
    };
    let before = all_of(&gateway);
    gateway.restart();
    assert_eq!(all_of(&gateway), before);
}

fn a_database_from_a_newer_release_is_refused(setup: Setup) {
    drop(setup.start());
    setup.execute("UPDATE _sqlx_migrations SET version = 9999 WHERE version = 4");
    assert_has(run_failing(&mut setup.command(&["serve"])), "newer release");
}

fn the_rows_of_release_0_1_open_whole(setup: Setup) {
    setup.create_tables_of_0_1();
    setup.execute(include_str!("../../data/0.1.sql"));
    assert_is_the_site_of_0_1(&setup.set("history_days", u16::MAX).start());
}

fn assert_is_the_site_of_0_1(gateway: &Gateway) {
    let expected: Value = serde_json::from_str(include_str!("../../data/0.1.json")).unwrap();
    assert_includes(&contents(gateway).into_iter().collect(), &expected[0]);
    assert_eq!(Value::from(gateway.history("action=drain")), expected[1]);

    let actions: Vec<_> = gateway
        .history("nodes=tux2")
        .iter()
        .map(|entry| entry["action"].clone())
        .collect();
    assert_eq!(actions, ["drain", "import"]);
}

/// A later release may give an object more members, and may change nothing else.
#[track_caller]
fn assert_includes(actual: &Value, expected: &Value) {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            for (name, value) in expected {
                assert_includes(&actual[name], value);
            }
        }
        (Value::Array(actual), Value::Array(expected)) if actual.len() == expected.len() => {
            for (actual, expected) in actual.iter().zip(expected) {
                assert_includes(actual, expected);
            }
        }
        _ => assert_eq!(actual, expected),
    }
}

#[test]
fn released_migrations_are_unchanged() {
    let paths = glob::glob("migrations/000[1-4]_*.sql").unwrap();
    let bytes: Vec<u8> = paths
        .flat_map(|path| fs::read(path.unwrap()).unwrap())
        .collect();
    assert_eq!(&blake3::hash(&bytes).to_hex()[..16], "3df9f57674069a94");
}
