//! Clients and servers that stop half way.

use std::{
    io::{Read, Write},
    net::TcpStream,
    process::Stdio,
    thread,
};

use rustix::process::Signal;

use crate::{
    CLUSTER,
    support::{Process, Setup, assert_has, gateway::TOKEN, run_failing, wait_until},
};

on_both_databases!(
    stalled_readers_of_a_backup_hold_up_no_write,
    a_stalled_restore_holds_up_no_write,
    a_crowd_of_history_readers_holds_up_no_write,
);

fn status_line(stream: &mut TcpStream) -> String {
    let mut bytes = [0; 12];
    stream.read_exact(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

fn stalled_readers_of_a_backup_hold_up_no_write(setup: Setup) {
    let gateway = setup.start_with(CLUSTER);

    // The backup must be larger than what the system buffers for a reader.
    let padding = "x".repeat(4000);
    setup.execute(&format!(
        "WITH RECURSIVE numbers (n) AS \
         (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 2000) \
         INSERT INTO secrets SELECT 'padding' || n, '{padding}' FROM numbers"
    ));

    let mut readers: Vec<_> = (0..12)
        .map(|_| gateway.open("GET /v1/backup", TOKEN, 0))
        .collect();
    for reader in &mut readers {
        assert_eq!(status_line(reader), "HTTP/1.1 200");
    }
    assert_eq!(gateway.drain("tux1", "a later fan").json()["changed"], 1);
    assert_eq!(gateway.history("").len(), 2);

    let mut backup = String::new();
    readers[11].read_to_string(&mut backup).unwrap();
    assert!(backup.contains("{\"end\":") && !backup.contains("a later fan"));
}

fn a_stalled_restore_holds_up_no_write(setup: Setup) {
    let gateway = setup.start_with(CLUSTER);
    let backup = gateway.get("/v1/backup").text;
    let (first_half, second_half) = backup.as_bytes().split_at(backup.len() / 2);

    let mut restore = gateway.open("POST /v1/restore?replace", TOKEN, backup.len());
    restore.write_all(first_half).unwrap();
    for node in ["tux1", "tux2", "tux3"] {
        assert_eq!(gateway.drain(node, "fan").json()["changed"], 1);
    }

    restore.write_all(second_half).unwrap();
    assert_eq!(status_line(&mut restore), "HTTP/1.1 200");
    assert_eq!(gateway.hostlist("state=drained"), "");
}

fn a_crowd_of_history_readers_holds_up_no_write(setup: Setup) {
    let rows: String = (0..2000)
        .map(|number| format!("n{number},{}\n", 1000 + number))
        .collect();
    let gateway = setup.start_with(&format!("name,memory_mb\n{rows}"));

    thread::scope(|scope| {
        for _ in 0..32 {
            scope.spawn(|| assert!(!gateway.history("nodes=n[1-2000000]").is_empty()));
        }
        for number in 0..10 {
            assert_eq!(
                gateway.drain(&format!("n{number}"), "fan").json()["changed"],
                1
            );
        }
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_write_whose_caller_has_given_up_is_not_applied_later() {
    let gateway = Setup::on_postgres().start_with(CLUSTER);
    let postgres = gateway.setup.postgres.clone().unwrap();
    let count_where = |condition: &str| {
        postgres.sql(&format!(
            "SELECT count(*) FROM pg_stat_activity WHERE {condition}"
        ))
    };

    // This holds the writers' lock, as another replica's restore would.
    let mut restore = postgres.psql("UPDATE head SET revision = revision; SELECT pg_sleep(600)");
    let _restore = Process::spawn(restore.stderr(Stdio::null()).stdout(Stdio::null()));
    wait_until("the lock", || count_where("wait_event = 'PgSleep'") == "1");

    let body = r#"{"reason": "too late"}"#;
    let mut drain = gateway.open("POST /v1/nodes/tux1/drain", TOKEN, body.len());
    drain.write_all(body.as_bytes()).unwrap();
    wait_until("the write to wait", || {
        count_where("wait_event_type = 'Lock'") == "1"
    });

    // The server closes its end once it has dropped the request.
    drain.shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(drain.read(&mut [0]).unwrap(), 0);

    postgres
        .sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'");
    gateway.drain("tux2", "fan").json();
    assert_eq!(gateway.hostlist("state=drained"), "tux2");
}

#[test]
fn the_commands_give_up_on_a_frozen_server() {
    let gateway = Setup::new().start_with(CLUSTER);
    gateway.process.signal(Signal::STOP);

    thread::scope(|scope| {
        for (arguments, message) in [
            (&["nodes"][..], "has stopped answering\n"),
            (
                &["drain", "tux1", "--reason", "fan"],
                "the change may still take effect",
            ),
        ] {
            let mut command = gateway.command(arguments);
            scope.spawn(move || assert_has(run_failing(&mut command), message));
        }
    });
}

#[test]
fn a_command_whose_answer_is_lost_says_that_it_may_have_worked() {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", server.local_addr().unwrap());
    let hang_up = thread::spawn(move || status_line(&mut server.accept().unwrap().0));

    let mut command = Setup::new().command(&["token", "revoke", "panel", "--url", &url]);
    assert_has(run_failing(&mut command), "may have taken effect");
    assert_has(hang_up.join().unwrap(), "DELETE");
}
