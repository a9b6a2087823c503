use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    process::Stdio,
};

use super::fleet;
use crate::support::{
    Process,
    agents::{FOLDER, Fleet, noise},
    assert_has, run, run_failing, wait_until,
};

const ALL: [&str; 2] = ["-w", "n[01-32]"];

fn holders(fleet: &Fleet, name: &str, content: &[u8]) -> usize {
    fleet
        .agents
        .keys()
        .filter(|node| fs::read(fleet.file(node, name)).is_ok_and(|found| found == content))
        .count()
}

#[test]
fn a_file_reaches_every_node_and_a_second_run_sends_only_to_those_that_lack_it() {
    let fleet = fleet(32);
    let content = [noise(300_000), vec![7; 700_000]].concat();
    let source = fleet.gateway.setup.write("source", &content);
    fs::set_permissions(&source, Permissions::from_mode(0o6750)).unwrap();
    fs::File::open(&source)
        .unwrap()
        .set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(1000))
        .unwrap();
    assert_has(
        run(fleet
            .bcast(&source, "a", &ALL)
            .args(["--preserve", "--size=64K"])),
        "written    n[01-32]",
    );
    assert_eq!(holders(&fleet, "a", &content), 32);
    let found = fleet.file("n32", "a").metadata().unwrap();
    assert_eq!((found.mode() & 0o7777, found.mtime()), (0o750, 1000));
    assert_eq!(
        fleet.gateway.history("action=broadcast")[0]["nodes"],
        "n[01-32]"
    );

    assert_has(
        run(&mut fleet.bcast(&source, "a", &ALL)),
        "0 B sent from here\n  unchanged  n[01-32]",
    );
    fs::remove_file(fleet.file("n05", "a")).unwrap();
    assert_has(
        run(&mut fleet.bcast(&source, "a", &["--state=idle"])),
        "written    n05\n  unchanged  n[01-04,06-32]",
    );

    let empty = fleet.gateway.setup.write("empty", "");
    assert_has(
        run(&mut fleet.bcast(&empty, "", &ALL)),
        "written    n[01-32]",
    );
    assert_eq!(holders(&fleet, "empty", b""), 32);
}

#[test]
fn a_node_that_cannot_write_is_named_with_the_cause_and_still_forwards() {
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
    assert_eq!(fs::read_dir(fleet.file("n01", "")).unwrap().count(), 0);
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
    assert!(fleet.agents.get_mut("n01").unwrap().has_ended());
    assert_has(&said, "written    n[02-32]\n  failed     n01: ");
    assert_eq!(holders(&fleet, "a", &content), 31);
    assert_eq!(fs::read_dir(fleet.file("n01", "")).unwrap().count(), 0);
}

#[test]
fn a_frozen_forwarder_is_timed_out() {
    let fleet = fleet(8);
    let source = fleet.gateway.setup.write("source", "text");
    fleet.agents["n01"].signal(rustix::process::Signal::STOP);
    let said = run_failing(&mut fleet.bcast(
        &source,
        "a",
        &["-w", "n[01-08]", "--timeout=8", "--treewidth=1"],
    ));
    assert_has(
        said,
        "written    n[02-08]\n  failed     n01: its agent cannot be reached: timed out",
    );
}

#[test]
fn no_path_and_no_link_leads_out_of_an_agents_folder() {
    let mut fleet = fleet(32);
    let (source, outside) = (
        fleet.gateway.setup.write("source", "text"),
        fleet.gateway.setup.path("outside"),
    );
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("kept"), "precious").unwrap();
    for node in fleet.agents.keys() {
        symlink(&outside, fleet.file(node, "absolute")).unwrap();
        symlink("../../outside", fleet.file(node, "relative")).unwrap();
        symlink(outside.join("kept"), fleet.file(node, "link")).unwrap();
    }
    assert_has(
        run_failing(&mut fleet.bcast(&source, "../../outside/a", &ALL)),
        "without `..`",
    );
    for name in ["absolute/a", "relative/a"] {
        assert_has(
            run_failing(&mut fleet.bcast(&source, name, &ALL)),
            "n[01-32]: cannot open the folder",
        );
    }
    let elsewhere = outside.join("a").display().to_string();
    assert_has(
        run_failing(
            fleet
                .gateway
                .command(&["bcast", &source, &elsewhere])
                .args(ALL),
        ),
        "n[01-32]: the agent may not write",
    );
    run(fleet.bcast(&source, "link", &ALL).arg("--force"));
    assert_eq!(holders(&fleet, "link", b"text"), 32);
    assert_eq!(
        (
            fs::read_dir(&outside).unwrap().count(),
            fs::read(outside.join("kept")).unwrap()
        ),
        (1, b"precious".into())
    );

    // By default an agent writes nowhere.
    let usual = fleet.agent_command("n33", &[]);
    let mut plain = std::process::Command::new(usual.get_program());
    plain
        .args(
            usual
                .get_args()
                .filter(|word| *word != "--write-under" && *word != FOLDER),
        )
        .env("WIKIGATE_AGENT_TOKEN", &fleet.token);
    fleet.agents.insert(
        "n33".into(),
        Process::spawn(
            plain
                .current_dir(fleet.file("n33", ""))
                .stderr(Stdio::null()),
        ),
    );
    wait_until("its report", || {
        fleet.gateway.get("/v1/nodes/n33").status == 200
    });
    assert_has(
        run_failing(&mut fleet.bcast(&source, "a", &["-w", "n33"])),
        "may not write",
    );
}

#[test]
fn an_executables_libraries_go_with_it() {
    let fleet = fleet(1);
    let libraries = || {
        fs::read_dir(fleet.file("n01", "sh_libs"))
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().file_name())
    };
    run(&mut fleet.bcast("/bin/sh", "sh", &["-w", "n01", "--send-libs"]));
    assert_eq!(libraries().count(), 0);
    run(&mut fleet.bcast(
        "/bin/sh",
        "sh",
        &["-w", "n01", "--send-libs", "--exclude=none"],
    ));
    assert!(libraries().any(|name| name.as_encoded_bytes().starts_with(b"libc.")));
}
