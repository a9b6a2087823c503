use std::{fs, os::unix::net::UnixDatagram};

use wikigate::config::Settings;

use crate::{
    CLUSTER,
    support::{Setup, assert_has, run, run_failing},
};

#[test]
fn the_example_serves_and_a_restart_keeps_an_operators_changes() {
    let mut gateway = Setup::new().set("import", "examples/slurm.conf").start();
    assert_has(gateway.cli(&["status"]), "1046 nodes at revision 1");
    assert_has(
        gateway.cli(&["drain", "tux[001-004]", "-r", "new BIOS"]),
        "0 added, 4 changed",
    );
    gateway.cli(&["resume", "r6n[01-40]"]);
    gateway.restart();
    assert_eq!(
        gateway.cli(&["nodes", "-t", "drained", "-o", "hostlist"]),
        "gpu[023,071],tux[001-004,017,142,301-302]\n"
    );
    assert_has(
        gateway.cli(&["history", "tux002", "--since", "1h"]),
        "admin  drain  \"new BIOS\"",
    );
}

#[test]
fn nodes_prints_each_form() {
    let gateway = Setup::new().with_key().start_with(CLUSTER);
    gateway.cli(&["down", "tux7", "--reason", "fan\x1b[2J"]);
    let table = gateway.cli(&["nodes", "-p", "batch"]);
    let rows: Vec<_> = table
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    assert_eq!(
        rows,
        [
            "PARTITION NODES STATE CPUS MEMORY GRES FEATURES REASON NODELIST",
            "batch 9 idle 8 16000 - ib - tux[3-6,8-12]",
            "batch 1 down 8 16000 - ib fan [2J tux7",
            "batch,debug 2 idle 8 16000 - ib - tux[1-2]",
        ]
    );
    for (form, part) in [
        ("json", "{\"name\":\"tux1\""),
        ("csv", "\ntux1,idle,"),
        ("wiki", "#tux[1-2]:"),
        ("native", "tux1 STATE="),
    ] {
        assert_has(gateway.cli(&["nodes", "tux[1-2]", "-o", form]), part);
    }
    assert_has(
        gateway.cli(&["wiki", "CMD=GETNODES ARG=0:tux7"]),
        "SC=0 ARG=1#tux7:STATE=Down;",
    );
}

#[test]
fn import_reads_standard_input_and_a_dry_run_stores_nothing() {
    let gateway = Setup::new().start_with(CLUSTER);
    let file =
        fs::File::open(gateway.setup.write("more.csv", "name,cpus\ntux[12-13],4\n")).unwrap();
    let shown = run(gateway.command(&["import", "-", "--dry-run"]).stdin(file));
    assert_has(&shown, "~ tux12  cpus: 8 -> 4\n+ tux13 cpus=4");
    assert_eq!(gateway.node("tux12")["cpus"], 8);
}

#[test]
fn a_mistake_gets_one_line_that_names_it() {
    let gateway = Setup::new().start_with(CLUSTER);
    let bad = gateway
        .setup
        .write("bad.conf", "NodeName=a\nNodeName=b[2-1]\n");
    for (arguments, cause) in [
        (&["drain", "tux1"][..], "needs a reason"),
        (&["drain", "tux[1-", "-r", "x"], "unbalanced"),
        (&["resume", "tux99"], "no such node: tux99"),
        (&["import", "nowhere.conf"], "cannot read nowhere.conf"),
        (&["import", &bad], "bad.conf: line 2"),
        (&["wiki", "CMD=DANCE"], "SC=-300"),
        (&["nodes", "--url", "gateway"], "not a URL"),
        (&["serve"], "another wikigate is serving"),
    ] {
        let said = run_failing(&mut gateway.command(arguments));
        assert_has(&said, cause);
        assert_eq!(said.lines().count(), 1, "{said}");
    }
}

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
    assert_has(
        run_failing(&mut setup.clone().set("htpp", "x").command(&["serve"])),
        "unknown setting `htpp`",
    );
    let file = setup.write("wikigate.toml", "token = \"a-secret-without-its-quote\n");
    let said = run_failing(&mut setup.command(&["serve", "--config", &file]));
    assert!(
        said.contains("line 1") && !said.contains("a-secret"),
        "{said}"
    );
}

#[test]
fn every_line_of_the_example_configuration_is_a_setting() {
    let example = fs::read_to_string("deploy/wikigate.toml").unwrap();
    let is_setting = |line: &&str| line.starts_with(|c: char| c.is_ascii_lowercase());
    let lines: Vec<_> = example
        .lines()
        .filter_map(|line| line.strip_prefix('#'))
        .filter(is_setting)
        .collect();
    let setup = Setup::new();
    let settings =
        Settings::load(Some(setup.write("all.toml", lines.join("\n")).as_ref())).unwrap();
    assert_eq!(settings.history_days, Settings::default().history_days);
    assert!(lines.len() > 30);
}

#[test]
fn systemd_is_told_when_it_is_ready() {
    let setup = Setup::new();
    let systemd = UnixDatagram::bind(setup.path("notify")).unwrap();
    let variable = format!("NOTIFY_SOCKET={}", setup.path("notify").display());
    let _gateway = setup.under(&["env", &variable]).start();
    let mut message = [0; 64];
    let length = systemd.recv(&mut message).unwrap();
    assert_has(String::from_utf8_lossy(&message[..length]), "READY=1");
}

#[test]
fn keygen_never_replaces_a_key() {
    let setup = Setup::new();
    let path = setup.path("key").display().to_string();
    run(&mut setup.command(&["keygen", &path]));
    assert_has(
        run_failing(&mut setup.command(&["keygen", &path])),
        "exists already",
    );
    let gateway = setup.set("wiki_key_file", path).start();
    assert_eq!(
        gateway.cli(&["wiki", "CMD=GETJOBS ARG=0:ALL"]),
        "SC=0 ARG=0#\n"
    );
    assert_has(gateway.ask("CMD=GETJOBS ARG=0:ALL"), "SC=-422");
}

#[test]
fn completions_and_man_pages_cover_the_commands() {
    let setup = Setup::new();
    assert_has(
        run(&mut setup.command(&["completions", "bash"])),
        "--dry-run",
    );
    run(setup.command(&["man"]).arg(setup.path("man")));
    assert_has(
        fs::read_to_string(setup.path("man/wikigate-drain.1")).unwrap(),
        "reason",
    );
}

#[test]
fn the_committed_openapi_document_is_the_one_that_is_served() {
    let committed: serde_json::Value =
        serde_json::from_str(include_str!("../../openapi/openapi.json")).unwrap();
    let gateway = Setup::new().start();
    assert!(
        gateway.get("/openapi.json").json() == committed,
        "run `cargo run -- openapi > openapi/openapi.json`"
    );
    assert_has(gateway.get("/docs/").text, "swagger-ui");
}
