//! Messages over mutual TLS: a length, and then the message in postcard's encoding.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use rustls::pki_types::ServerName;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpStream, ToSocketAddrs},
    sync::Semaphore,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::{broadcast::Errand, enrolment::Application, report::Sealed};
use wikigate_core::hostlist::Name;

/// Enough for the list of a broadcast to a million nodes.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;
pub const SMALL_MESSAGE_BYTES: usize = 16 << 10;
pub const REPORTS_BYTES: usize = 8 << 20;

/// The first message on a connection. Variants are told apart by position, so new ones go last.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// To the gateway, which answers with a certificate.
    Enrol(Application),
    /// To the gateway, which answers with a place in the tree.
    Hello {
        name: Name,
        port: u16,
        /// Every report that it makes from now on has a higher one.
        sequence: u64,
    },
    /// To a collector or the gateway, which answers with the tree's epoch.
    Reports {
        sender: Name,
        reports: Vec<Sealed>,
    },
    /// From the gateway to a quiet agent, which answers with a report.
    Ask,
    Broadcast(Errand),
}

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{why}")]
pub struct Refusal {
    pub why: String,
    /// Trying again, or trying another gateway, is of no use.
    pub is_final: bool,
}

pub async fn connect(
    tls: &TlsConnector,
    address: impl ToSocketAddrs,
    identity: &str,
) -> Result<TlsStream<TcpStream>> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(tls
        .connect(ServerName::try_from(identity.to_owned())?, stream)
        .await?)
}

/// One request and its answer, on a connection of their own.
pub async fn call<T: DeserializeOwned>(
    tls: &TlsConnector,
    address: impl ToSocketAddrs,
    identity: &str,
    request: &Request,
    patience: Duration,
) -> Result<T> {
    within(patience, async {
        let mut stream = connect(tls, address, identity).await?;
        send(&mut stream, request).await?;
        Ok(receive::<Result<T, Refusal>>(&mut stream, SMALL_MESSAGE_BYTES).await??)
    })
    .await
}

pub async fn within<T>(patience: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(patience, work)
        .await
        .map_err(|_| anyhow!("timed out"))?
}

pub async fn send(stream: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> Result<()> {
    write_frame(stream, &postcard::to_stdvec(message)?).await
}

pub async fn receive<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> Result<T> {
    postcard::from_bytes(&read_frame(stream, limit).await?).context("the message cannot be read")
}

/// The first message on a connection. The large ones of all connections together fit one budget.
pub async fn receive_request(
    stream: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> Result<Request> {
    static BUDGET: Semaphore = Semaphore::const_new(MAX_MESSAGE_BYTES);
    let length = read_length(stream, limit).await?;
    let _memory = BUDGET
        .acquire_many(if length > SMALL_MESSAGE_BYTES {
            length as u32
        } else {
            0
        })
        .await?;
    postcard::from_bytes(&read_content(stream, length).await?).context("the request cannot be read")
}

pub async fn write_frame(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> Result<()> {
    let length = u32::try_from(bytes.len())?.to_be_bytes();
    stream
        .write_all_buf(&mut bytes::Buf::chain(&length[..], bytes))
        .await?;
    Ok(stream.flush().await?)
}

pub async fn read_frame(stream: &mut (impl AsyncRead + Unpin), limit: usize) -> Result<Bytes> {
    let length = read_length(stream, limit).await?;
    read_content(stream, length).await
}

async fn read_length(stream: &mut (impl AsyncRead + Unpin), limit: usize) -> Result<usize> {
    let length = stream.read_u32().await.context("the connection ended")? as usize;
    ensure!(
        length <= limit,
        "a message is over the limit of {limit} bytes"
    );
    Ok(length)
}

/// Memory is taken as the bytes arrive, not as they are announced.
async fn read_content(stream: &mut (impl AsyncRead + Unpin), length: usize) -> Result<Bytes> {
    let (mut bytes, mut rest) = (
        Vec::with_capacity(length.min(1 << 20)),
        stream.take(length as u64),
    );
    while bytes.len() < length {
        ensure!(
            rest.read_buf(&mut bytes)
                .await
                .context("the connection ended")?
                > 0,
            "the connection ended"
        );
    }
    Ok(bytes.into())
}
