//! The gateway's listener for agents.

use std::{
    net::{IpAddr, SocketAddr},
    sync::{Arc, Mutex},
    time::Duration,
};

use foldhash::HashSet;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};
use wikigate_host::{lock, net};
use wikigate_wire::Error;

use super::Fleet;
use crate::service::Result;

/// Agents that await their upgrade call every few seconds. Each is logged only this often.
const LOG_MISMATCH_EVERY: Duration = Duration::from_secs(600);

/// Makes the gateway's certificate, and returns the future that serves until `stop`.
pub async fn serve(
    listener: TcpListener,
    fleet: Arc<Fleet>,
    stop: CancellationToken,
) -> Result<impl Future<Output = ()>> {
    fleet.refresh_trust().await?;

    Ok(async move {
        let log = Arc::new(FailureLog::default());

        let connections = net::accept(listener, &stop, |stream, peer| {
            let fleet = fleet.clone();
            let log = log.clone();
            async move {
                if let Err(error) = fleet.serve_connection(stream, peer).await {
                    log.note(peer, &error);
                }
            }
        });

        tokio::join!(
            connections,
            stop.run_until_cancelled(log.forget_regularly())
        );
    })
}

#[derive(Default)]
struct FailureLog {
    mismatched: Mutex<HashSet<IpAddr>>,
}

impl FailureLog {
    fn note(&self, peer: SocketAddr, error: &Error) {
        let address = peer.ip();
        let is_news = match error {
            Error::VersionMismatch { .. } => lock(&self.mismatched).insert(address),
            _ => false,
        };

        if is_news {
            warn!("refused an agent at {address}: {error}");
        } else {
            debug!("an agent's connection from {peer} failed: {error}");
        }
    }

    async fn forget_regularly(&self) {
        loop {
            tokio::time::sleep(LOG_MISMATCH_EVERY).await;
            lock(&self.mismatched).clear();
        }
    }
}
