//! Listening, and TLS, as every server here does them.

use std::{io, net::SocketAddr, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::Semaphore,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

/// For each listener. Further connections wait in the system's queue.
pub const MAX_CONNECTIONS: u32 = 4096;
/// What the system queues for a reader that stalls. At its default of 4 MiB, 600 such readers use up the TCP memory
/// of a machine with 24 GB, and other connections are reset.
const UNSENT_BYTES: u32 = 256 << 10;
/// Longer than a job command takes.
const DRAIN_WITHIN: Duration = Duration::from_secs(9);

pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(MAX_CONNECTIONS)
    };
    bind().with_context(|| format!("cannot listen on {address}"))
}

/// Serves each connection in a task of its own until `stop`, and then lets those in progress finish.
pub async fn accept<F>(
    listener: TcpListener,
    stop: &CancellationToken,
    serve: impl Fn(TcpStream, SocketAddr) -> F,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS as usize));
    let next = async || {
        let permit = permits
            .clone()
            .acquire_owned()
            .await
            .map_err(io::Error::other)?;
        listener.accept().await.map(|accepted| (permit, accepted))
    };
    while let Some(accepted) = stop.run_until_cancelled(next()).await {
        match accepted {
            Ok((permit, (stream, peer))) => {
                let _ = stream.set_nodelay(true);
                #[cfg(target_os = "linux")]
                let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(UNSENT_BYTES);
                let connection = serve(
                    stream,
                    SocketAddr::new(peer.ip().to_canonical(), peer.port()),
                );
                tokio::spawn(async move {
                    connection.await;
                    drop(permit);
                });
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
    }
    drop(listener);
    let _ = tokio::time::timeout(DRAIN_WITHIN, permits.acquire_many(MAX_CONNECTIONS)).await;
}

/// The one provider of TLS.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but sqlx uses it too, and one provider is enough"
)]
pub fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn tls_acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
    let chain = chain.with_context(|| {
        format!(
            "cannot read a PEM certificate from {}",
            certificate.display()
        )
    })?;
    let key = PrivateKeyDer::from_pem_file(key)
        .with_context(|| format!("cannot read a PEM key from {}", key.display()))?;
    let config = rustls::ServerConfig::builder_with_provider(crypto().into())
        .with_safe_default_protocol_versions()?;
    let config = config.with_no_client_auth().with_single_cert(chain, key);
    Ok(Arc::new(config.context("tls_cert and tls_key cannot be used together")?).into())
}

/// Cancelled on SIGTERM or SIGINT.
pub fn stop_signal() -> io::Result<CancellationToken> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let stop = CancellationToken::new();
    let guard = stop.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        drop(guard);
    });
    Ok(stop)
}
