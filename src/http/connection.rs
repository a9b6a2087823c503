//! From an accepted socket to requests: TLS, and the time limits of a connection.

use std::{net::IpAddr, pin::pin, time::Duration};

use axum::Router;
use hyper::{body::Incoming, server::conn::http1};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;
use tracing::debug;
use wikigate_host::net;

use crate::service::Services;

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
    /// Whether nobody on the way can read the request: it came over TLS or loopback.
    pub is_private: bool,
}

#[derive(Clone)]
struct Server {
    router: Router,
    tls: Option<TlsAcceptor>,
    stop: CancellationToken,
}

/// Checks the settings, and gives the future that serves until `stop`.
pub fn serve(
    listener: TcpListener,
    services: Services,
    stop: CancellationToken,
) -> anyhow::Result<impl Future<Output = ()>> {
    let tls = match (&services.settings.tls_cert, &services.settings.tls_key) {
        (Some(certificate), Some(key)) => Some(net::tls_acceptor(certificate, key)?),
        _ => None,
    };
    let server = Server {
        router: super::router(services, stop.clone())?,
        tls,
        stop,
    };

    Ok(async move {
        let serve_one =
            |stream, peer: std::net::SocketAddr| server.clone().serve(stream, peer.ip());
        net::accept(listener, &server.stop, serve_one).await;
    })
}

impl Server {
    async fn serve(self, stream: TcpStream, address: IpAddr) {
        let peer = Peer {
            address,
            is_private: self.tls.is_some() || address.is_loopback(),
        };
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(STALL));
        let stream = Box::pin(stream);

        let Some(tls) = &self.tls else {
            return self.serve_requests(stream, peer).await;
        };

        let handshake = timeout(HEAD_WITHIN, tls.accept(stream));
        match self.stop.run_until_cancelled(handshake).await {
            Some(Ok(Ok(stream))) => self.serve_requests(stream, peer).await,
            Some(Ok(Err(error))) => debug!(%address, %error, "a TLS handshake failed"),
            Some(Err(_)) | None => debug!(%address, "a TLS handshake was not finished"),
        }
    }

    async fn serve_requests(self, stream: impl AsyncRead + AsyncWrite + Unpin, peer: Peer) {
        let service = self
            .router
            .map_request(move |mut request: hyper::Request<Incoming>| {
                request.extensions_mut().insert(peer);
                request
            });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_WITHIN)
            .max_buf_size(BUFFER_BYTES)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(service));
        let mut connection = pin!(connection);

        // A child token keeps the connections from contending for one lock.
        let stop = self.stop.child_token();
        let outcome = match stop.run_until_cancelled(connection.as_mut()).await {
            Some(outcome) => outcome,
            None => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };

        if let Err(error) = outcome {
            debug!(address = %peer.address, %error, "an HTTP connection ended early");
        }
    }
}
