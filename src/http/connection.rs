use std::{net::IpAddr, time::Duration};

use axum::Router;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    time::timeout,
};
use tokio_io_timeout::TimeoutWriter;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use crate::service::Services;
use wikigate_host::net;

/// For a TLS handshake, for a request's headers, and for an idle connection.
const HEAD_WITHIN: Duration = Duration::from_secs(30);
/// A reader that takes nothing for this long is dropped.
const STALL: Duration = Duration::from_secs(30);
/// The most that is queued for one reader, and the largest request head.
const BUFFER_BYTES: usize = 128 << 10;

/// Where a request came from.
#[derive(Debug, Clone, Copy)]
pub(super) struct Peer {
    pub address: IpAddr,
    pub is_private: bool,
}

/// Checks the settings, and gives the future that serves until `stop`.
pub fn serve(
    listener: TcpListener,
    service: Services,
    stop: CancellationToken,
) -> anyhow::Result<impl Future<Output = ()>> {
    let files = service
        .settings
        .tls_cert
        .as_deref()
        .zip(service.settings.tls_key.as_deref());
    let tls = files
        .map(|(certificate, key)| net::tls_acceptor(certificate, key))
        .transpose()?;
    let router = super::router(service, stop.clone())?;
    Ok(async move {
        net::accept(listener, &stop, |stream, peer| {
            let (tls, router, stop) = (tls.clone(), router.clone(), stop.clone());
            let peer = Peer {
                address: peer.ip(),
                is_private: tls.is_some() || peer.ip().is_loopback(),
            };
            let mut stream = TimeoutWriter::new(stream);
            stream.set_timeout(Some(STALL));
            async move {
                let Some(tls) = tls else {
                    return converse(Box::pin(stream), peer, router, stop).await;
                };
                if let Some(Ok(Ok(stream))) = stop
                    .run_until_cancelled(timeout(HEAD_WITHIN, tls.accept(Box::pin(stream))))
                    .await
                {
                    converse(stream, peer, router, stop).await;
                }
            }
        })
        .await;
    })
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: Peer,
    router: Router,
    stop: CancellationToken,
) {
    let service = router.map_request(move |mut request: hyper::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(peer);
        request
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_WITHIN)
        .max_buf_size(BUFFER_BYTES);
    let mut connection = std::pin::pin!(
        builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service))
    );
    // A child token keeps the connections from contending for one lock.
    if stop
        .child_token()
        .run_until_cancelled(connection.as_mut())
        .await
        .is_none()
    {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
