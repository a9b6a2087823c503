//! What a forwarder, or the holder of a permit, can do to a broadcast, and what it cannot.

use std::{fs, time::Duration};

use reqwest::Method;
use wikigate::api::{BroadcastFile, Permit};
use wikigate_wire::{
    AgentRequest, Connection, Connector, Encoded, NodeKey, Result, SMALL_MESSAGE_BYTES, Seal,
    broadcast::{
        Delivery, Event, Manifest, Mode, Offer, Options, Plan, Precedence, Progress, Receipt,
        Statement,
    },
};

use super::{file_count, fleet, take_over};
use crate::support::{
    agents::{FOLDER, Fleet, converse},
    assert_has,
};

const BLOCK_BYTES: usize = 1024;

#[test]
fn a_forwarder_can_neither_alter_nor_start_nor_replay_a_broadcast() {
    let mut fleet = fleet(2);
    let forwarder = take_over(&mut fleet, "n01");
    let old = permit(&fleet, "n02", b"old");
    let new = permit(&fleet, "n02", b"new");

    for damaged in [&b"nEw\0"[..], b"ne\0", b"new\x01", b"new\x09", b""] {
        let delivery = forward(&forwarder, &new, damaged).unwrap();
        assert!(matches!(delivery, Delivery::Missed(_)), "{damaged:?}");
    }
    forward(&forwarder, &new, b"newer\0").unwrap_err();

    let mut altered = permit(&fleet, "n02", b"new");
    let mut manifest = encoded(&altered).decode().unwrap();
    manifest.file.destination += "-elsewhere";
    altered.manifest.encoded = Encoded::new(&manifest).unwrap().bytes().into();
    let error = forward(&forwarder, &altered, b"new\0").unwrap_err();
    assert_has(error.to_string(), "the ticket is not valid");
    assert_eq!(file_count(&fleet, "n02"), 0);

    assert_eq!(
        forward(&forwarder, &new, b"new\0").unwrap(),
        Delivery::Written
    );
    let replayed = forward(&forwarder, &old, b"old\0").unwrap();
    assert_has(format!("{replayed:?}"), "later broadcast");
    assert_eq!(fs::read(fleet.file("n02", "a")).unwrap(), b"new");
}

#[test]
fn a_permits_certificate_serves_its_own_broadcast_and_nothing_else() {
    let fleet = fleet(1);
    let own = permit(&fleet, "n01", b"own");
    let other = permit(&fleet, "n01", b"other");
    let source = Connector::new(&own.credentials.clone().into()).unwrap();

    let error = forward(&source, &other, b"other\0").unwrap_err();
    assert_has(error.to_string(), "this certificate is for something else");

    let probe = AgentRequest::Probe {
        epoch: Default::default(),
    };
    for request in [
        probe,
        AgentRequest::Reports {
            reports: Vec::new(),
        },
    ] {
        let endpoint = own.targets[0].endpoint.clone().into();
        let answer: Result<()> = converse(async {
            let mut connection = Connection::to_agent(&source, &endpoint).await?;
            connection.call(&request).await
        });
        assert_has(
            answer.unwrap_err().to_string(),
            "does not allow that request",
        );
    }

    assert_eq!(forward(&source, &own, b"own\0").unwrap(), Delivery::Written);
}

#[test]
fn a_node_carries_on_from_the_blocks_that_its_last_upstream_sent() {
    let mut fleet = fleet(2);
    let forwarder = take_over(&mut fleet, "n01");
    let content = [[1; BLOCK_BYTES], [2; BLOCK_BYTES]].concat();
    let permit = permit(&fleet, "n02", &content);
    let block = |byte| [&[byte; BLOCK_BYTES][..], &[0]].concat();

    let delivery = converse(async {
        let (mut first, _) = open_link(&forwarder, &permit, 1).await?;
        first.sender.send_frame(&block(1)).await?;
        while !matches!(next_event(&mut first).await?, Event::Progress(it) if it.received > 0) {}

        let outranked = open_link(&forwarder, &permit, 0).await.err().unwrap();
        assert_has(outranked.to_string(), "another forwarder has taken over");

        let (mut second, progress) = open_link(&forwarder, &permit, 2).await?;
        assert_eq!(progress.received, BLOCK_BYTES as u64);
        second.sender.send_frame(&block(2)).await?;
        await_delivery(&mut second, &permit).await
    });

    assert_eq!(delivery.unwrap(), Delivery::Written);
    assert_eq!(fs::read(fleet.file("n02", "a")).unwrap(), content);
}

/// Asks for a broadcast to the file `a` on one node.
pub(super) fn permit(fleet: &Fleet, node: &str, content: &[u8]) -> Permit {
    let file = BroadcastFile {
        destination: format!("{FOLDER}/a"),
        size: content.len() as u64,
        hash: blake3::hash(content).to_string(),
        mode: 0o644,
        modified: None,
        force: true,
        make_folder: false,
        nodes: None,
    };

    let path = format!("/v1/broadcasts?nodes={node}");
    let body = serde_json::to_string(&file).unwrap();
    serde_json::from_value(fleet.gateway.send(Method::POST, &path, body).json()).unwrap()
}

fn encoded(permit: &Permit) -> Encoded<Manifest> {
    Encoded::from_bytes(permit.manifest.encoded.clone().into())
}

/// Passes one block to the permit's node. A plain block ends in a zero byte.
fn forward(upstream: &Connector, permit: &Permit, block: &[u8]) -> Result<Delivery> {
    converse(async {
        let (mut link, _) = open_link(upstream, permit, 0).await?;
        link.sender.send_frame(block).await?;
        await_delivery(&mut link, permit).await
    })
}

async fn open_link(
    upstream: &Connector,
    permit: &Permit,
    attempt: u32,
) -> Result<(Connection, Progress)> {
    let target = &permit.targets[0];
    let mut link = Connection::to_agent(upstream, &target.endpoint.clone().into()).await?;

    let offer = Offer {
        manifest: encoded(permit),
        ticket: Seal::from_bytes(&target.ticket),
    };
    link.call::<()>(&AgentRequest::Broadcast(offer)).await?;

    let plan = Plan {
        options: Options {
            mode: Mode::Transfer,
            block_bytes: BLOCK_BYTES,
            compress: false,
            timeout: Duration::from_secs(60),
        },
        precedence: Precedence::default().then(attempt),
        below: Vec::new(),
    };
    let progress = link.call(&plan).await?;

    Ok((link, progress))
}

async fn await_delivery(link: &mut Connection, permit: &Permit) -> Result<Delivery> {
    loop {
        if let Event::Receipt(Receipt { statement, .. }) = next_event(link).await?
            && let Statement::Sealed(sealed) = statement
        {
            return sealed.open(&NodeKey(permit.targets[0].receipt_key));
        }
    }
}

async fn next_event(link: &mut Connection) -> Result<Event> {
    link.receiver.receive(SMALL_MESSAGE_BYTES).await
}
