//! What the ranks of one shim share: their PMI and PMIx servers, and the way up to the supervisor.

use std::{cell::RefCell, collections::HashMap, convert::Infallible, io, os::fd::AsFd, sync::Arc};

use anyhow::Result;
use bytes::Bytes;
use rustix::io::ioctl_fionread;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
    process::Child,
    sync::{Mutex, OwnedSemaphorePermit, Semaphore, mpsc},
};
use tokio_util::sync::CancellationToken;
use wikigate_pmi::{self as pmi, Effect, Rank, Release, Server};
use wikigate_wire::{
    Sender,
    launch::{Stream, Up},
};

use super::{lines::Lines, pmix::Pmix};
use crate::launch::shim::status_code;

/// Pieces of output that may wait for the supervisor. Ranks that write more have to wait.
const WAITING_OUTPUTS: usize = 16;
/// Most ranks write little or nothing, so the large buffer comes only after a first read.
const FIRST_READ_BYTES: usize = 256;
const OUTPUT_READ_BYTES: usize = 32 << 10;
const PMI_READ_BYTES: usize = 2 << 10;

/// A piece of output holds its permit until it is sent. PMI limits its own messages.
type Queued = (Up, Option<OwnedSemaphorePermit>);

pub(super) struct Hub {
    server: RefCell<Server>,
    pmix: Option<Pmix>,
    replies: RefCell<HashMap<Rank, mpsc::UnboundedSender<Bytes>>>,
    upward: RefCell<Option<mpsc::UnboundedSender<Queued>>>,
    queued: Mutex<mpsc::UnboundedReceiver<Queued>>,
    room_for_output: Arc<Semaphore>,
}

impl Hub {
    pub fn new(server: Server, pmix: Option<Pmix>) -> Self {
        let (upward, queued) = mpsc::unbounded_channel();
        Self {
            server: RefCell::new(server),
            pmix,
            replies: RefCell::default(),
            upward: RefCell::new(Some(upward)),
            queued: Mutex::new(queued),
            room_for_output: Arc::new(Semaphore::new(WAITING_OUTPUTS)),
        }
    }

    /// Sends the queued messages in order, until the hub is closed and none is left.
    pub async fn send_upward(&self, sender: &mut Sender) -> Result<()> {
        let mut queued = self.queued.lock().await;
        let mut sent = Ok(());
        // After a failure the queue is still emptied, so that no reader waits for room for ever.
        while let Some((message, _permit)) = queued.recv().await {
            if sent.is_ok() {
                sent = sender.send_batched(&message, !queued.is_empty()).await;
            }
        }
        Ok(sent?)
    }

    pub fn close(&self) {
        self.upward.take();
    }

    /// Serves a rank's PMI socket until its process ends.
    pub async fn follow(&self, rank: Rank, mut child: Child, mut socket: UnixStream) -> Result<()> {
        let (to_rank, mut replies) = mpsc::unbounded_channel();
        self.replies.borrow_mut().insert(rank, to_rank);

        let status = tokio::select! {
            status = child.wait() => status?,
            // A program may close the socket and go on running.
            _closed = self.serve_socket(rank, &mut socket, &mut replies) => child.wait().await?,
        };

        // An abort may still be in the socket, and says more than the status.
        let last_words = read_waiting(&mut socket).await.unwrap_or_default();
        self.apply(|server| server.receive(rank, &last_words));
        self.apply_pmix(Pmix::take_events);

        let status = status_code(status);
        if status != 0 {
            self.send(Up::RankFailed { rank, status });
        }
        self.apply(|server| server.exited(rank));
        self.apply_pmix(|pmix| pmix.exited(rank));
        self.send(Up::RankLeft { rank });
        Ok(())
    }

    pub async fn follow_pmix(&self) -> Infallible {
        while let Some(pmix) = &self.pmix {
            pmix.has_events().await;
            self.apply_pmix(Pmix::take_events);
        }
        std::future::pending().await
    }

