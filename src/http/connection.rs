//! From an accepted socket to requests: TLS, and the time limits of a connection.

use std::{
    net::{Ipv4Addr, SocketAddr},
    pin::{Pin, pin},
    sync::Arc,
    time::Duration,
};

use axum::Router;
use futures_util::future::join_all;
use hyper::{body::Incoming, server::conn::http1};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream, UnixListener, UnixStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;
use tracing::{debug, warn};
use wikigate_host::{
    net,
    quota::{Grant, Quota},
    socket_owner,
};

use super::from_jobs;
pub(super) use super::peer::{Peer, Source};
use crate::{local_socket, service::Services};

/// For a TLS handshake, for a request's headers, and for an idle connection.
const HEAD_WITHIN: Duration = Duration::from_secs(30);
/// A reader that takes nothing for this long is dropped.
const STALL: Duration = Duration::from_secs(30);
/// The most that is queued for one reader, and the largest request head.
const BUFFER_BYTES: usize = 128 << 10;
const MAX_LOCAL_CONNECTIONS: usize = 4096;

#[derive(Clone)]
struct Server {
    router: Router,
    tls: Option<TlsAcceptor>,
    stop: CancellationToken,
    /// The connections of this machine's users, by uid.
    over_tcp: Quota<u32>,
    over_local_socket: Quota<u32>,
}

/// Checks the settings, and gives the future that serves until `stop`.
pub fn serve(
    listener: TcpListener,
    services: Services,
    is_demo: bool,
    stop: CancellationToken,
) -> anyhow::Result<impl Future<Output = ()>> {
    let tls = match (&services.settings.tls_cert, &services.settings.tls_key) {
        (Some(certificate), Some(key)) => Some(net::tls_acceptor(certificate, key)?),
        _ => None,
    };
    let local_listeners = match services.jobs.takes_submissions() && !is_demo {
        true => local_socket::listen(services.settings.http.port())?,
        false => Vec::new(),
    };

    let api_calls = services.fleet.api_calls();
    let jobs = services.jobs.clone();
    let server = Server {
        router: super::router(services, is_demo, stop.clone())?,
        tls,
        stop,
        over_tcp: Quota::new(net::MAX_CONNECTIONS.into()),
        over_local_socket: Quota::new(MAX_LOCAL_CONNECTIONS as u64),
    };

    Ok(async move {
        let serve_one = |stream, client| server.clone().serve(stream, client);
        let local = local_listeners.into_iter().map(|listener| {
            server
                .stop
                .run_until_cancelled(server.accept_users(listener))
        });
        let from_jobs = from_jobs::serve(api_calls, jobs, server.router.clone());
        tokio::join!(
            server.stop.run_until_cancelled(from_jobs),
            net::accept(listener, &server.stop, serve_one),
            join_all(local)
        );
    })
}

impl Server {
    async fn serve(self, stream: TcpStream, client: SocketAddr) {
        let address = client.ip();
        let uid = local_user(&stream, client);
        let place = uid.map(|uid| take_place(&self.over_tcp, uid));
        if matches!(place, Some(None)) {
            return;
        }

        let peer = Peer {
            source: uid.map_or(Source::Address(address), Source::LocalUser),
            address,
            is_private: self.tls.is_some() || address.is_loopback(),
            user: None,
        };
        let stream = with_stall_limit(stream);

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

    async fn accept_users(&self, listener: UnixListener) {
        let permits = Arc::new(Semaphore::new(MAX_LOCAL_CONNECTIONS));
        while let Ok(permit) = permits.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(self.clone().serve_user(stream, permit))),
                Err(error) => {
                    warn!(%error, "cannot accept a connection on the local socket");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn serve_user(self, stream: UnixStream, _permit: OwnedSemaphorePermit) {
        let Ok(uid) = stream.peer_cred().map(|credentials| credentials.uid()) else {
            return;
        };
        let Some(_place) = take_place(&self.over_local_socket, uid) else {
            return;
        };

        let user = local_socket::name_of(uid).await;
        let user =
            user.inspect_err(|error| warn!(%error, "cannot tell who is on the local socket"));
        let peer = Peer {
            address: Ipv4Addr::LOCALHOST.into(),
            is_private: true,
            user: user.ok().flatten(),
            source: Source::LocalUser(uid),
        };
        self.serve_requests(with_stall_limit(stream), peer).await;
    }

    async fn serve_requests(self, stream: impl AsyncRead + AsyncWrite + Unpin, peer: Peer) {
        let address = peer.address;
        let service = self
            .router
            .map_request(move |mut request: hyper::Request<Incoming>| {
                request.extensions_mut().insert(peer.clone());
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
            debug!(%address, %error, "an HTTP connection ended early");
        }
    }
}

fn local_user(stream: &TcpStream, client: SocketAddr) -> Option<u32> {
    let server = stream.local_addr().ok()?;
    let is_local = client.ip().is_loopback() || client.ip() == server.ip().to_canonical();
    if !is_local {
        return None;
    }
    socket_owner::of_client(client, server).ok()?
}

/// Root's connections are not counted: they may be a proxy's, which carry everybody's requests.
fn take_place(connections: &Quota<u32>, uid: u32) -> Option<Grant<u32>> {
    let place = connections.take(&uid, u64::from(uid != 0));
    if place.is_none() {
        debug!(uid, "a connection is closed, since its user has too many");
    }
    place
}

fn with_stall_limit<Stream: AsyncWrite>(stream: Stream) -> Pin<Box<TimeoutWriter<Stream>>> {
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(STALL));
    Box::pin(stream)
}
