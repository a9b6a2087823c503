//! Reading a request, and writing its reply.

use std::{
    io::{self, IoSlice},
    iter,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    task::block_in_place,
    time::timeout,
};
use wikigate_core::wiki::{
    Code, Refusal,
    frame::{self, HEADER_BYTES, MAX_REQUEST_BYTES, Message, Wrap},
};
use wikigate_host::{lock, now};

use super::{Socket, answer::Reply, guesses::Guesser};

const READ_WITHIN: Duration = Duration::from_secs(10);
const WRITE_WITHIN: Duration = Duration::from_secs(30);
const DISCARD_WITHIN: Duration = Duration::from_secs(1);
/// A request up to this size never waits for memory.
const SMALL_REQUEST_BYTES: usize = 64 << 10;
const BYTES_PER_WRITE: usize = 256 << 10;
/// The `AUTH` name of the gateway's replies.
const OWN_AUTH: &str = "wikigate";

/// How to wrap the reply, and the request or why it is refused. `None` for a peer that gets no reply.
type Incoming = Option<(Wrap, Result<Message, Refusal>)>;

impl Socket {
    pub(super) async fn connection(self: Arc<Self>, stream: TcpStream, peer: SocketAddr) {
        if !self.admits(peer.ip()) {
            return self.note_refusal(
                peer.ip(),
                &Code::NotAllowed.because("the address is not in wiki_peers"),
            );
        }

        let mut stream = BufReader::new(stream);
        let (wrap, message) = match timeout(READ_WITHIN, self.read(&mut stream, peer)).await {
            Ok(Ok(None)) => return,
            Ok(Ok(Some(incoming))) => incoming,
            _ => (
                Wrap::Unsigned,
                Err(Code::CutShort.because("the request did not arrive in full within 10 s")),
            ),
        };
        self.metrics.wiki_requests.inc();

        let was_read = message.is_ok();
        let reply = match message {
            Ok(message) => self.answer(peer.ip(), message).await,
            Err(refusal) => Err(refusal),
        };
        self.send(stream.get_mut(), peer.ip(), wrap, reply).await;

        if !was_read {
            // Closing on unread bytes would reset the connection, and the peer might lose the refusal. Whatever comes of
            // reading them, the connection is closed next.
            let _ = timeout(
                DISCARD_WITHIN,
                tokio::io::copy_buf(&mut stream, &mut tokio::io::sink()),
            )
            .await;
        }
    }

    fn admits(&self, address: IpAddr) -> bool {
        match &self.settings.wiki_peers[..] {
            [] => address.is_loopback(),
            listed => listed.iter().any(|peers| peers.0.contains(&address)),
        }
    }

    async fn read(
        &self,
        stream: &mut BufReader<TcpStream>,
        peer: SocketAddr,
    ) -> io::Result<Incoming> {
        // A connection that says nothing is a health check.
        let Some(&first) = stream.fill_buf().await?.first() else {
            return Ok(None);
        };
        if first.is_ascii_alphabetic() {
            return Ok(Some((Wrap::Line, self.read_line(stream).await?)));
        }

        let mut header = [0; HEADER_BYTES];
        stream.read_exact(&mut header).await?;
        let length = match frame::length(&header, MAX_REQUEST_BYTES) {
            Ok(length) => length,
            Err(refusal) => return Ok(Some((Wrap::Unsigned, Err(refusal)))),
        };

        let budgeted = if length > SMALL_REQUEST_BYTES {
            length as u32
        } else {
            0
        };
        let _memory = self.large_requests.acquire_many(budgeted).await;
        let mut payload = vec![0; length];
        stream.read_exact(&mut payload).await?;
        Ok(self.open(&payload, peer))
    }

    async fn read_line(
        &self,
        stream: &mut BufReader<TcpStream>,
    ) -> io::Result<Result<Message, Refusal>> {
        if self.key.is_some() {
            let why = "a key is set, so a request must be framed and signed: try `wikigate wiki`";
            return Ok(Err(Code::BadChecksum.because(why)));
        }

        let mut line = Vec::new();
        stream
            .take(SMALL_REQUEST_BYTES as u64)
            .read_until(b'\n', &mut line)
            .await?;
        if line.len() == SMALL_REQUEST_BYTES {
            return Ok(Err(
                Code::TooBig.because("a bare line is over the limit of 64 KiB: send a frame")
            ));
        }
        Ok(Ok(Message::without_envelope(&line)))
    }

