use std::{io::Read, net::TcpListener};

use reqwest::Method;
use rustix::process::Signal;

use super::Site;
use crate::support::{Setup, assert_has, run, wait_for, wait_until};

#[test]
#[ignore = "needs Slurm"]
fn slurm_owns_its_nodes_and_a_quiet_poll_writes_nothing() {
    let Site { gateway, slurm } = &Site::start();
    assert_eq!(gateway.hostlist("state=idle"), "n[1-4]");
    assert_eq!(
        gateway.drain("n[1-2]", "say \"hi\"; $(id)").json()["changed"],
        2
    );
    assert_eq!(
        run(&mut slurm.command("sinfo", &["-h", "-R", "-o", "%N %T %E"])),
        "n[1-2] drained say \"hi\"; $(id)\n"
    );
    assert_eq!(gateway.history("action=drain")[0]["actor"], "admin");

    gateway.cli(&["resume", "n[1-4]"]);
    gateway
        .send(Method::PATCH, "/v1/nodes/n1", r#"{"cpus": 9}"#)
        .assert_refused(409, "Slurm owns n1");
    slurm.scontrol(&["update", "NodeName=n4", "State=DOWN", "Reason=smoke"]);
    wait_until("the poll", || {
        gateway.node("n4")["reason"] == "smoke" && gateway.hostlist("state=idle") == "n[1-3]"
    });

    let revision = gateway.get("/v1/status").json()["revision"].take();
    for count in 1..=3 {
        slurm.submit(&[]);
        wait_until("another poll", || {
            gateway.get("/v1/jobs").json()["total"] == count
        });
    }
    assert_eq!(gateway.get("/v1/status").json()["revision"], revision);
}

#[test]
#[ignore = "needs Slurm"]
fn with_slurm_stopped_or_frozen_nothing_is_forgotten_and_the_scheduler_waits() {
    let mut site = Site::with(Setup::new().set("max_age", 4));
    let id = site.submit(&[]);
    for signal in [Signal::STOP, Signal::TERM] {
        site.slurm.controller.as_ref().unwrap().signal(signal);
        site.refuse(&format!("STARTJOB ARG={id} TASKLIST=n1"), -730, "Slurm");
        wait_until("the refusal", || {
            site.gateway
                .ask("CMD=GETNODES ARG=0:ALL")
                .starts_with("SC=-730")
        });
        site.refuse("GETJOBS ARG=0:ALL", -730, "Slurm");
        site.gateway.get("/readyz").assert_refused(503, "Slurm");
        for path in ["/v1/nodes", "/v1/jobs"] {
            let reply = site.gateway.get(path);
            assert!(
                reply.json()["total"] != 0
                    && reply.header("wikigate-age").parse::<u64>().unwrap() >= 4
            );
            assert_has(reply.header("wikigate-stale"), "Slurm");
        }
        match signal {
            Signal::STOP => site.slurm.controller.as_ref().unwrap().signal(Signal::CONT),
            _ => site.slurm.start_controller(&[]),
        }
        site.await_record(&id, "STATE=Idle");
    }
    wait_until("the node", || site.gateway.node("n1")["state"] == "idle");

    site.order(&format!("STARTJOB ARG={id} TASKLIST=n1"));
}

#[test]
#[ignore = "needs Slurm"]
fn events_go_to_the_backup_host_when_the_first_is_away() {
    let backup = TcpListener::bind("127.0.0.2:0").unwrap();
    backup.set_nonblocking(true).unwrap();
    let setup = Setup::new()
        .set("event_host", "127.0.0.1")
        .set("event_backup_host", "127.0.0.2");
    let site = Site::with(
        setup
            .set("event_port", backup.local_addr().unwrap().port())
            .set("event_interval", 1),
    );
    let next = || {
        let mut event = String::new();
        wait_for("an event", || backup.accept().ok())
            .0
            .read_to_string(&mut event)
            .unwrap();
        event
    };
    assert_eq!(next(), "1235\0");

    // The second job comes within the interval, and is told of at its end.
    for _ in 0..2 {
        site.submit(&[]);
        assert_eq!(next(), "1234\0");
    }
    site.slurm
        .scontrol(&["update", "PartitionName=short", "MaxTime=20"]);
    assert_eq!(next(), "1235\0");
}

#[test]
#[ignore = "needs Slurm"]
fn a_node_that_slurm_lacks_is_kept_and_not_offered() {
    let setup = Setup::new();
    drop(
        setup.start_with(
            "NodeName=a1 CPUs=8 RealMemory=900 State=IDLE\nPartitionName=batch Nodes=a1",
        ),
    );
    let site = Site::with(setup);
    assert_eq!(site.gateway.hostlist("partition=batch"), "a1,n[1-4]");
    assert_has(site.gateway.ask("CMD=GETNODES ARG=0:ALL"), "SC=0 ARG=4#n4:");
    assert!(
        site.gateway
            .cli(&["nodes", "-o", "native"])
            .starts_with("n1 ")
    );

    let id = site.submit(&["--exclude=n1"]);
    assert_has(site.record(&id), "HOSTLIST=n2:n3:n4;");
    site.refuse(
        &format!("STARTJOB ARG={id} TASKLIST=a1"),
        -700,
        "a1 is not one of the nodes that run",
    );
    assert_has(site.gateway.setup.log(), "Slurm lacks a1");
}

#[test]
#[ignore = "needs Slurm"]
fn a_drain_through_slurm_keeps_earlier_reasons_and_who_gave_them() {
    let site = Site::start();
    let gateway = &site.gateway;
    let reasons = || {
        run(&mut site
            .slurm
            .command("sinfo", &["-h", "-R", "-S", "N", "-o", "%N %E"]))
    };
    gateway.drain("n2", "bad DIMM").json();

    let outcome = gateway.drain("n[1-3]", "rack work").json();
    assert_eq!(
        [&outcome["kept"][0]["nodes"], &outcome["kept"][0]["reason"]],
        ["n2", "bad DIMM"]
    );
    site.slurm
        .scontrol(&["update", "NodeName=n4", "State=DRAIN", "Reason=smoke"]);
    wait_until("a poll", || gateway.node("n4")["reason"] == "smoke");
    assert_eq!(
        ["n1", "n2", "n4"].map(|name| gateway.node(name)["reason_by"].take()),
        ["admin", "admin", "root"]
    );

    gateway.cli(&["resume", "n[1-4]", "--only-reason", "rack work"]);
    assert_eq!(reasons(), "n2 bad DIMM\nn4 smoke\n");
}
