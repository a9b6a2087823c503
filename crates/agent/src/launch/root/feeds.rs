//! What the root sends down by itself: the program, the input and signals.

use std::{
    convert::Infallible,
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail};
use bytes::{Bytes, BytesMut};
use futures_util::{Stream, StreamExt, stream};
use nix::sys::signal::Signal;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    signal::unix::{SignalKind, signal},
    sync::{mpsc, watch},
    task::{JoinSet, spawn_blocking},
};
use wikigate_wire::launch::{Down, Executable};

use super::input;
use crate::launch::tree::Outbox;

const BLOCK_BYTES: usize = 256 << 10;

pub fn describe_executable(path: &Path) -> Result<Executable> {
    let mut hasher = blake3::Hasher::new();
    let hashed = File::open(path).and_then(|file| hasher.update_reader(file).map(drop));
    hashed.with_context(|| format!("cannot read {}", path.display()))?;

    Ok(Executable {
        size: hasher.count(),
        hash: hasher.finalize().into(),
    })
}

/// Sends the executable, if there is one, and then a block of input whenever one is wanted.
pub(super) async fn send_files(
    executable: Option<(PathBuf, u64)>,
    input: File,
    message: fn(Bytes) -> Down,
    mut wanted: mpsc::Receiver<()>,
    outbox: Outbox,
) -> Result<Infallible> {
    if let Some((path, size)) = executable {
        let mut file = tokio::fs::File::open(&path).await?.take(size);
        while file.limit() > 0 {
            let block = read_block(&mut file).await?;
            if block.is_empty() {
                bail!("{} changed while it was sent", path.display());
            }
            outbox.send(Down::Executable(block)).await;
        }
    }

    let input = Arc::new(input);
    while wanted.recv().await.is_some() {
        let input = input.clone();
        let block = spawn_blocking(move || input::read_block(&input)).await?;
        outbox.send(message(block)).await;
    }
    std::future::pending().await
}

async fn read_block(source: &mut (impl AsyncRead + Unpin)) -> io::Result<Bytes> {
    let mut block = BytesMut::with_capacity(BLOCK_BYTES);
    source.read_buf(&mut block).await?;
    Ok(block.freeze())
}

/// The signals that this process gets, from the moment that this is made.
pub struct Signals {
    received: stream::SelectAll<stream::BoxStream<'static, Signal>>,
    is_inside_job: bool,
}

impl Signals {
    pub fn catch(is_inside_job: bool) -> io::Result<Self> {
        let mut received = stream::SelectAll::new();
        for kind in [
            Signal::SIGINT,
            Signal::SIGTERM,
            Signal::SIGUSR1,
            Signal::SIGUSR2,
        ] {
            received.push(occurrences(kind)?.boxed());
        }
        Ok(Self {
            received,
            is_inside_job,
        })
    }

    /// Waits for a signal, and returns the status that a death by it would give. A SIGUSR1 or
    /// SIGUSR2 for the whole job is meant for ranks that run, and does not end a step that waits.
    pub async fn next_status(&mut self) -> u8 {
        loop {
            match self.received.next().await {
                Some(Signal::SIGUSR1 | Signal::SIGUSR2) if self.is_inside_job => {}
                signal => return signal.map_or(1, |signal| 128 + signal as u8),
            }
        }
    }

    /// A second Ctrl-C kills the ranks, and a third stops waiting for them.
    pub(super) async fn pass_on(
        mut self,
        outboxes: watch::Receiver<Vec<Outbox>>,
    ) -> Result<Infallible> {
        let mut interrupts = 0;
        let mut sending = JoinSet::new();
        while let Some(signal) = self.received.next().await {
            interrupts += u32::from(signal == Signal::SIGINT);
            let signal = match (signal, interrupts) {
                (Signal::SIGINT, 2) => Signal::SIGKILL,
                (Signal::SIGINT, 3..) => bail!("interrupted"),
                _ => signal,
            };

            // A branch that is paused takes nothing, and must not keep the next signal from being
            // heard.
            while sending.try_join_next().is_some() {}
            let current = outboxes.borrow().clone();
            for outbox in current {
                sending
                    .spawn(async move { outbox.send(Down::Signal(signal.as_str().into())).await });
            }
        }
        std::future::pending().await
    }
}

/// The handler stays in place even if the stream is dropped.
fn occurrences(kind: Signal) -> io::Result<impl Stream<Item = Signal>> {
    let mut listener = signal(SignalKind::from_raw(kind as i32))?;
    Ok(stream::poll_fn(move |context| listener.poll_recv(context)).map(move |()| kind))
}
