use reqwest::Method;

use super::{assert_is_the_site_of_0_1, contents};
use crate::{
    CLUSTER,
    support::{Gateway, Setup, agents::Fleet, assert_has, run_failing},
};

on_both_databases!(
    a_backup_from_sqlite_restores_whole,
    a_damaged_backup_changes_nothing,
    a_backup_of_release_0_1_restores,
    a_restore_revives_no_revoked_token,
    a_restore_revives_no_token_that_release_0_1_revoked,
    a_restore_revives_no_revoked_agent,
);

fn restore(gateway: &Gateway, backup: &str) {
    gateway
        .send(Method::POST, "/v1/restore?replace", backup.to_owned())
        .json();
}

fn a_backup_from_sqlite_restores_whole(setup: Setup) {
    let old = Setup::new().start_with(CLUSTER);
    old.drain("tux[3-4]", "fan").json();
    let token = old.create_token("grafana", "read");
    let file = setup.path("backup").display().to_string();
    old.cli(&["backup", &file]);

    let mut new = setup.start();
    assert_has(new.cli(&["restore", &file]), "restored 14 nodes");
    assert_has(
        run_failing(&mut new.command(&["restore", &file])),
        "replace",
    );
    new.restart();

    assert_eq!(contents(&new), contents(&old));
    assert_eq!(new.history("")[1..], old.history(""));
    assert_eq!(new.history("nodes=tux3"), old.history("nodes=tux3"));
    assert_eq!(new.get_as(&token, "/v1/history").status, 200);
    assert_eq!(new.drain("tux5", "fan").json()["changed"], 1);
}

fn a_damaged_backup_changes_nothing(setup: Setup) {
    let gateway = setup.start_with(CLUSTER);
    let backup = gateway.get("/v1/backup").text;
    gateway.drain("tux1", "fan").json();
    let before = contents(&gateway);

    let without_last_line = &backup[..backup.trim_end().rfind('\n').unwrap()];
    for (file, cause) in [
        (backup.replace("16000", "16001"), "hash that does not match"),
        (without_last_line.to_owned(), "cut short"),
        (
            backup.replace("\"format\":3", "\"format\":4"),
            "newer release",
        ),
        (CLUSTER.to_owned(), "not a wikigate backup"),
        (String::new(), "not a wikigate backup"),
    ] {
        gateway
            .send(Method::POST, "/v1/restore?replace", file)
            .assert_refused(400, cause);
        assert_eq!(contents(&gateway), before);
    }

    restore(
        &gateway,
        &format!("\u{feff}{}\r\n", backup.replace('\n', "\r\n")),
    );
    assert_eq!(gateway.node("tux1")["state"], "idle");
}

fn a_backup_of_release_0_1_restores(setup: Setup) {
    let gateway = setup.set("history_days", u16::MAX).start();
    gateway.cli(&["restore", "tests/data/0.1.backup"]);
    assert_is_the_site_of_0_1(&gateway);
}

fn a_restore_revives_no_revoked_token(setup: Setup) {
    let gateway = setup.start_with(CLUSTER);
    let tokens = ["stayer", "leaver"].map(|name| gateway.create_token(name, "read"));
    let backup = gateway.get("/v1/backup").text;
    gateway.cli(&["token", "revoke", "leaver"]);

    // The first restore takes the revocation out of the history, and the second must still know it.
    for _ in 0..2 {
        restore(&gateway, &backup);
        let statuses = tokens
            .each_ref()
            .map(|token| gateway.get_as(token, "/v1/history").status);
        assert_eq!(statuses, [200, 401]);
    }
}

fn a_restore_revives_no_token_that_release_0_1_revoked(setup: Setup) {
    let gateway = setup.start();
    let token = gateway.create_token("leaver", "read");
    let backup = gateway.get("/v1/backup").text;
    gateway.cli(&["token", "revoke", "leaver"]);
    setup.execute("DELETE FROM revoked_tokens");

    restore(&gateway, &backup);
    assert_eq!(gateway.get_as(&token, "/v1/history").status, 401);
}

fn a_restore_revives_no_revoked_agent(setup: Setup) {
    let fleet = Fleet::start(setup, 2);
    let backup = fleet.gateway.get("/v1/backup").text;
    fleet.gateway.cli(&["agents", "revoke", "n02"]);

    restore(&fleet.gateway, &backup);
    let agents = fleet.gateway.cli(&["agents", "list"]);
    assert!(
        agents.contains("n01") && !agents.contains("n02"),
        "{agents}"
    );
}
