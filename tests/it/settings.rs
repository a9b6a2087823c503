//! Where settings come from, and what a bad one is told.

use std::fs;

use wikigate::config::Settings;

use crate::{
    CLUSTER,
    support::{Setup, assert_has, run, run_failing},
};

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let setup = Setup::new();
    let file = setup.write(
        "wikigate.toml",
        "\u{feff}replica = 'from-file'\r\nwiki_dialect = 'moab'\r\nhost_format = 'nodes'\r\n",
    );
    let gateway = setup
        .set("config", file)
        .set("replica", "from-variable")
        .start_with(CLUSTER);
    assert_has(gateway.ask("CMD=GETNODES ARG=0:ALL"), "#tux[3-12]:");

    let mut status = gateway.command(&["status", "--url", &gateway.url]);
    assert_has(
        run(status.env("WIKIGATE_URL", "not a URL")),
        "on from-variable",
    );
}

#[test]
fn a_bad_setting_is_named_and_a_secret_is_not() {
    let setup = Setup::new();
    let misspelt = setup.clone().set("htpp", "x");
    assert_has(
        run_failing(&mut misspelt.command(&["serve"])),
        "unknown setting `htpp`",
    );

    let file = setup.write("wikigate.toml", "token = \"a-secret-without-its-quote\n");
    let said = run_failing(&mut setup.command(&["serve", "--config", &file]));
    assert_has(&said, "line 1");
    assert!(!said.contains("a-secret"), "{said}");
}

#[test]
fn every_line_of_the_example_configuration_is_a_setting() {
    let example = fs::read_to_string("deploy/wikigate.toml").unwrap();
    let comments = example.lines().filter_map(|line| line.strip_prefix('#'));
    let lines: Vec<_> = comments
        .filter(|line| line.starts_with(|c: char| c.is_ascii_lowercase()))
        .collect();
    assert!(lines.len() > 30);

    let setup = Setup::new();
    let file = setup.write("all.toml", lines.join("\n"));
    let settings = Settings::load(Some(file.as_ref())).unwrap();
    assert_eq!(settings.history_days, Settings::default().history_days);
}

#[test]
fn a_path_may_begin_with_the_home_folder() {
    let setup = Setup::new();
    setup.write("key", "123456789");

    let home = format!("HOME={}", setup.path("").display());
    let setup = setup
        .set("wiki_key_file", "~/key")
        .set("state_dir", "~/kept");
    let gateway = setup.under(&["env", &home]).start();

    assert!(gateway.setup.path("kept/wikigate.db").exists());
}

#[test]
fn the_agent_takes_every_line_of_its_example_file() {
    let example = fs::read_to_string("deploy/systemd/agent.env").unwrap();
    let comments = example.lines().filter_map(|line| line.strip_prefix('#'));
    let variables: Vec<_> = comments.filter_map(|line| line.split_once('=')).collect();
    assert!(variables.len() > 5);

    // The agent comes as far as its state folder, and so reaches no gateway.
    let mut agent = Setup::new().command(&["agent", "--state-dir", "/dev/null/state"]);
    assert_has(
        run_failing(agent.envs(variables)),
        "cannot create /dev/null/state",
    );
}
