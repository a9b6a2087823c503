//! Passes an errand and its blocks to the first node of each subtree, and gathers the receipts.

use anyhow::Result;
use bytes::Bytes;
use tokio::{net::TcpStream, sync::mpsc, task::JoinSet};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{Errand, Outcome, Receipt, Stop, Terms, height};
use wikigate_wire::{message as wire, message::Request};

/// Blocks that may wait for one receiver. They are shared, so this bounds the memory of the whole node.
pub(super) const QUEUE: usize = 4;
/// How many nodes of a subtree are tried as its first. The source finds another way to the rest.
const HEADS: usize = 4;
const RECEIPT_BYTES: usize = 1024;

pub(super) struct Fan {
    queues: Vec<mpsc::Sender<Bytes>>,
    branches: JoinSet<Vec<Receipt>>,
}

impl Fan {
    pub fn open(tls: &TlsConnector, terms: &Terms, mut stops: &[Stop]) -> Self {
        let mut fan = Self {
            queues: Vec::new(),
            branches: JoinSet::new(),
        };
        while let Some(first) = stops.first() {
            let subtree;
            (subtree, stops) = stops.split_at(first.below.min(stops.len() - 1) + 1);
            let (queue, blocks) = mpsc::channel(QUEUE);
            fan.queues.push(queue);
            fan.branches
                .spawn(branch(tls.clone(), terms.clone(), subtree.to_vec(), blocks));
        }
        fan
    }

    /// Waits for the slowest branch that is still alive. Returns how many took the block.
    pub async fn push(&self, block: &Bytes) -> u64 {
        let mut copies = 0;
        for queue in &self.queues {
            copies += u64::from(queue.send(block.clone()).await.is_ok());
        }
        copies
    }

    pub async fn close(mut self) -> Vec<Receipt> {
        self.queues.clear();
        let mut receipts = Vec::new();
        while let Some(branch) = self.branches.join_next().await {
            receipts.extend(branch.unwrap_or_default());
        }
        receipts
    }
}

async fn branch(
    tls: TlsConnector,
    terms: Terms,
    stops: Vec<Stop>,
    blocks: mpsc::Receiver<Bytes>,
) -> Vec<Receipt> {
    let missed = |stop: &Stop, what: &str, error: anyhow::Error| Receipt {
        name: stop.name.clone(),
        outcome: Outcome::Missed(format!("{what}: {}", error.root_cause())),
        seal: None,
    };
    let mut receipts = Vec::new();
    for (at, head) in stops.iter().enumerate().take(HEADS) {
        match wire::within(
            terms.timeout / HEADS as u32,
            wire::connect(&tls, head.contact.address, &head.contact.identity),
        )
        .await
        {
            Ok(stream) => {
                let errand = Errand {
                    terms,
                    ticket: head.ticket,
                    below: stops[at + 1..].to_vec(),
                };
                receipts.extend(
                    deliver(stream, errand, blocks)
                        .await
                        .unwrap_or_else(|error| vec![missed(head, "its agent broke off", error)]),
                );
                break;
            }
            Err(error) => receipts.push(missed(head, "its agent cannot be reached", error)),
        }
    }
    receipts
}

async fn deliver(
    mut stream: TlsStream<TcpStream>,
    errand: Errand,
    mut blocks: mpsc::Receiver<Bytes>,
) -> Result<Vec<Receipt>> {
    // A forwarder gets longer than those below it, so that it is they who time out when one of them stalls.
    let patience = errand
        .terms
        .timeout
        .saturating_mul(1 + 2 * height(&errand.below));
    let (count, with_content) = (errand.below.len() + 1, errand.terms.with_content);
    // Hashing a file that is there, or flushing a new one, takes time that grows with it: allow for 50 MB a second.
    let last_word = patience.saturating_add(std::time::Duration::from_secs(
        errand.terms.manifest.parcel.size / 50_000_000,
    ));
    wire::within(
        patience,
        wire::send(&mut stream, &Request::Broadcast(errand)),
    )
    .await?;
    if with_content {
        while let Some(block) = blocks.recv().await {
            wire::within(patience, wire::write_frame(&mut stream, &block)).await?;
        }
        wire::within(patience, wire::write_frame(&mut stream, &[])).await?;
    }
    wire::within(last_word, wire::receive(&mut stream, count * RECEIPT_BYTES)).await
}
