//! What one node that has been taken over can do, and cannot.

use std::{fs, time::Duration};

use reqwest::Method;
use wikigate_agent::{Identity, broadcast::Outcome};
use wikigate_wire::{
    broadcast::{Errand, Receipt, Terms},
    enrolment::Place,
    message as wire,
    message::Request,
    permit::{Parcel, Permit},
    report::{Hardware, Report, Sealed, sequence_at},
    trust::{GATEWAY, connector},
};

use super::{call_as, fleet};
use crate::support::{
    agents::{FOLDER, Fleet},
    assert_has, run_failing, wait_until,
};

#[test]
fn an_agent_cannot_pose_as_another() {
    let fleet = fleet(32);
    let (thief, gateway) = (Identity::read(&fleet.state("n01")).unwrap(), &fleet.gateway);
    let report = |name: &str| {
        let hardware = Hardware {
            cpus: 0,
            memory_mb: 1,
            disk_mb: 1,
            arch: "forged".into(),
            os: "forged".into(),
        };
        let report = Report {
            name: name.parse().unwrap(),
            sequence: u64::MAX,
            hardware,
            load: 0.0,
            free_memory_mb: 0,
        };
        Sealed::new(report, &thief.node_key)
    };
    let hello = Request::Hello {
        name: "n02".parse().unwrap(),
        port: 1,
        sequence: 0,
    };
    assert_has(
        call_as::<Place>(&thief, &gateway.agents, GATEWAY, &hello)
            .unwrap_err()
            .to_string(),
        "not enrolled with this certificate",
    );
    let reports = Request::Reports {
        sender: thief.name.clone(),
        reports: ["n02", "n77", "n01"].map(report).into(),
    };
    call_as::<u64>(&thief, &gateway.agents, GATEWAY, &reports).unwrap();
    wait_until("its own report", || gateway.node("n01")["arch"] == "forged");
    assert_eq!(
        [gateway.hostlist("state=idle"), gateway.hostlist("")],
        ["n[02-32]", "n[01-32]"]
    );

    // It has seen the enrolment token, which n02 has used.
    fs::remove_dir_all(fleet.state("n02")).unwrap();
    assert_has(
        run_failing(&mut fleet.agent_command("n02", &[])),
        "has enrolled or was revoked",
    );
    assert_has(
        run_failing(&mut fleet.agent_command("login1", &[])),
        "not for login1",
    );
}

#[test]
fn a_collector_cannot_replay_a_report_after_a_restart_of_the_gateway_or_of_its_node() {
    let mut fleet = fleet(2);
    let [collector, node] = ["n01", "n02"].map(|name| Identity::read(&fleet.state(name)).unwrap());
    let hardware = Hardware {
        cpus: 0,
        memory_mb: 1,
        disk_mb: 1,
        arch: "old".into(),
        os: "old".into(),
    };
    let sequence = sequence_at(jiff::Timestamp::now());
    let saved = Report {
        name: node.name.clone(),
        sequence,
        hardware,
        load: 0.0,
        free_memory_mb: 0,
    };
    let replay = |fleet: &Fleet| {
        let reports = vec![Sealed::new(saved.clone(), &node.node_key)];
        let request = Request::Reports {
            sender: collector.name.clone(),
            reports,
        };
        wait_until("the gateway", || {
            call_as::<u64>(&collector, &fleet.gateway.agents, GATEWAY, &request).is_ok()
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
    assert_eq!(
        [
            &fleet.gateway.node("n02")["state"],
            &fleet.gateway.node("n02")["arch"]
        ],
        ["down", std::env::consts::ARCH]
    );
}

#[test]
fn a_token_expires_and_a_revoked_agent_is_not_heard() {
    let mut fleet = fleet(2);
    fleet.token = fleet
        .gateway
        .cli(&["agents", "invite", "n03", "--expires=1s"]);
    fleet.gateway.cli(&["agents", "revoke", "n01"]);
    assert!(!fleet.gateway.cli(&["agents", "list"]).contains("n01"));
    wait_until("a refusal", || {
        fleet.gateway.setup.log().contains("refused an agent")
    });
    assert_eq!(fleet.gateway.hostlist("state=down"), "n01");
    std::thread::sleep(Duration::from_secs(1));
    assert_has(
        run_failing(&mut fleet.agent_command("n03", &[])),
        "has expired",
    );
}

#[test]
fn a_forwarder_can_neither_alter_nor_start_nor_replay_a_broadcast() {
    let fleet = fleet(32);
    let (old, new) = (permit(&fleet, b"old"), permit(&fleet, b"new"));
    let forward = |permit: &Permit, block: &[u8]| forward(&fleet, permit, block);
    for corrupt in [
        &b"nEw\0"[..],
        b"ne\0",
        b"newer\0",
        b"\xff\xff\xff\xffnew\x01",
        b"new\x09",
    ] {
        assert!(
            matches!(forward(&new, corrupt), Ok(Outcome::Missed(_))),
            "{corrupt:?}"
        );
    }
    let mut altered = permit(&fleet, b"new");
    altered.manifest.parcel.destination += "-elsewhere";
    forward(&altered, b"new\0").unwrap_err();
    assert_eq!(fs::read_dir(fleet.file("n02", "")).unwrap().count(), 0);

    assert_eq!(forward(&new, b"new\0").unwrap(), Outcome::Written);
    assert!(
        matches!(forward(&old, b"old\0"), Ok(Outcome::Failed(why)) if why.contains("later broadcast"))
    );
    assert_eq!(fs::read(fleet.file("n02", "a")).unwrap(), b"new");
}

fn permit(fleet: &Fleet, content: &[u8]) -> Permit {
    let (destination, size, hash) = (
        format!("{FOLDER}/a"),
        content.len() as u64,
        blake3::hash(content).to_string(),
    );
    let parcel = Parcel {
        destination,
        size,
        hash,
        mode: 0o644,
        modified: None,
        force: true,
        make_folder: false,
    };
    let reply = fleet.gateway.send(
        Method::POST,
        "/v1/broadcasts?nodes=n02",
        serde_json::to_string(&parcel).unwrap(),
    );
    serde_json::from_value(reply.json()).unwrap()
}

/// Plays n01, passing one block on to n02.
fn forward(fleet: &Fleet, permit: &Permit, block: &[u8]) -> anyhow::Result<Outcome> {
    let (own, target, timeout) = (
        Identity::read(&fleet.state("n01"))?.credentials,
        &permit.targets[0],
        Duration::from_secs(60),
    );
    let terms = Terms {
        manifest: permit.manifest.clone(),
        with_content: true,
        timeout,
        idle: timeout,
    };
    tokio::runtime::Runtime::new()?.block_on(async {
        let tls = connector(&own.authority, Some(&own))?;
        let mut stream =
            wire::connect(&tls, target.contact.address, &target.contact.identity).await?;
        wire::send(
            &mut stream,
            &Request::Broadcast(Errand {
                terms,
                ticket: target.ticket,
                below: Vec::new(),
            }),
        )
        .await?;
        for frame in [block, &[]] {
            wire::write_frame(&mut stream, frame).await?;
        }
        Ok(wire::receive::<Vec<Receipt>>(&mut stream, 4096)
            .await?
            .remove(0)
            .outcome)
    })
}
