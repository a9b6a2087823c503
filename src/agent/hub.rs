//! The gateway's listener for agents.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::{StreamExt, stream};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tokio_util::sync::CancellationToken;

use super::wire::{self, REPORTS_BYTES, Refusal, Request, SMALL_MESSAGE_BYTES};
use crate::{
    hostlist::Name,
    net,
    report::Sealed,
    service::{Error, Service},
    trust,
};

const PATIENCE: Duration = Duration::from_secs(20);
const ASKED_AT_ONCE: usize = 512;

/// Makes the gateway's certificate, and gives the future that serves until `stop`.
pub async fn serve(
    listener: TcpListener,
    service: Arc<Service>,
    stop: CancellationToken,
) -> Result<impl Future<Output = ()>> {
    let tls = Arc::new(arc_swap::ArcSwap::from_pointee(Tls::new(&service).await?));
    Ok(async move {
        let connections = net::accept(listener, &stop, |stream, peer| {
            let (acceptor, service) = (tls.load().acceptor.clone(), service.clone());
            async move {
                if let Err(error) = wire::within(PATIENCE, answer(&service, acceptor, stream, peer)).await {
                    tracing::debug!("an agent's connection from {peer} failed: {error:#}");
                }
            }
        });
        let watch = async {
            loop {
                tokio::time::sleep((service.settings.report_interval.0 / 4).min(Duration::from_secs(2))).await;
                // A restored backup brings its own authority.
                if service.authority().await.is_ok_and(|authority| authority.certificate != tls.load().authority)
                    && let Ok(renewed) = Tls::new(&service).await
                {
                    tls.store(renewed.into());
                }
                ask_the_quiet(&service, &tls.load_full().connector).await;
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
    async fn new(service: &Service) -> Result<Self> {
        let own = service.authority().await?.credentials(trust::GATEWAY)?;
        Ok(Self {
            acceptor: trust::acceptor(&own, true)?,
            connector: trust::connector(&own.authority, Some(&own))?,
            authority: own.authority,
        })
    }
}

async fn answer(service: &Arc<Service>, acceptor: TlsAcceptor, stream: TcpStream, peer: SocketAddr) -> Result<()> {
    let mut stream = acceptor.accept(stream).await?;
    let certificate = stream.get_ref().1.peer_certificates().and_then(|chain| chain.first().cloned());
    let request =
        wire::receive_request(&mut stream, if certificate.is_some() { REPORTS_BYTES } else { SMALL_MESSAGE_BYTES })
            .await?;
    let is = |name: &Name| match service.agent_identity(name)?.zip(certificate.as_ref()) {
        Some((identity, certificate)) if trust::is_for(certificate, &identity) => Ok(()),
        _ => Err(Error::Invalid(format!(
            "{name} is not enrolled with this certificate: to enrol again, remove the agent's identity.json, and give it a new token"
        ))),
    };
    let refuse = |error: Error| {
        let is_final = !matches!(error, Error::Unavailable(_));
        if is_final {
            service.metrics.refused("agents", 403);
            tracing::warn!("refused an agent at {}: {error}", peer.ip());
        }
        Refusal { why: error.to_string(), is_final }
    };
    match request {
        Request::Enrol(application) => {
            wire::send(&mut stream, &service.enrol(application, peer.ip()).await.map_err(refuse)).await
        }
        Request::Hello { name, port, sequence } => {
            let place =
                async { is(&name).map(|()| service.greet(&name, SocketAddr::new(peer.ip(), port), sequence))?.await };
            wire::send(&mut stream, &place.await.map_err(refuse)).await
        }
        Request::Reports { sender, reports } => {
            wire::send(&mut stream, &is(&sender).and_then(|()| service.hear(reports)).map_err(refuse)).await
        }
        Request::Ask | Request::Broadcast(_) => anyhow::bail!("that is a request for an agent"),
    }
}

/// A node is marked only if it does not answer the gateway itself, so no collector can have it marked.
async fn ask_the_quiet(service: &Arc<Service>, tls: &TlsConnector) {
    let patience = service.settings.report_interval.0.clamp(Duration::from_secs(2), Duration::from_secs(5));
    let asking = stream::iter(service.overdue_agents()).map(async |(name, contact)| {
        if let Ok(sealed) = wire::call::<Sealed>(tls, contact.address, &contact.identity, &Request::Ask, patience).await
        {
            let _ = service.hear_answer(&name, sealed);
        }
        name
    });
    let mut asked = asking.buffer_unordered(ASKED_AT_ONCE).ready_chunks(ASKED_AT_ONCE);
    while let Some(names) = asked.next().await {
        if let Err(error) = service.mark_silent(names).await {
            tracing::debug!("silent nodes were not marked: {error}");
        }
    }
}
