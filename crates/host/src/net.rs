//! Listening, TLS and shutdown, as every server here does them.

use std::{io, net::SocketAddr, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    signal::unix::{SignalKind, signal},
    sync::{OwnedSemaphorePermit, Semaphore},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

/// For each listener. Further connections wait in the system's queue.
pub const MAX_CONNECTIONS: u32 = 4096;
const KEEPALIVE: socket2::TcpKeepalive =
    socket2::TcpKeepalive::new().with_time(Duration::from_secs(60));
/// What the system queues for a reader that stalls. At its default of 4 MiB, 600 such readers use
/// up the TCP memory of a machine with 24 GB, and other connections are reset.
#[cfg(target_os = "linux")]
const UNSENT_BYTES: u32 = 256 << 10;
/// Longer than a job command takes.
const DRAIN_WITHIN: Duration = Duration::from_secs(9);
/// An error such as a lack of file descriptors would otherwise repeat at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(200);

pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    let bind = || {
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };

        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(MAX_CONNECTIONS)
    };

    bind().with_context(|| format!("cannot listen on {address}"))
}

/// Serves each connection in a task of its own until `stop`, and then lets those in progress
/// finish. A connection that is handed to another task no longer counts against the limit.
pub async fn accept<F>(
    listener: TcpListener,
    stop: &CancellationToken,
    serve: impl Fn(TcpStream, SocketAddr) -> F,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS as usize));

    while let Some(accepted) = stop.run_until_cancelled(next(&listener, &permits)).await {
        match accepted {
            Ok((permit, stream, peer)) => {
                let connection = serve(stream, peer);
                tokio::spawn(async move {
                    connection.await;
                    drop(permit);
                });
            }
            Err(error) => {
                warn!("cannot accept a connection: {error}");
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }

    drop(listener);
    let drained = tokio::time::timeout(DRAIN_WITHIN, permits.acquire_many(MAX_CONNECTIONS)).await;
    if drained.is_err() {
        debug!("connections that are still open are cut off");
    }
}

async fn next(
    listener: &TcpListener,
    permits: &Arc<Semaphore>,
) -> io::Result<(OwnedSemaphorePermit, TcpStream, SocketAddr)> {
    let permit = permits.clone().acquire_owned().await;
    let permit = permit.map_err(io::Error::other)?;

    let (stream, peer) = listener.accept().await?;
    tune(&stream);

    // On an IPv6 listener, an IPv4 peer has a mapped address.
    let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
    Ok((permit, stream, peer))
}

/// Makes a connection send at once, and queue little.
pub fn tune(stream: &TcpStream) {
    let set_options = || {
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(stream).set_tcp_notsent_lowat(UNSENT_BYTES)?;
        // A step's connection may be silent for days, and must still end if its peer has vanished.
        socket2::SockRef::from(stream).set_tcp_keepalive(&KEEPALIVE)?;
        stream.set_nodelay(true)
    };

    if let Err(error) = set_options() {
        debug!(%error, "a connection keeps the system's default options");
    }
}

/// The one provider of TLS.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but sqlx uses it too, and one is enough"
)]
pub fn crypto() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn tls_acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect)
        .with_context(|| {
            format!(
                "cannot read a PEM certificate from {}",
                certificate.display()
            )
        })?;
    let key = PrivateKeyDer::from_pem_file(key)
        .with_context(|| format!("cannot read a PEM key from {}", key.display()))?;

    let config = ServerConfig::builder_with_provider(crypto().into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .context("tls_cert and tls_key cannot be used together")?;

    Ok(Arc::new(config).into())
}

/// Returns a token that is cancelled on SIGTERM or SIGINT.
pub fn stop_signal() -> io::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let stop = CancellationToken::new();
    let signalled = stop.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        signalled.cancel();
    });

    Ok(stop)
}