    /// A peer that keeps sending wrong checksums is closed on, without a look at its checksum.
    fn open(&self, payload: &[u8], peer: SocketAddr) -> Incoming {
        let identify = || block_in_place(|| Guesser::of(peer, self.settings.wiki.port()));
        let is_anyone_blocked = lock(&self.guesses).is_anyone_blocked(Instant::now());
        let guesser = is_anyone_blocked.then(identify);
        if guesser.is_some_and(|guesser| lock(&self.guesses).is_blocked(guesser, Instant::now())) {
            self.note_refusal(
                peer.ip(),
                &Code::NotAllowed.because("it has sent too many wrong checksums"),
            );
            return None;
        }

        let (wrap, message) = frame::open(payload, self.key, now());
        let is_wrong = message
            .as_ref()
            .is_err_and(|refusal| refusal.code == Code::BadChecksum as i32);
        if is_wrong && frame::has_checksum(payload) {
            let guesser = guesser.unwrap_or_else(identify);
            lock(&self.guesses).note_wrong(guesser, Instant::now());
        }
        Some((wrap, message))
    }

    async fn send(
        &self,
        stream: &mut TcpStream,
        peer: IpAddr,
        wrap: Wrap,
        mut reply: Result<Reply, Refusal>,
    ) {
        let if_lost = reply.as_mut().ok().and_then(|reply| reply.if_lost.take());
        let parts = reply.and_then(|reply| wrapped(wrap, reply));
        let is_refusal = parts.is_err();
        let parts = parts.or_else(|refusal| {
            self.note_refusal(peer, &refusal);
            wrapped(wrap, Reply::text(refusal.to_string()))
        });

        // A refusal is short, so it always fits a frame.
        let Ok(parts) = parts else { return };
        let written = timeout(WRITE_WITHIN, write(stream, parts))
            .await
            .unwrap_or_else(|late| Err(late.into()));
        if let Err(error) = &written {
            tracing::debug!("a reply did not reach {peer}: {error}");
        }

        if let Some((client, earlier)) = if_lost.filter(|_| is_refusal || written.is_err()) {
            self.jobs.schedulers.update(&client, |known| {
                known.ledger = earlier.ledger;
                known.occupancy = earlier.occupancy;
                known.knowledge = earlier.knowledge;
            });
        }
    }

    fn note_refusal(&self, peer: IpAddr, refusal: &Refusal) {
        self.metrics.refused("wiki", refusal.code);

        let may_log = self.log_budget.check().is_ok();
        if may_log {
            tracing::warn!("refused a Wiki request from {peer}: {refusal}");
        }
    }
}

fn wrapped(wrap: Wrap, reply: Reply) -> Result<impl Iterator<Item = Bytes>, Refusal> {
    let (head, tail) = wrap.around(reply.length, reply.crc, OWN_AUTH, now())?;
    Ok(iter::once(Bytes::from(head))
        .chain(reply.parts)
        .chain([Bytes::from(tail)]))
}

/// Holds only a batch of the parts at a time, however slowly the peer reads.
async fn write(stream: &mut TcpStream, parts: impl Iterator<Item = Bytes>) -> io::Result<()> {
    let mut parts = parts.filter(|part| !part.is_empty());
    loop {
        let batch = next_batch(&mut parts);
        if batch.is_empty() {
            // All is written, and a peer that has read it may have closed already.
            let _ = stream.shutdown().await;
            return Ok(());
        }

        let mut slices: Vec<_> = batch.iter().map(|part| IoSlice::new(part)).collect();
        let mut left = &mut slices[..];
        while !left.is_empty() {
            match stream.write_vectored(left).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => IoSlice::advance_slices(&mut left, written),
            }
        }
    }
}

fn next_batch(parts: &mut impl Iterator<Item = Bytes>) -> Vec<Bytes> {
    let mut batch = Vec::new();
    let mut bytes = 0;
    for part in parts {
        bytes += part.len();
        batch.push(part);
        if bytes >= BYTES_PER_WRITE {
            break;
        }
    }
    batch
}
