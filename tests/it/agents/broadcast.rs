use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    process::Stdio,
    time::{Duration, UNIX_EPOCH},
};

use rustix::process::Signal;

use super::{file_count, fleet, holders};
use crate::support::{
    Process, Setup,
    agents::{Fleet, noise},
    assert_has, run, run_failing, wait_until,
};

const ALL: [&str; 2] = ["-w", "n[01-32]"];

#[test]
fn a_file_reaches_every_node_and_a_second_run_sends_only_to_those_that_lack_it() {
    let fleet = fleet(32);
    let content = [noise(300_000), vec![7; 700_000]].concat();
    let source = fleet.gateway.setup.write("source", &content);
    fs::set_permissions(&source, Permissions::from_mode(0o6750)).unwrap();
    let long_ago = UNIX_EPOCH + Duration::from_secs(1000);
    File::open(&source).unwrap().set_modified(long_ago).unwrap();

    let said = run(fleet
        .bcast(&source, "a", &ALL)
        .args(["--preserve", "--size=64K"]));
    assert_has(said, "written    n[01-32]");
    assert_eq!(holders(&fleet, "a", &content), 32);
    let found = fleet.file("n32", "a").metadata().unwrap();
    assert_eq!((found.mode() & 0o7777, found.mtime()), (0o750, 1000));
    assert_eq!(
        fleet.gateway.history("action=broadcast")[0]["nodes"],
        "n[01-32]"
    );

    let said = run(&mut fleet.bcast(&source, "a", &ALL));
    assert_has(said, "0 B sent from here\n  unchanged  n[01-32]");

    fs::remove_file(fleet.file("n05", "a")).unwrap();
    let said = run(&mut fleet.bcast(&source, "a", &["--state=idle"]));
    assert_has(said, "written    n05\n  unchanged  n[01-04,06-32]");

    let empty = fleet.gateway.setup.write("empty", "");
    assert_has(
        run(&mut fleet.bcast(&empty, "", &ALL)),
        "written    n[01-32]",
    );
    assert_eq!(holders(&fleet, "empty", b""), 32);
}

#[test]
fn a_node_that_cannot_write_is_named_with_the_cause_and_the_nodes_below_it_are_served() {
    let mut fleet = fleet(32);
    let content = noise(400_000);
    let source = fleet.gateway.setup.write("source", &content);
    fs::write(fleet.file("n09", "a"), "precious").unwrap();
    // The shell's limit on a file's size stands in for a full disk.
    fleet.start_agent(
        "n01",
        &["sh", "-c", "trap '' XFSZ; ulimit -f 200; exec \"$@\"", "sh"],
    );
    fleet.agents.remove("n17");
    fleet.gateway.import("NodeName=n33").json();

    let said = run_failing(&mut fleet.bcast(&source, "a", &["-w", "n[01-33]"]));
    for line in [
        "written    n[02-08,10-16,18-32]",
        "n01: cannot write: File too large",
        "n09: another file is there",
        "n17: its agent cannot be reached",
        "n33: it has no agent",
        "failed on 4 nodes",
    ] {
        assert_has(&said, line);
    }
    assert_eq!(file_count(&fleet, "n01"), 0);
    assert_eq!(holders(&fleet, "a", b"precious"), 1);

    run(&mut fleet.bcast(&source, "a", &["-w", "n09", "--force"]));
    assert_eq!(holders(&fleet, "a", &content), 30);
}

#[test]
fn the_nodes_below_a_forwarder_that_dies_in_mid_file_are_served_another_way() {
    let mut fleet = fleet(32);
    let content = noise(6 << 20);
    let source = fleet.gateway.setup.write("source", &content);
    // The system kills this agent when it has written half a megabyte.
    fleet.start_agent(
        "n01",
        &["sh", "-c", "ulimit -c 0; ulimit -f 1000; exec \"$@\"", "sh"],
    );

    let said = run_failing(&mut fleet.bcast(&source, "a", &ALL));

    assert_has(&said, "written    n[02-32]\n  failed     n01: ");
    assert!(fleet.agents.get_mut("n01").unwrap().has_ended());
    assert_eq!(holders(&fleet, "a", &content), 31);
    assert_eq!(file_count(&fleet, "n01"), 0);
}

#[test]
fn a_frozen_forwarder_is_timed_out() {
    let fleet = fleet(8);
    let source = fleet.gateway.setup.write("source", "text");
    fleet.agents["n01"].signal(Signal::STOP);

    let options = ["-w", "n[01-08]", "--timeout=8", "--treewidth=1"];
    let said = run_failing(&mut fleet.bcast(&source, "a", &options));

    assert_has(&said, "written    n[02-08]\n");
    assert_has(
        &said,
        "failed     n01: its agent cannot be reached: timed out",
    );
}

