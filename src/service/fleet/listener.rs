//! The gateway's listener for agents.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::{StreamExt, stream};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tokio_util::sync::CancellationToken;

use super::Fleet;
use crate::service::Error;
use wikigate_core::hostlist::Name;
use wikigate_host::net;
use wikigate_wire::{
    message as wire,
    message::{REPORTS_BYTES, Refusal, Request, SMALL_MESSAGE_BYTES},
};
use wikigate_wire::{report::Sealed, trust};

const PATIENCE: Duration = Duration::from_secs(20);
const ASKED_AT_ONCE: usize = 512;

/// Makes the gateway's certificate, and gives the future that serves until `stop`.
pub async fn serve(
    listener: TcpListener,
    fleet: Arc<Fleet>,
    stop: CancellationToken,
) -> Result<impl Future<Output = ()>> {
    let tls = Arc::new(arc_swap::ArcSwap::from_pointee(Tls::new(&fleet).await?));
    Ok(async move {
        let connections = net::accept(listener, &stop, |stream, peer| {
            let (acceptor, fleet) = (tls.load().acceptor.clone(), fleet.clone());
            async move {
                if let Err(error) =
                    wire::within(PATIENCE, answer(&fleet, acceptor, stream, peer)).await
                {
                    tracing::debug!("an agent's connection from {peer} failed: {error:#}");
                }
            }
        });
        let watch = async {
            loop {
                tokio::time::sleep(
                    (fleet.settings.report_interval.0 / 4).min(Duration::from_secs(2)),
                )
                .await;
                // A restored backup brings its own authority.
                if fleet
                    .authority()
                    .await
                    .is_ok_and(|authority| authority.certificate != tls.load().authority)
                    && let Ok(renewed) = Tls::new(&fleet).await
                {
                    tls.store(renewed.into());
                }
                ask_the_quiet(&fleet, &tls.load_full().connector).await;
            }
        };
        tokio::join!(connections, stop.run_until_cancelled(watch));
    })
}

struct Tls {
    authority: String,
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

impl Tls {
    async fn new(fleet: &Fleet) -> Result<Self> {
        let own = fleet.authority().await?.credentials(trust::GATEWAY)?;
        Ok(Self {
            acceptor: trust::acceptor(&own, true)?,
            connector: trust::connector(&own.authority, Some(&own))?,
            authority: own.authority,
        })
    }
}

async fn answer(
    fleet: &Arc<Fleet>,
    acceptor: TlsAcceptor,
    stream: TcpStream,
    peer: SocketAddr,
) -> Result<()> {
    let mut stream = acceptor.accept(stream).await?;
    let certificate = stream
        .get_ref()
        .1
        .peer_certificates()
        .and_then(|chain| chain.first().cloned());
    let request = wire::receive_request(
        &mut stream,
        if certificate.is_some() {
            REPORTS_BYTES
        } else {
            SMALL_MESSAGE_BYTES
        },
    )
    .await?;
    let is = |name: &Name| match fleet.agent_identity(name)?.zip(certificate.as_ref()) {
        Some((identity, certificate)) if trust::is_for(certificate, &identity) => Ok(()),
        _ => Err(Error::Invalid(format!(
            "{name} is not enrolled with this certificate: to enrol again, remove the agent's identity.json, and give it a new token"
        ))),
    };
    let refuse = |error: Error| {
        let is_final = !matches!(error, Error::Unavailable(_));
        if is_final {
            fleet.metrics.refused("agents", 403);
            tracing::warn!("refused an agent at {}: {error}", peer.ip());
        }
        Refusal {
            why: error.to_string(),
            is_final,
        }
    };
    match request {
        Request::Enrol(application) => {
            wire::send(
                &mut stream,
                &fleet.enrol(application, peer.ip()).await.map_err(refuse),
            )
            .await
        }
        Request::Hello {
            name,
            port,
            sequence,
        } => {
            let place = async {
                is(&name)
                    .map(|()| fleet.greet(&name, SocketAddr::new(peer.ip(), port), sequence))?
                    .await
            };
            wire::send(&mut stream, &place.await.map_err(refuse)).await
        }
        Request::Reports { sender, reports } => {
            wire::send(
                &mut stream,
                &is(&sender)
                    .and_then(|()| fleet.hear(reports))
                    .map_err(refuse),
            )
            .await
        }
        Request::Ask | Request::Broadcast(_) => anyhow::bail!("that is a request for an agent"),
    }
}

/// A node is marked only if it does not answer the gateway itself, so no collector can have it marked.
async fn ask_the_quiet(fleet: &Arc<Fleet>, tls: &TlsConnector) {
    let patience = fleet
        .settings
        .report_interval
        .0
        .clamp(Duration::from_secs(2), Duration::from_secs(5));
    let asking = stream::iter(fleet.overdue_agents()).map(async |(name, contact)| {
        if let Ok(sealed) = wire::call::<Sealed>(
            tls,
            contact.address,
            &contact.identity,
            &Request::Ask,
            patience,
        )
        .await
        {
            let _ = fleet.hear_answer(&name, sealed);
        }
        name
    });
    let mut asked = asking
        .buffer_unordered(ASKED_AT_ONCE)
        .ready_chunks(ASKED_AT_ONCE);
    while let Some(names) = asked.next().await {
        if let Err(error) = fleet.mark_silent(names).await {
            tracing::debug!("silent nodes were not marked: {error}");
        }
    }
}
