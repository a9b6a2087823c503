//! What was stored comes back: after a restart, from a backup, and in a later release.

use std::{fs, process::Command};

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    CLUSTER,
    support::{Gateway, Setup, assert_has, gateway::Reply, run, run_failing},
};

on_both_databases!(
    a_restart_changes_nothing_also_after_checkpoints,
    a_backup_from_sqlite_restores_whole,
    a_damaged_backup_changes_nothing,
    a_database_from_a_newer_release_is_refused,
    the_rows_of_release_0_1_open_whole,
);

fn contents(gateway: &Gateway) -> [Value; 3] {
    ["nodes", "tokens", "agents"]
        .map(|name| gateway.get(&format!("/v1/{name}")).json()[name].take())
}

fn a_restart_changes_nothing_also_after_checkpoints(setup: Setup) {
    let mut gateway = setup.start_with(CLUSTER);
    for cpus in 1..=7 {
        gateway
            .import(format!("NodeName=big[1-50000] CPUs={cpus}"))
            .json();
    }
    gateway
        .send(Method::DELETE, "/v1/nodes/big[3-50000],tux2", "")
        .json();
    gateway.drain("tux[3-4]", "nul \0, quote ' and 🐧").json();
    let before = (
        contents(&gateway),
        gateway.history(""),
        gateway.get("/v1/nodes").header("etag").to_owned(),
    );
    gateway.restart();
    assert_eq!(
        (
            contents(&gateway),
            gateway.history(""),
            gateway.get("/v1/nodes").header("etag").to_owned()
        ),
        before
    );
}

fn a_backup_from_sqlite_restores_whole(setup: Setup) {
    let (old, mut new) = (Setup::new().start_with(CLUSTER), setup.start());
    old.drain("tux[3-4]", "fan").json();
    let (token, file) = (
        old.cli(&["token", "create", "grafana"]),
        setup.path("backup").display().to_string(),
    );
    old.cli(&["backup", &file]);
    assert_has(new.cli(&["restore", &file]), "restored 14 nodes");
    assert_has(
        run_failing(&mut new.command(&["restore", &file])),
        "replace",
    );
    new.restart();
    assert_eq!(contents(&new), contents(&old));
    assert_eq!(new.history("")[1..], old.history(""));
    assert_eq!(
        Reply::to(
            new.request(Method::GET, "/v1/history")
                .bearer_auth(token.trim())
        )
        .status,
        200
    );
    assert_eq!(new.drain("tux5", "fan").json()["changed"], 1);
}

fn a_damaged_backup_changes_nothing(setup: Setup) {
    let gateway = setup.start_with(CLUSTER);
    let backup = gateway.get("/v1/backup").text;
    gateway.drain("tux1", "fan").json();
    let before = contents(&gateway);
    for (file, cause) in [
        (backup.replace("16000", "16001"), "hash that does not match"),
        (
            backup[..backup.trim_end().rfind('\n').unwrap()].to_owned(),
            "cut short",
        ),
        (
            backup.replace("\"format\":2", "\"format\":99"),
            "newer release",
        ),
        (CLUSTER.to_owned(), "not a wikigate backup"),
    ] {
        gateway
            .send(Method::POST, "/v1/restore?replace", file)
            .assert_refused(400, cause);
        assert_eq!(contents(&gateway), before);
    }
    gateway
        .send(
            Method::POST,
            "/v1/restore?replace",
            backup.replace('\n', "\r\n"),
        )
        .json();
    assert_eq!(gateway.node("tux1")["state"], "idle");
}

fn a_database_from_a_newer_release_is_refused(setup: Setup) {
    drop(setup.start());
    setup.execute("UPDATE _sqlx_migrations SET version = 9999 WHERE version = 4");
    assert_has(run_failing(&mut setup.command(&["serve"])), "newer release");
}

/// `tests/data/0.1.sql` is never changed. Once there is a fifth migration, load it after the fourth.
fn the_rows_of_release_0_1_open_whole(setup: Setup) {
    drop(setup.start());
    setup.execute(include_str!("../data/0.1.sql"));
    assert_is_the_site_of_0_1(&setup.set("history_days", u16::MAX).start());
}

#[test]
fn a_backup_of_release_0_1_restores() {
    let gateway = Setup::new().start();
    gateway.cli(&["restore", "tests/data/0.1.backup"]);
    assert_is_the_site_of_0_1(&gateway);
}

fn assert_is_the_site_of_0_1(gateway: &Gateway) {
    let expected: Value = serde_json::from_str(include_str!("../data/0.1.json")).unwrap();
    assert_eq!(
        json!([contents(gateway), gateway.history("action=drain")]),
        expected
    );
}

#[test]
fn released_migrations_are_unchanged() {
    let files = glob::glob("migrations/000[1-4]_*.sql")
        .unwrap()
        .flat_map(|path| fs::read(path.unwrap()).unwrap());
    assert_eq!(
        &blake3::hash(&files.collect::<Vec<_>>()).to_hex()[..16],
        "3df9f57674069a94"
    );
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_full_disk_gives_a_clear_error_and_no_damage() {
    let setup = Setup::new();
    let disk = Disk::mount(&setup);
    let mut gateway = setup.start_with(CLUSTER);
    fs::write(setup.path("state/ballast"), vec![0; 8 << 20]).unwrap_err();
    let before = contents(&gateway);
    gateway
        .import("NodeName=more[1-1000]")
        .assert_refused(503, "disk is full");
    assert_eq!(contents(&gateway), before);

    fs::remove_file(setup.path("state/ballast")).unwrap();
    gateway.drain("tux1", "fan").json();
    gateway.restart();
    assert_eq!(
        [gateway.hostlist(""), gateway.hostlist("state=drained")],
        ["gpu[01-02],tux[1-12]", "tux1"]
    );
    drop((gateway, disk));
}

struct Disk(std::path::PathBuf);

impl Disk {
    fn mount(setup: &Setup) -> Self {
        run(Command::new("mount")
            .args(["--mkdir", "-t", "tmpfs", "-o", "size=4m", "tmpfs"])
            .arg(setup.path("state")));
        Self(setup.path("state"))
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}
