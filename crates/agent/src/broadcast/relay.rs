use std::sync::Arc;

use anyhow::{Result, bail};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::mpsc,
};
use tokio_rustls::TlsConnector;

use super::{
    Errand, Folders, MAX_BLOCK_BYTES, Outcome, Receipt,
    fan::{Fan, QUEUE},
};
use wikigate_core::hostlist::Name;
use wikigate_host::now;
use wikigate_wire::{message as wire, report::NodeKey};

/// How long a ticket can be used, in seconds.
pub(super) const TICKET_LIFETIME: i64 = 6 * 3600;

/// An agent's part in broadcasts.
pub(crate) struct Relay {
    pub name: Name,
    pub key: NodeKey,
    pub folders: Arc<Folders>,
    pub tls: TlsConnector,
}

impl Relay {
    pub async fn take_part(
        &self,
        mut upstream: impl AsyncRead + AsyncWrite + Unpin,
        Errand {
            terms,
            ticket,
            below,
        }: Errand,
    ) -> Result<()> {
        let manifest = terms.manifest.clone();
        if self.key.seal("ticket", &manifest) != ticket {
            bail!("the broadcast has no ticket from the gateway");
        }
        let receipt_key = self.key.seal("receipt key", &manifest).into();
        let has_expired = now().0.saturating_sub(manifest.issued / 1_000_000) > TICKET_LIFETIME;
        let fan = Fan::open(&self.tls, &terms, if has_expired { &[] } else { &below });
        let (queue, mut blocks) = mpsc::channel(QUEUE);
        let (folders, with_content) = (self.folders.clone(), terms.with_content);
        // A node that cannot write still forwards.
        let own = tokio::task::spawn_blocking(move || {
            match (!has_expired).then(|| folders.examine(&manifest)) {
                None => {
                    Outcome::Failed("the ticket has expired, or this node's clock is wrong".into())
                }
                Some(Outcome::Lacking) if with_content => {
                    folders.write(&manifest, std::iter::from_fn(|| blocks.blocking_recv()))
                }
                Some(known) => known,
            }
        });
        if with_content {
            loop {
                let block = wire::within(
                    terms.idle,
                    wire::read_frame(&mut upstream, MAX_BLOCK_BYTES + 1),
                )
                .await?;
                if block.is_empty() {
                    break;
                }
                fan.push(&block).await;
                let _ = queue.send(block).await;
            }
        }
        drop(queue);
        let (mut receipts, outcome) = (fan.close().await, own.await?);
        if with_content {
            tracing::info!(
                "broadcast to {:?}: {outcome:?}",
                terms.manifest.parcel.destination
            );
        }
        receipts.push(Receipt {
            name: self.name.clone(),
            seal: Some(Receipt::seal(receipt_key, &outcome)),
            outcome,
        });
        wire::within(terms.idle, wire::send(&mut upstream, &receipts)).await
    }
}
