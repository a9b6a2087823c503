//! The Wiki socket, without Slurm.

use std::{
    io::{ErrorKind, Read, Write},
    net::TcpStream,
};

use reqwest::Method;
use rustix::process::Signal;
use wikigate_core::wiki::checksum::Key;
use wikigate_host::now;

use crate::{
    CLUSTER,
    support::{
        Setup, assert_has, run_failing, wait_until,
        wiki::{KEY, exchange, frame},
    },
};

#[test]
fn the_checksum_is_the_one_that_maui_sends() {
    let sent = "00000069\nCK=43d23bb5a29a646d TS=1798718068 AUTH=root DT=CMD=GETNODES ARG=0:ALL";
    assert_eq!(
        frame(Key(42), 1_798_718_068, "root", "CMD=GETNODES ARG=0:ALL"),
        sent
    );
}

#[test]
fn maui_gets_a_record_for_each_node_with_what_is_free() {
    let gateway = Setup::new().with_key().start_with(CLUSTER);
    let patch = r#"{"state": "running", "cpus_allocated": 12, "memory_allocated_mb": 4000, "load": 11.5,
        "gres_allocated": [{"name": "gpu", "type": "a100", "count": 1}]}"#;
    gateway.send(Method::PATCH, "/v1/nodes/gpu01", patch).json();
    let reply = gateway.ask("CMD=GETNODES ARG=0:ALL");
    assert_has(
        &reply,
        "SC=0 ARG=14#gpu01:STATE=Running;CPULOAD=11.50;CCLASS=[gpu:32];FEATURE=ib:nvlink;CRES=gpu:4;ARES=gpu:3;\
         ACLASS=[gpu:20];APROC=20;AMEMORY=60000;CMEMORY=64000;CDISK=500;CPROC=32;#gpu02:",
    );
    assert!(
        reply
            .split('#')
            .skip(1)
            .all(|record| !record.split(':').next().unwrap().contains('['))
    );
}

#[test]
fn only_the_client_that_initializes_gets_folds() {
    let gateway = Setup::new().with_key().start_with(CLUSTER);
    gateway.drain("tux5", "fan").json();
    assert_eq!(
        gateway.ask_as("moab", "CMD=INITIALIZE ARG=USEHOSTEXP=N EPORT=0"),
        "SC=0 RESPONSE=EPORT=0 USEHOSTEXP=N"
    );

    let later = format!("CMD=GETNODES ARG={}:ALL", now().0 + 5);
    assert_eq!(
        gateway.ask_as("moab", &later),
        "SC=0 ARG=3#gpu[01-02],tux[1-4]:STATE=Idle;#tux5:STATE=Drained;CAT=\"fan\";#tux[6-12]:STATE=Idle;"
    );
    assert_has(
        gateway.ask_as("moab", "CMD=GETNODES ARG=0:ALL"),
        "#gpu[01-02]:STATE=Idle;CCLASS=[gpu:32];FEATURE=ib:nvlink;GRES=gpu:a100:4;CMEMORY=64000;CDISK=500;CPROC=32;#",
    );
    assert_has(gateway.ask(&later), "SC=0 ARG=14#gpu01:STATE=Idle;#gpu02:");
}

