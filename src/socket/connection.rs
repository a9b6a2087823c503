use std::{
    io::{self, IoSlice},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    time::timeout,
};

use super::{Socket, answer::Reply};
use wikigate_core::wiki::{
    Code, Refusal,
    frame::{self, HEADER_BYTES, MAX_REQUEST_BYTES, Message, Wrap},
};
use wikigate_host::now;

const READ_WITHIN: Duration = Duration::from_secs(10);
const WRITE_WITHIN: Duration = Duration::from_secs(30);
/// A request up to this size never waits for memory.
const SMALL_REQUEST_BYTES: usize = 64 << 10;
const BYTES_PER_WRITE: usize = 256 << 10;

impl Socket {
    pub(super) async fn connection(self: Arc<Self>, stream: TcpStream, peer: IpAddr) {
        let (settings, metrics) = (&self.service.settings, &self.service.metrics);
        let is_listed = settings
            .wiki_peers
            .iter()
            .any(|peers| peers.0.contains(&peer));
        if !(is_listed || (settings.wiki_peers.is_empty() && peer.is_loopback())) {
            return self.note_refusal(
                peer,
                &Code::NotAllowed.because("the address is not in wiki_peers"),
            );
        }
        let mut stream = BufReader::new(stream);
        let cut_short = || Code::CutShort.because("the request did not arrive in full within 10 s");
        let (wrap, message) = match timeout(READ_WITHIN, self.read(&mut stream)).await {
            // A connection that says nothing is a health check.
            Ok(Ok(None)) => return,
            Ok(Ok(Some(read))) => read,
            _ => (Wrap::Unsigned, Err(cut_short())),
        };
        metrics.wiki_requests.inc();
        let was_read = message.is_ok();
        let reply = match message {
            Ok(message) => self.answer(peer, message).await,
            Err(refusal) => Err(refusal),
        };
        let wrapped = |reply: Reply| {
            Ok((
                wrap.around(reply.length, reply.crc, "wikigate", now().0)?,
                reply,
            ))
        };
        let outcome = reply.and_then(wrapped).or_else(|refusal| {
            self.note_refusal(peer, &refusal);
            wrapped(Reply::text(refusal.to_string()))
        });
        let Ok(((head, tail), reply)) = outcome else {
            return;
        };
        let parts = [Bytes::from(head)]
            .into_iter()
            .chain(reply.parts)
            .chain([Bytes::from(tail)]);
        let _ = timeout(WRITE_WITHIN, write(stream.get_mut(), parts)).await;
        if !was_read {
            // Closing on unread bytes would reset the connection, and the peer might lose the refusal.
            let _ = timeout(
                Duration::from_secs(1),
                tokio::io::copy_buf(&mut stream, &mut tokio::io::sink()),
            )
            .await;
        }
    }

    async fn read(
        &self,
        stream: &mut BufReader<TcpStream>,
    ) -> io::Result<Option<(Wrap, Result<Message, Refusal>)>> {
        let Some(&first) = stream.fill_buf().await?.first() else {
            return Ok(None);
        };
        if first.is_ascii_alphabetic() {
            return self
                .read_line(stream)
                .await
                .map(|message| Some((Wrap::Line, message)));
        }
        let mut header = [0; HEADER_BYTES];
        stream.read_exact(&mut header).await?;
        let length = match frame::length(&header, MAX_REQUEST_BYTES) {
            Ok(length) => length,
            Err(refusal) => return Ok(Some((Wrap::Unsigned, Err(refusal)))),
        };
        let _memory = self
            .large_requests
            .acquire_many(if length > SMALL_REQUEST_BYTES {
                length as u32
            } else {
                0
            })
            .await;
        let mut payload = vec![0; length];
        stream.read_exact(&mut payload).await?;
        Ok(Some(frame::open(&payload, self.key, now().0)))
    }

    async fn read_line(
        &self,
        stream: &mut BufReader<TcpStream>,
    ) -> io::Result<Result<Message, Refusal>> {
        if self.key.is_some() {
            return Ok(Err(Code::BadChecksum.because(
                "a key is set, so a request must be framed and signed: try `wikigate wiki`",
            )));
        }
        let mut line = Vec::new();
        Ok(
            match stream
                .take(SMALL_REQUEST_BYTES as u64)
                .read_until(b'\n', &mut line)
                .await?
            {
                SMALL_REQUEST_BYTES => {
                    Err(Code::TooBig
                        .because("a bare line is over the limit of 64 KiB: send a frame"))
                }
                _ => Ok(Message {
                    auth: String::new(),
                    data: String::from_utf8_lossy(&line).into_owned(),
                }),
            },
        )
    }

    fn note_refusal(&self, peer: IpAddr, refusal: &Refusal) {
        self.service.metrics.refused("wiki", refusal.code as i32);
        if self.log_budget.check().is_ok() {
            tracing::warn!("refused a Wiki request from {peer}: {refusal}");
        }
    }
}

/// Holds only a batch of the parts at a time, however slowly the peer reads.
async fn write(stream: &mut TcpStream, parts: impl Iterator<Item = Bytes>) -> io::Result<()> {
    let mut parts = parts.filter(|part| !part.is_empty());
    loop {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while bytes < BYTES_PER_WRITE
            && let Some(part) = parts.next()
        {
            bytes += part.len();
            batch.push(part);
        }
        if batch.is_empty() {
            return stream.shutdown().await;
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
