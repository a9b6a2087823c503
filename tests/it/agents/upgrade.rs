//! Agents and gateways of release 0.1. `tests/data/0.1-agent/` holds what that release stored for
//! one enrolled agent, n01, whose keys are used nowhere else.

use std::{fs, net::TcpListener, sync::Arc};

use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use wikigate_host::net::crypto;
use wikigate_wire::{Credentials, Version};

use super::{fleet, holders};
use crate::support::{Setup, agents::Fleet, assert_has, run, run_failing, wait_until};

const IDENTITY: &str = include_str!("../../data/0.1-agent/identity.json");
const GATEWAY_ROWS: &str = include_str!("../../data/0.1-agent/gateway.sql");

on_both_databases!(an_agent_that_enrolled_with_0_1_reports_and_takes_and_forwards_a_broadcast);

fn an_agent_that_enrolled_with_0_1_reports_and_takes_and_forwards_a_broadcast(setup: Setup) {
    // A first start makes the tables.
    drop(setup.start());
    setup.execute(GATEWAY_ROWS);

    let mut fleet = Fleet::start(setup, 0);
    fs::create_dir_all(fleet.state("n01")).unwrap();
    fs::write(fleet.state("n01").join("identity.json"), IDENTITY).unwrap();
    fleet.start_agent("n01", &[]);
    fleet.start_agent("n02", &[]);
    fleet.await_reports(2);

    let enrolments = fleet.gateway.history("action=enrol");
    assert_eq!(enrolments.len(), 1);
    assert_eq!(enrolments[0]["nodes"], "n02");

    let source = fleet.gateway.setup.write("source", "text");
    run(&mut fleet.bcast(&source, "a", &["-w", "n[01-02]", "--treewidth=1"]));
    assert_eq!(holders(&fleet, "a", b"text"), 2);
}

fn mismatch() -> String {
    let ours = Version::ours();
    format!("the peer runs wikigate 0.1 (agent protocol 1), and this is {ours}")
}

fn certificate(pem: &str) -> CertificateDer<'static> {
    CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()
}

/// 0.1 shows itself by naming no application protocol in the handshake, as this caller does.
#[test]
fn the_gateway_logs_both_versions_when_an_agent_of_0_1_calls() {
    let fleet = fleet(1);
    let mut roots = RootCertStore::empty();
    let authority = fleet.enrolment("n01").credentials.authority;
    roots.add(certificate(&authority)).unwrap();

    let config = ClientConfig::builder_with_provider(crypto().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let name = "gateway.wikigate".try_into().unwrap();
    let mut caller = ClientConnection::new(Arc::new(config), name).unwrap();

    let mut stream = std::net::TcpStream::connect(&fleet.gateway.agents).unwrap();
    caller.complete_io(&mut stream).unwrap();
    wait_until("the warning", || {
        fleet.gateway.setup.log().contains(&mismatch())
    });
}

#[test]
fn bcast_names_both_versions_when_a_node_has_an_agent_of_0_1() {
    let mut fleet = fleet(1);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let enrolment = fleet.enrolment("n01");

    fleet.agents.remove("n01");
    let moved = super::check_in("n01", listener.local_addr().unwrap().port());
    fleet
        .call_as::<serde::de::IgnoredAny>(&enrolment, &moved)
        .unwrap();
    std::thread::spawn(move || shake_hands_like_0_1(&listener, &enrolment.credentials));

    let source = fleet.gateway.setup.write("source", "text");
    let said = run_failing(&mut fleet.bcast(&source, "a", &["-w", "n01"]));
    assert_has(said, &mismatch());
}

fn shake_hands_like_0_1(listener: &TcpListener, own: &Credentials) {
    let key = PrivateKeyDer::from_pem_slice(own.key.as_bytes()).unwrap();
    let config = ServerConfig::builder_with_provider(crypto().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate(&own.certificate)], key)
        .unwrap();
    let config = Arc::new(config);

    for mut stream in listener.incoming().flatten() {
        // The caller hangs up as soon as it knows the version.
        let _ = ServerConnection::new(config.clone())
            .unwrap()
            .complete_io(&mut stream);
    }
}
