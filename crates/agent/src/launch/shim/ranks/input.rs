//! Passes the standard input to the ranks that read it. One block is asked for at a time, so only a
//! bounded amount of it piles up.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Result;
use bytes::{Bytes, BytesMut};
use futures_util::future::join_all;
use pty_process::{Pty, Size, WritePty};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::ChildStdin,
    sync::{
        OwnedSemaphorePermit, Semaphore,
        mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    },
    time::sleep,
};
use tokio_util::sync::CancellationToken;
use wikigate_wire::launch::{Down, Stream, TerminalSize, Up};

use super::hub::Hub;

/// In many MPI programs only rank 0 reads the input. It may get this far ahead of the others.
const BACKLOG_BYTES: usize = 8 << 20;
const BLOCK_OVERHEAD_BYTES: usize = 1 << 10;
const TERMINAL_READ_BYTES: usize = 8 << 10;
/// How long a terminal that some process still holds is read after the ranks have ended.
const TERMINAL_DRAINED_WITHIN: Duration = Duration::from_millis(200);

/// A block that some rank has yet to read, with its part of the backlog.
type Block = Arc<(Bytes, OwnedSemaphorePermit)>;

/// `request` asks the root for the next block. This returns once no pipe takes any more.
pub(super) async fn feed_pipes(
    hub: &Hub,
    request: Up,
    pipes: Vec<ChildStdin>,
    messages: UnboundedReceiver<Down>,
) {
    let mut queues = Vec::new();
    let mut writers = Vec::new();
    for pipe in pipes {
        let (queue, blocks) = unbounded_channel();
        queues.push(queue);
        writers.push(write_blocks(pipe, blocks));
    }
    tokio::join!(share_out(hub, request, messages, queues), join_all(writers));
}

async fn share_out(
    hub: &Hub,
    request: Up,
    mut messages: UnboundedReceiver<Down>,
    mut queues: Vec<UnboundedSender<Block>>,
) -> Option<()> {
    // A single reader holds up nobody, so it is given one block at a time.
    let most = if request == Up::InputWanted {
        1
    } else {
        BACKLOG_BYTES
    };
    let backlog = Arc::new(Semaphore::new(most));

    while !queues.is_empty() {
        drop(backlog.acquire().await);
        hub.send(request.clone());
        let bytes = match messages.recv().await? {
            Down::Input(bytes) | Down::InputForAll(bytes) if !bytes.is_empty() => bytes,
            _ => break,
        };

        let cost = (bytes.len() + BLOCK_OVERHEAD_BYTES).min(most) as u32;
        let part = backlog.clone().acquire_many_owned(cost).await.ok()?;
        let block = Arc::new((bytes, part));
        queues.retain(|queue| queue.send(block.clone()).is_ok());
    }
    Some(())
}

async fn write_blocks(mut pipe: ChildStdin, mut blocks: UnboundedReceiver<Block>) {
    while let Some(block) = blocks.recv().await {
        if pipe.write_all(&block.0).await.is_err() {
            return;
        }
    }
}

/// Carries both directions of rank 0's terminal.
pub(super) async fn serve_terminal(
    hub: &Hub,
    mut terminal: Pty,
    messages: UnboundedReceiver<Down>,
    all_ended: &CancellationToken,
) -> Result<()> {
    let (mut screen, keyboard) = terminal.split();
    let showing = async {
        let mut buffer = BytesMut::new();
        loop {
            buffer.reserve(TERMINAL_READ_BYTES);
            let given_up = async {
                all_ended.cancelled().await;
                sleep(TERMINAL_DRAINED_WITHIN).await;
            };
            // A read fails once no process has the terminal open.
            tokio::select! {
                biased;
                read = screen.read_buf(&mut buffer) => if !matches!(read, Ok(1..)) {
                    return Ok(());
                },
                () = given_up => return Ok(()),
            }
            hub.send_output(0, Stream::Output, buffer.split().freeze())
                .await?;
        }
    };

    tokio::select! {
        shown = showing => shown,
        never = type_in(hub, keyboard, messages) => match never {},
    }
}

async fn type_in(
    hub: &Hub,
    mut keyboard: WritePty<'_>,
    mut messages: UnboundedReceiver<Down>,
) -> Infallible {
    hub.send(Up::InputWanted);
    while let Some(message) = messages.recv().await {
        match message {
            // A terminal that cannot be resized or written has been closed.
            Down::Resize(size) => drop(keyboard.resize(pty_size(size))),
            Down::Input(keys) if !keys.is_empty() && keyboard.write_all(&keys).await.is_ok() => {
                hub.send(Up::InputWanted);
            }
            _ => {}
        }
    }
    std::future::pending().await
}

pub(super) fn pty_size(size: TerminalSize) -> Size {
    Size::new(size.rows, size.columns)
}
