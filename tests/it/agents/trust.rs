//! What a node that has been taken over can do, and what it cannot.

use std::{fs, thread::sleep, time::Duration};

use wikigate_agent::Enrolment;
use wikigate_wire::{
    Connection, Connector, Endpoint, GatewayRequest, RefusalKind, Result,
    enrolment::Assignment,
    report::{Epoch, Hardware, Report, SealedReport, Sequence},
};

use super::{check_in, endpoint_of, holders, reporting_fleet, take_over};
use crate::support::{
    agents::{Fleet, converse},
    assert_has, run, run_failing, wait_until,
};

/// A report that would drain a node, and give it the architecture `forged`.
fn harmful_report(node: &str, author: &Enrolment, sequence: Sequence) -> SealedReport {
    let report = Report {
        health_failure: None,
        sequence,
        hardware: Hardware {
            cpus: 0,
            memory_mb: 1,
            disk_mb: 1,
            arch: "forged".into(),
            os: "forged".into(),
        },
        load: 0.0,
        free_memory_mb: 0,
    };

    SealedReport::new(node.parse().unwrap(), &report, &author.node_key).unwrap()
}

fn send_reports(fleet: &Fleet, collector: &Enrolment, reports: &[SealedReport]) -> Result<Epoch> {
    let request = GatewayRequest::Reports {
        sender: collector.name.clone(),
        reports: reports.into(),
    };
    fleet.call_as(collector, &request)
}

fn connect(caller: &Connector, agent: &Endpoint) -> Result<()> {
    converse(Connection::to_agent(caller, agent)).map(drop)
}

#[test]
fn an_agent_cannot_pose_as_another() {
    let mut fleet = reporting_fleet(3);
    let thief = fleet.enrolment("n01");

    let posing = fleet.call_as::<Assignment>(&thief, &check_in("n02", 1));
    assert_has(
        posing.unwrap_err().to_string(),
        "not enrolled with this certificate",
    );

    fleet.agents.remove("n01");
    let reports =
        ["n02", "n77", "n01"].map(|node| harmful_report(node, &thief, Sequence(u64::MAX)));
    send_reports(&fleet, &thief, &reports).unwrap();
    wait_until("its own report", || {
        fleet.gateway.node("n01")["arch"] == "forged"
    });
    assert_eq!(fleet.gateway.hostlist("state=idle"), "n[02-03]");
    assert_eq!(fleet.gateway.hostlist(""), "n[01-03]");

    // It has seen the enrolment token, which n02 has used.
    fs::remove_dir_all(fleet.state("n02")).unwrap();
    let enrol = |node| run_failing(&mut fleet.agent_command(node, &[]));
    assert_has(enrol("n02"), "has enrolled or was revoked");
    assert_has(enrol("login1"), "not for login1");
}

#[test]
fn a_collector_cannot_replay_a_report_after_a_restart_of_the_gateway_or_of_its_node() {
    let mut fleet = reporting_fleet(2);
    let collector = fleet.enrolment("n01");
    let sequence = Sequence::at(wikigate_host::now_micros());
    let saved = [harmful_report("n02", &fleet.enrolment("n02"), sequence)];
    let replay = |fleet: &Fleet| {
        wait_until("the gateway", || {
            send_reports(fleet, &collector, &saved).is_ok()
        });
    };

    fleet.start_agent("n02", &[]);
    fleet.agents.remove("n02");
    replay(&fleet);
    wait_until("the silence", || {
        fleet.gateway.hostlist("state=idle") == "n01"
    });

    fleet.gateway.restart();
    replay(&fleet);
    wait_until("later reports", || {
        fleet.gateway.node("n01")["load"].is_number()
    });

    let node = fleet.gateway.node("n02");
    assert_eq!(node["state"], "down");
    assert_eq!(node["arch"], std::env::consts::ARCH);
}

#[test]
fn a_token_expires_and_a_revoked_agent_is_not_heard() {
    let mut fleet = reporting_fleet(2);
    fleet.token = fleet
        .gateway
        .cli(&["agents", "invite", "n03", "--expires=1s"]);

    fleet.gateway.cli(&["agents", "revoke", "n01"]);
    assert!(!fleet.gateway.cli(&["agents", "list"]).contains("n01"));
    wait_until("a refusal", || {
        fleet.gateway.setup.log().contains("refused an agent")
    });
    assert_eq!(fleet.gateway.hostlist("state=down"), "n01");

    sleep(Duration::from_secs(1));
    assert_has(
        run_failing(&mut fleet.agent_command("n03", &[])),
        "has expired",
    );
}

#[test]
fn an_agent_that_is_revoked_or_replaced_opens_no_connection_to_the_others() {
    let mut fleet = reporting_fleet(5);
    let other = endpoint_of(&fleet, "n03");
    let expect_shut_out = |caller: &Connector| {
        wait_until("the new generation", || {
            connect(caller, &other).is_err_and(|it| it.is_refusal(RefusalKind::StaleMembership))
        });
    };

    let revoked = take_over(&mut fleet, "n01");
    connect(&revoked, &other).unwrap();
    fleet.gateway.cli(&["agents", "revoke", "n01"]);
    expect_shut_out(&revoked);

    let enrolment = fleet.enrolment("n01");
    let renewal = fleet.call_as::<Assignment>(&enrolment, &check_in("n01", 1));
    assert!(renewal.unwrap_err().is_refusal(RefusalKind::Denied));
    for caller in [
        Connector::new(&enrolment.credentials),
        Connector::anonymous(&enrolment.credentials.authority),
    ] {
        let error = connect(&caller.unwrap(), &other).unwrap_err();
        assert_has(error.to_string(), "agents do not accept this certificate");
    }

    let replaced = take_over(&mut fleet, "n02");
    connect(&replaced, &other).unwrap();
    fs::remove_dir_all(fleet.state("n02")).unwrap();
    fleet.token = fleet.gateway.cli(&["agents", "invite", "n02"]);
    fleet.start_agent("n02", &[]);
    expect_shut_out(&replaced);

    // The others renew their certificates by themselves.
    let source = fleet.gateway.setup.write("source", "text");
    run(&mut fleet.bcast(&source, "a", &["-w", "n[02-05]", "--treewidth=1"]));
    assert_eq!(holders(&fleet, "a", b"text"), 4);
}
