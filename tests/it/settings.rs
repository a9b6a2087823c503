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