#[test]
fn the_time_of_a_request_decides_how_much_is_said() {
    let gateway = Setup::new().start_with(CLUSTER);
    let imported = now().0;
    wait_until("the next second", || now().0 > imported);

    gateway.drain("tux3", "fan").json();
    let at = |time: i64| gateway.ask(&format!("CMD=GETNODES ARG={time}:tux4"));
    assert_eq!(at(now().0 + 1), "SC=0 ARG=1#tux4:STATE=Idle;");
    assert!(at(imported + 1).contains("FEATURE=ib;") && !at(imported + 1).contains("CPROC"));

    gateway
        .send(Method::PATCH, "/v1/nodes/tux4", r#"{"cpus": 6}"#)
        .json();
    assert_has(at(imported + 1), "CPROC=6;");
}

#[test]
fn named_nodes_come_sorted_and_hidden_ones_never() {
    let gateway = Setup::new()
        .set("hide_partition_nodes", "gpu,debug")
        .start_with(CLUSTER);
    gateway.import("NodeName=later State=FUTURE").json();
    let reply = gateway.ask(&format!(
        "CMD=GETNODES ARG={}:tux10:tux[9-10]:gpu01:later:nobody",
        now().0 + 5
    ));
    assert_eq!(reply, "SC=0 ARG=2#tux9:STATE=Idle;#tux10:STATE=Idle;");
    assert_has(gateway.ask("CMD=GETNODES ARG=0:tux1"), "CCLASS=[batch:8];");
    assert_eq!(gateway.ask("CMD=GETNODES ARG=0:all"), "SC=0 ARG=0#");
}

#[test]
fn text_cannot_forge_a_field_or_a_record() {
    let gateway = Setup::new().start_with(CLUSTER);
    gateway.drain("tux1", "a\";#evil:STATE=Idle;\n\\").json();
    gateway
        .send(
            Method::PATCH,
            "/v1/nodes/tux1",
            r#"{"features": ["FRQ:2.1;#x"], "os": "Li;nux 6.1"}"#,
        )
        .json();
    let reply = gateway.ask("CMD=GETNODES ARG=0:tux1");
    assert_has(&reply, "CAT=\"a ;#evil:STATE=Idle;  \";");
    assert_has(&reply, "OS=Li_nux;FEATURE=FRQ_2_1__x;");
}

#[test]
fn each_bad_request_gets_its_code() {
    let gateway = Setup::new().with_key().start_with(CLUSTER);
    let signed = |data| frame(KEY, now().0, "maui", data);
    for (request, code) in [
        ("0000x012\nCMD=GETNODES".to_owned(), -240),
        ("00000000\n".into(), -244),
        ("00000100\nshort".into(), -246),
        ("99999999\n".into(), -236),
        (
            frame(KEY, now().0 - 400, "maui", "CMD=GETNODES ARG=0:ALL"),
            -350,
        ),
        (signed("CMD=DANCE"), -300),
        (signed("CMD=GETNODES ARG=ALL"), -300),
        (signed("CMD=GETNODES ARG=0:n[1-99999999999]"), -300),
        (signed("CMD=JOBADDTASK ARG=1"), -810),
        (signed("CMD=STARTJOB ARG=1 TASKLIST=tux1"), -700),
    ] {
        assert_has(
            exchange(&gateway.wiki, &request).unwrap(),
            &format!("DT=SC={code} RESPONSE="),
        );
    }
    assert_eq!(gateway.ask("CMD=GETJOBS ARG=0:ALL"), "SC=0 ARG=0#");
}

#[test]
fn a_stranger_is_refused_and_gets_nothing_signed() {
    let gateway = Setup::new().with_key().start_with(CLUSTER);
    for request in [
        frame(Key(1), 0, "maui", "CMD=GETNODES ARG=0:ALL"),
        "CMD=GETNODES ARG=0:ALL\n".into(),
    ] {
        let reply = exchange(&gateway.wiki, request).unwrap();
        assert!(
            reply.contains("SC=-422") && !reply.contains("CK=") && !reply.contains("tux"),
            "{reply}"
        );
    }
    assert_has(
        gateway.get("/metrics").text,
        "wikigate_refusals_total{frontend=\"wiki\",code=\"-422\"} 2",
    );
    assert_has(gateway.setup.log(), "from 127.0.0.1");
    assert!(!gateway.setup.log().contains(&KEY.0.to_string()));
}

#[test]
fn without_a_key_it_serves_nodes_alone_and_on_loopback_alone() {
    let gateway = Setup::new().start_with(CLUSTER);
    let line = exchange(
        &gateway.wiki,
        format!("CMD=GETNODES ARG={}:tux1\n", now().0 + 5),
    )
    .unwrap();
    assert_eq!(line, "SC=0 ARG=1#tux1:STATE=Idle;\n");
    assert_has(gateway.ask("CMD=CANCELJOB ARG=1 TYPE=ADMIN"), "SC=-420");

    for setup in [Setup::new(), Setup::new().with_key()] {
        assert_has(
            run_failing(&mut setup.set("wiki", "0.0.0.0:0").command(&["serve"])),
            "wiki_peers",
        );
    }
}

#[test]
fn a_peer_that_is_not_listed_hears_nothing() {
    let gateway = Setup::new()
        .with_key()
        .set("wiki_peers", "192.0.2.0/24")
        .start_with(CLUSTER);
    let request = frame(KEY, now().0, "maui", "CMD=GETNODES ARG=0:ALL");

    // The gateway closes without reading, which the system may turn into a reset.
    match exchange(&gateway.wiki, request) {
        Ok(reply) => assert_eq!(reply, ""),
        Err(error) => assert_ne!(error.kind(), ErrorKind::ConnectionRefused),
    }
    assert_has(
        gateway.get("/metrics").text,
        "frontend=\"wiki\",code=\"-420\"} 1",
    );
    assert_has(gateway.setup.log(), "the address is not in wiki_peers");
}

#[test]
fn idle_connections_hold_nobody_up_and_sigterm_lets_a_request_finish() {
    let mut gateway = Setup::new().start_with(CLUSTER);
    let idle: Vec<_> = (0..300)
        .map(|_| TcpStream::connect(&gateway.wiki).unwrap())
        .collect();
    let mut slow = TcpStream::connect(&gateway.wiki).unwrap();
    slow.write_all(b"CMD=GETNODES ").unwrap();
    assert_has(gateway.ask("CMD=GETNODES ARG=0:ALL"), "SC=0 ARG=14#");

    drop(idle);
    gateway.process.signal(Signal::TERM);
    wait_until("the listener to close", || {
        TcpStream::connect(&gateway.wiki).is_err()
    });

    slow.write_all(b"ARG=0:ALL\n").unwrap();
    let mut reply = String::new();
    slow.read_to_string(&mut reply).unwrap();
    assert_has(reply, "SC=0 ARG=14#");
    assert!(gateway.process.0.wait().unwrap().success());
}

#[test]
fn a_peer_that_keeps_guessing_the_key_is_closed_on_for_a_while() {
    let gateway = Setup::new().with_key().start_with(CLUSTER);
    let is_answered = |key| {
        let request = frame(key, now().0, "maui", "CMD=GETNODES ARG=0:tux1");
        !exchange(&gateway.wiki, request).unwrap().is_empty()
    };

    let answered = (1..=200).filter(|guess| is_answered(Key(*guess))).count();
    assert!(
        (10..20).contains(&answered),
        "{answered} guesses were checked"
    );
    wait_until("the end of the block", || is_answered(KEY));
}

#[test]
fn a_client_that_asks_with_a_time_is_no_longer_taken_for_maui() {
    let gateway = Setup::new()
        .with_key()
        .start_with("NodeName=n1 CPUs=4 State=IDLE");
    let is_told_as_maui = |client, time| {
        let reply = gateway.ask_as(client, &format!("CMD=GETNODES ARG={time}:ALL"));
        reply.contains("APROC=")
    };

    assert!(is_told_as_maui("moab", 0));
    assert!(!is_told_as_maui("moab", 1));
    assert!(!is_told_as_maui("moab", 0));
    assert!(is_told_as_maui("maui", 0));
    assert_has(
        gateway.setup.log(),
        "moab@127.0.0.1 has asked with a time other than 0",
    );
}

#[test]
fn a_sites_wiki_conf_gives_the_key_and_moabs_dialect_from_the_first_request() {
    let setup = Setup::new();
    let conf = "\u{feff}# From 2009.\r\nAuthKey=987654321\r\nHostFormat=2\r\nHidePartitionNodes=login\r\nJobPriority=hold\r\n";
    let path = setup.write("wiki.conf", conf);
    let gateway = setup
        .set("wiki_conf", path)
        .start_with("NodeName=n[1-3] CPUs=4 State=IDLE\nPartitionName=login Nodes=n3");

    let nodes = || gateway.ask_as("moab", "CMD=GETNODES ARG=0:ALL");
    assert_eq!(
        nodes(),
        "SC=0 ARG=1#n[1-2]:STATE=Idle;CMEMORY=1;CDISK=0;CPROC=4;"
    );

    gateway.ask_as("moab", "CMD=INITIALIZE ARG=USEHOSTEXP=F");
    assert_has(nodes(), "SC=0 ARG=2#n1:");
}

#[test]
fn moabs_dialect_outlasts_a_restart_of_the_gateway() {
    let mut gateway = Setup::new().with_key().start_with(CLUSTER);
    gateway.ask_as("moab", "CMD=INITIALIZE ARG=USEHOSTEXP=N EPORT=0");

    gateway.restart();
    assert_has(
        gateway.ask_as("moab", "CMD=GETNODES ARG=0:ALL"),
        "#gpu[01-02]:",
    );
    assert_has(gateway.ask("CMD=GETNODES ARG=0:ALL"), "#gpu01:");
}

#[test]
fn maui_is_told_of_no_more_classes_than_it_holds() {
    let partitions: String = (1..=20)
        .map(|index| format!("PartitionName=p{index} Nodes=n1\n"))
        .collect();
    let gateway = Setup::new().start_with(&format!("NodeName=n1 CPUs=1 State=IDLE\n{partitions}"));

    assert_eq!(
        gateway.ask("CMD=GETNODES ARG=0:ALL").matches("[p").count(),
        2 * 15
    );
    assert_has(
        gateway.get("/metrics").text,
        "wikigate_maui_left_out{what=\"classes\"} 5",
    );
    assert_has(gateway.setup.log(), "not told of 5 partitions");
}
