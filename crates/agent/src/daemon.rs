use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use sd_notify::NotifyState;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::{
    Identity,
    broadcast::{Folders, Relay},
    reporter::Reporter,
};
use wikigate_core::hostlist::Name;
use wikigate_host::{files, net};
use wikigate_wire::{
    message as wire,
    message::{MAX_MESSAGE_BYTES, Refusal, Request},
    trust,
};

const REQUEST_WITHIN: Duration = Duration::from_secs(60);

pub struct Options {
    pub name: Name,
    /// As `host:port`. They are tried in turn.
    pub gateways: Vec<String>,
    pub listen: SocketAddr,
    pub state_dir: PathBuf,
    pub token: Option<String>,
    pub token_file: Option<PathBuf>,
    /// The only folders that a broadcast may write under.
    pub write_under: Vec<PathBuf>,
    /// The file system whose size is reported.
    pub disk_path: PathBuf,
}

struct Daemon {
    acceptor: TlsAcceptor,
    reporter: Reporter,
    relay: Relay,
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(options: Options) -> Result<()> {
    ensure!(
        options
            .write_under
            .iter()
            .all(|folder| folder.is_absolute()),
        "--write-under takes absolute paths"
    );
    rustix::fs::statvfs(&options.disk_path)
        .with_context(|| format!("cannot measure {}", options.disk_path.display()))?;
    files::create_private_folder(&options.state_dir)?;
    let (listener, stop) = (net::listen(options.listen)?, net::stop_signal()?);
    let address = listener.local_addr()?;
    let Some(identity) = stop
        .run_until_cancelled(Identity::obtain(&options, address.port()))
        .await
        .transpose()?
    else {
        return Ok(());
    };
    let tls = trust::connector(&identity.credentials.authority, Some(&identity.credentials))?;
    let folders = Folders::new(
        options.write_under.clone(),
        options.state_dir.join("broadcasts"),
    )?;
    let daemon = Arc::new(Daemon {
        acceptor: trust::acceptor(&identity.credentials, false)?,
        relay: Relay {
            name: identity.name.clone(),
            key: identity.node_key,
            folders: folders.into(),
            tls: tls.clone(),
        },
        reporter: Reporter::new(options, identity.node_key, address.port(), tls),
    });
    tracing::info!("the agent of {} listens on {address}", identity.name);
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    let connections = net::accept(listener, &stop, |stream, peer| {
        let daemon = daemon.clone();
        async move {
            if let Err(error) = daemon.answer(stream).await {
                tracing::warn!("a request from {peer} failed: {error:#}");
            }
        }
    });
    tokio::join!(connections, stop.run_until_cancelled(daemon.reporter.run()));
    Ok(())
}

impl Daemon {
    async fn answer(&self, stream: TcpStream) -> Result<()> {
        let mut stream = wire::within(REQUEST_WITHIN, async {
            Ok(self.acceptor.accept(stream).await?)
        })
        .await?;
        match wire::within(
            REQUEST_WITHIN,
            wire::receive_request(&mut stream, MAX_MESSAGE_BYTES),
        )
        .await?
        {
            Request::Reports { reports, .. } => {
                wire::send(&mut stream, &self.reporter.collect(reports)).await
            }
            Request::Ask => {
                wire::send(&mut stream, &Ok::<_, Refusal>(self.reporter.measure()?)).await
            }
            Request::Broadcast(errand) => self.relay.take_part(stream, errand).await,
            Request::Enrol(_) | Request::Hello { .. } => bail!("that is a request for the gateway"),
        }
    }
}
