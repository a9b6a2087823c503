//! The commands, as an operator types them.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::net::UnixDatagram,
    process::Stdio,
};

use rustix::process::Signal;

use crate::{
    CLUSTER,
    support::{Process, Setup, assert_has, run, run_failing, spare_port, wait_until},
};

#[test]
fn the_example_serves_and_a_restart_keeps_an_operators_changes() {
    let mut gateway = Setup::new().set("import", "examples/slurm.conf").start();
    assert_has(gateway.cli(&["status"]), "1046 nodes at revision 1");

    let drained = gateway.cli(&["drain", "tux[001-004]", "-r", "new BIOS"]);
    assert_has(drained, "0 added, 4 changed");
    gateway.cli(&["resume", "r6n[01-40]"]);
    gateway.restart();

    let drained = gateway.cli(&["nodes", "-t", "drained", "-o", "hostlist"]);
    assert_eq!(drained, "gpu[023,071],tux[001-004,017,142,301-302]\n");
    let history = gateway.cli(&["history", "tux002", "--since", "1h"]);
    assert_has(history, "admin  drain  \"new BIOS\"");
}

#[test]
fn the_demo_needs_no_file_takes_commands_and_leaves_nothing() {
    let setup = Setup::new()
        .set("token", "")
        .set("http", format!("127.0.0.1:{}", spare_port()));
    let temporary = setup.path("tmp");
    fs::create_dir(&temporary).unwrap();
    let command = |arguments: &[&str]| {
        let mut command = setup.command(arguments);
        command.env("TMPDIR", &temporary).current_dir("/");
        command
    };

    let mut demo = Process::spawn(
        command(&["serve", "--demo", "--wiki", "127.0.0.1:0"])
            .stdout(Stdio::piped())
            .stderr(Stdio::null()),
    );
    let greeting = BufReader::new(demo.0.stdout.take().unwrap()).lines().next();
    assert_has(greeting.unwrap().unwrap(), "serves 1046 nodes");
    assert_has(
        run(&mut command(&["drain", "tux001", "-r", "try"])),
        "1 changed",
    );

    demo.signal(Signal::HUP);
    wait_until("the demo to stop", || demo.has_ended());
    assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);
    assert!(!setup.path("state").exists());
}

#[test]
fn the_table_of_nodes_has_a_line_for_each_kind() {
    let gateway = Setup::new().start_with(CLUSTER);
    gateway.cli(&["down", "tux7", "--reason", "fan"]);

    let table = gateway.cli(&["nodes"]);
    let with_single_blanks = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(
        table.lines().map(with_single_blanks).collect::<Vec<_>>(),
        [
            "PARTITION NODES STATE CPUS MEMORY GRES FEATURES CPUS(A/F) GPUS(A/F) REASON NODELIST",
            "batch 9 idle 8 16000 - ib 0/72 - - tux[3-6,8-12]",
            "batch 1 down 8 16000 - ib 0/0 - fan tux7",
            "batch,debug 2 idle 8 16000 - ib 0/16 - - tux[1-2]",
            "gpu 2 idle 32 64000 gpu:a100:4 ib,nvlink 0/64 0/8 - gpu[01-02]",
        ]
    );
}

#[test]
fn nodes_prints_each_form_without_a_control_character() {
    let gateway = Setup::new().with_key().start_with(CLUSTER);
    gateway.cli(&["down", "tux2", "--reason", "fan\x1b[2J\u{9b}2J\x7f"]);

    let forms = [
        ("table", "fan [2J"),
        ("json", "{\"name\":\"tux1\""),
        ("csv", "\ntux1,idle,"),
        ("wiki", "#tux1:"),
        ("native", "tux1 STATE="),
    ];
    for (form, part) in forms {
        let printed = gateway.cli(&["nodes", "tux[1-2]", "-o", form]);
        assert_has(&printed, part);
        assert!(
            !printed.contains(|c: char| c.is_control() && c != '\n'),
            "{printed:?}"
        );
    }

    let reply = gateway.cli(&["wiki", "CMD=GETNODES ARG=0:tux2"]);
    assert_has(reply, "SC=0 ARG=1#tux2:STATE=Down;");
}

#[test]
fn nodes_warns_of_names_that_match_nothing() {
    let gateway = Setup::new().start_with(CLUSTER);
    let output = gateway
        .command(&["nodes", "tux[12-13]", "-p", "batch,btach"])
        .output()
        .unwrap();

    assert_has(String::from_utf8_lossy(&output.stdout), "tux12");
    assert_eq!(
        String::from_utf8_lossy(&output.stderr),
        "wikigate: no such node: tux13\nwikigate: no such partition: btach\n"
    );
}

#[test]
fn import_reads_standard_input_and_a_dry_run_stores_nothing() {
    let gateway = Setup::new().start_with(CLUSTER);
    let file = gateway.setup.write("more.csv", "name,cpus\ntux[12-13],4\n");

    let mut import = gateway.command(&["import", "-", "--dry-run"]);
    let shown = run(import.stdin(fs::File::open(file).unwrap()));
    assert_has(&shown, "~ tux12  cpus: 8 -> 4\n+ tux13 cpus=4");
    assert_eq!(gateway.node("tux12")["cpus"], 8);
}

#[test]
fn a_mistake_gets_one_line_that_names_it() {
    let gateway = Setup::new().start_with(CLUSTER);
    let bad = gateway
        .setup
        .write("bad.conf", "NodeName=a\nNodeName=b[2-1]\n");
    let mistakes = [
        (&["drain", "tux1"][..], "needs a reason"),
        (&["drain", "tux[1-", "-r", "x"], "unbalanced"),
        (&["resume", "tux99"], "no such node: tux99"),
        (&["import", "nowhere.conf"], "cannot read nowhere.conf"),
        (&["import", &bad], "bad.conf: line 2"),
        (&["wiki", "CMD=DANCE"], "SC=-300"),
        (&["nodes", "--url", "gateway"], "not a URL"),
        (&["serve"], "another wikigate is serving"),
    ];

    for (arguments, cause) in mistakes {
        let said = run_failing(&mut gateway.command(arguments));
        assert_has(&said, cause);
        assert_eq!(said.lines().count(), 1, "{said}");
    }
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
    let page = fs::read_to_string(setup.path("man/wikigate-drain.1")).unwrap();
    assert_has(page, "reason");
}

#[test]
fn the_committed_openapi_document_is_the_one_that_is_served() {
    let committed = include_str!("../../openapi/openapi.json");
    let committed: serde_json::Value = serde_json::from_str(committed).unwrap();

    let gateway = Setup::new().start();
    assert!(
        gateway.get("/openapi.json").json() == committed,
        "run `cargo run -- openapi > openapi/openapi.json`"
    );
    assert_has(gateway.get("/docs/").text, "swagger-ui");
}