/// Starts a broadcast down a chain of five, with a time-out that no test outlasts.
fn start_chain(fleet: &Fleet, content: &[u8]) -> Process {
    let source = fleet.gateway.setup.write("source", content);
    let options = [
        "-w",
        "n[01-05]",
        "--timeout=3600",
        "--treewidth=1",
        "--size=1K",
    ];
    Process::spawn(fleet.bcast(&source, "a", &options).stdout(Stdio::null()))
}

/// Waits for the other four nodes, thaws the frozen one, and expects it to be served too.
fn expect_others_first(fleet: &Fleet, frozen: &str, mut bcast: Process, content: &[u8]) {
    let is_served = |node: &String| node == frozen || fleet.file(node, "a").exists();
    wait_until("the healthy nodes", || fleet.agents.keys().all(is_served));

    fleet.agents[frozen].signal(Signal::CONT);
    wait_until("the end of the broadcast", || bcast.has_ended());

    assert!(bcast.0.wait().unwrap().success());
    assert_eq!(holders(fleet, "a", content), 5);
}

#[test]
fn no_node_waits_for_one_that_was_frozen_from_the_start() {
    let fleet = fleet(5);
    let content = noise(100_000);
    fleet.agents["n01"].signal(Signal::STOP);

    let bcast = start_chain(&fleet, &content);
    expect_others_first(&fleet, "n01", bcast, &content);
}

#[test]
fn no_node_waits_for_a_forwarder_that_freezes_in_mid_file() {
    let fleet = fleet(5);
    let content = noise(2 << 20);
    let bcast = start_chain(&fleet, &content);

    // A file without a name shows only among the descriptors of the agent that writes it.
    let descriptors = format!("/proc/{}/fd", fleet.agents["n02"].0.id());
    wait_until("the first blocks", || {
        let mut open = fs::read_dir(&descriptors).unwrap().flatten();
        open.any(|entry| {
            let found = fs::metadata(entry.path());
            found.is_ok_and(|file| file.is_file() && file.nlink() == 0 && file.len() > 0)
        })
    });
    fleet.agents["n02"].signal(Signal::STOP);

    expect_others_first(&fleet, "n02", bcast, &content);
}

on_both_databases!(a_broadcast_that_was_made_with_the_clock_ahead_blocks_no_later_one);

fn a_broadcast_that_was_made_with_the_clock_ahead_blocks_no_later_one(setup: Setup) {
    let mut fleet = Fleet::start(setup, 1);

    // This is what a broadcast leaves in the database when the clock is 100 days ahead.
    let ahead = wikigate_host::now_micros().plus_seconds(100 * 86_400).0;
    fleet.gateway.process.kill();
    let insert = format!("INSERT INTO counters VALUES ('broadcast serial', {ahead})");
    fleet.gateway.setup.execute(&insert);
    fleet.gateway.restart();

    for content in ["first", "second"] {
        let source = fleet.gateway.setup.write("source", content);
        run(&mut fleet.bcast(&source, "a", &["-w", "n01", "--force"]));
        assert_eq!(holders(&fleet, "a", content.as_bytes()), 1);
    }

    let mut ledger = fs::read_dir(fleet.state("n01").join("broadcasts")).unwrap();
    let serial = fs::read_to_string(ledger.next().unwrap().unwrap().path()).unwrap();
    assert_eq!(serial, (ahead + 2).to_string());
}

#[test]
fn selections_and_hostlists_that_no_url_can_hold_choose_the_nodes() {
    let fleet = fleet(2);
    let source = fleet.gateway.setup.write("source", "text");

    let said = run(&mut fleet.bcast(&source, "a", &["-w", "@state:idle!n01"]));
    assert_has(said, "written    n02\n");
    assert_has(
        run_failing(&mut fleet.bcast(&source, "a", &["-w", "n01,n09"])),
        "n09",
    );
    assert_eq!(holders(&fleet, "a", b"text"), 1);

    let long = vec!["n01"; 25_000].join(",");
    assert_has(
        run(&mut fleet.bcast(&source, "a", &["-w", &long])),
        "written    n01\n",
    );
    fleet.gateway.cli(&["agents", "invite", &long]);
    fleet.gateway.cli(&["agents", "revoke", &long]);
    assert_eq!(fleet.gateway.hostlist("state=down"), "n01");
}

#[test]
fn an_executables_libraries_go_with_it() {
    let fleet = fleet(1);
    let libraries = fleet.file("n01", "sh_libs");
    let options = ["-w", "n01", "--send-libs"];

    run(&mut fleet.bcast("/bin/sh", "sh", &options));
    assert!(!libraries.exists());

    run(fleet.bcast("/bin/sh", "sh", &options).arg("--exclude=none"));
    let mut sent = fs::read_dir(libraries).unwrap().flatten();
    assert!(sent.any(|entry| entry.file_name().as_encoded_bytes().starts_with(b"libc.")));
}