    /// Replies come first, so a rank that does not read them can make no more requests.
    async fn serve_socket(
        &self,
        rank: Rank,
        socket: &mut UnixStream,
        replies: &mut mpsc::UnboundedReceiver<Bytes>,
    ) -> io::Result<()> {
        let mut buffer = vec![0; PMI_READ_BYTES];
        loop {
            tokio::select! {
                biased;
                Some(reply) = replies.recv() => socket.write_all(&reply).await?,
                read = socket.read(&mut buffer) => match read? {
                    0 => return Ok(()),
                    size => self.apply(|server| server.receive(rank, &buffer[..size])),
                },
            }
        }
    }

    /// Sends a rank's output up in lines. A process that the rank left behind may hold the pipe
    /// open, so once `all_ended` is set, only what is already in the pipe is read.
    pub async fn forward(
        &self,
        rank: Rank,
        stream: Stream,
        mut pipe: impl AsyncRead + AsFd + Unpin,
        mut lines: Lines,
        all_ended: &CancellationToken,
    ) -> Result<()> {
        let mut buffer = Vec::with_capacity(FIRST_READ_BYTES);
        while let Some(read) = all_ended
            .run_until_cancelled(pipe.read_buf(&mut buffer))
            .await
        {
            if read? == 0 {
                return self.send_output(rank, stream, lines.finish()).await;
            }
            self.send_output(rank, stream, lines.push(&buffer)).await?;
            buffer.clear();
            buffer.reserve(OUTPUT_READ_BYTES);
        }

        let rest = read_waiting(&mut pipe).await?;
        self.send_output(rank, stream, lines.push(&rest)).await?;
        self.send_output(rank, stream, lines.finish()).await
    }

    pub fn take_from_root(&self, message: pmi::Down) {
        match message {
            pmi::Down::Released(Release::Blobs(blobs)) => {
                self.apply_pmix(|pmix| pmix.release(blobs))
            }
            message => self.apply(|server| server.down(message)),
        }
    }

    pub fn send(&self, message: Up) {
        self.queue((message, None));
    }

    pub async fn send_output(&self, rank: Rank, stream: Stream, bytes: Bytes) -> Result<()> {
        if !bytes.is_empty() {
            let permit = self.room_for_output.clone().acquire_owned().await?;
            self.queue((
                Up::Output {
                    rank,
                    stream,
                    bytes,
                },
                Some(permit),
            ));
        }
        Ok(())
    }

    fn apply(&self, event: impl FnOnce(&mut Server) -> Vec<Effect>) {
        let effects = event(&mut self.server.borrow_mut());
        for effect in effects {
            match effect {
                Effect::Send(message) => self.send(Up::Pmi(message)),
                Effect::Reply(rank, bytes) => {
                    // A rank that has ended needs no reply.
                    let _ = self
                        .replies
                        .borrow()
                        .get(&rank)
                        .map(|to_rank| to_rank.send(bytes));
                }
            }
        }
    }

    fn apply_pmix(&self, event: impl FnOnce(&Pmix) -> Vec<pmi::Up>) {
        for message in self.pmix.as_ref().map(event).unwrap_or_default() {
            self.send(Up::Pmi(message));
        }
    }

    fn queue(&self, queued: Queued) {
        // The hub holds the receiving end, so this cannot fail.
        let _ = self
            .upward
            .borrow()
            .as_ref()
            .map(|upward| upward.send(queued));
    }
}

/// Reads the bytes that have been written so far, without waiting for more.
async fn read_waiting(source: &mut (impl AsyncRead + AsFd + Unpin)) -> io::Result<Vec<u8>> {
    let waiting = ioctl_fionread(&*source)?;
    let mut bytes = Vec::new();
    source.take(waiting).read_to_end(&mut bytes).await?;
    Ok(bytes)
}
