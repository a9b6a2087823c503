//! Where an agent writes, and where it does not.

use std::{fs, os::unix::fs::symlink, process::Command};

use super::{fleet, holders};
use crate::support::{agents::FOLDER, assert_has, run, run_failing};

const BOTH: [&str; 2] = ["-w", "n[01-02]"];

#[test]
fn no_path_and_no_link_leads_out_of_an_agents_folder() {
    let fleet = fleet(2);
    let source = fleet.gateway.setup.write("source", "text");
    let outside = fleet.gateway.setup.path("outside");
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("kept"), "precious").unwrap();

    for node in fleet.agents.keys() {
        symlink(&outside, fleet.file(node, "absolute")).unwrap();
        symlink("../../outside", fleet.file(node, "relative")).unwrap();
        symlink(outside.join("kept"), fleet.file(node, "link")).unwrap();
    }

    for (name, refusal) in [
        ("../../outside/a", "without `..`"),
        ("absolute/a", "n[01-02]: cannot open the folder"),
        ("relative/a", "n[01-02]: cannot open the folder"),
    ] {
        assert_has(run_failing(&mut fleet.bcast(&source, name, &BOTH)), refusal);
    }

    let elsewhere = outside.join("a").display().to_string();
    let said = run_failing(
        fleet
            .gateway
            .command(&["bcast", &source, &elsewhere])
            .args(BOTH),
    );
    assert_has(said, "n[01-02]: the agent may not write");

    run(fleet.bcast(&source, "link", &BOTH).arg("--force"));
    assert_eq!(holders(&fleet, "link", b"text"), 2);

    assert_eq!(fs::read_dir(&outside).unwrap().count(), 1);
    assert_eq!(fs::read(outside.join("kept")).unwrap(), b"precious");
}

#[test]
fn by_default_an_agent_writes_nowhere() {
    let mut fleet = fleet(0);
    let usual = fleet.agent_command("n01", &[]);
    let is_kept = |word: &_| word != "--write-under" && word != FOLDER;

    let mut plain = Command::new(usual.get_program());
    plain
        .args(usual.get_args().filter(|&word| is_kept(word)))
        .env("WIKIGATE_AGENT_TOKEN", &fleet.token)
        .current_dir(fleet.file("n01", ""));
    fleet.spawn_agent("n01", plain);
    fleet.await_reports(1);

    let source = fleet.gateway.setup.write("source", "text");
    let said = run_failing(&mut fleet.bcast(&source, "a", &["-w", "n01"]));
    assert_has(said, "may not write");
}
