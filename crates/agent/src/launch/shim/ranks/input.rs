//! Passes the standard input to the ranks that read it. One block is asked for at a time, so input
//! that they do not read piles up nowhere.

use std::{convert::Infallible, time::Duration};

use anyhow::Result;
use bytes::{Bytes, BytesMut};
use futures_util::future::join_all;
use pty_process::{Pty, Size, WritePty};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::ChildStdin,
    sync::mpsc::UnboundedReceiver,
    time::sleep,
};
use tokio_util::sync::CancellationToken;
use wikigate_wire::launch::{Down, Stream, TerminalSize, Up};

use super::hub::Hub;

const TERMINAL_READ_BYTES: usize = 8 << 10;
/// How long a terminal that some process still holds is read after the ranks have ended.
const TERMINAL_DRAINED_WITHIN: Duration = Duration::from_millis(200);

/// `request` asks the root for the next block. This returns once no pipe takes any more.
pub(super) async fn feed_pipes(
    hub: &Hub,
    request: Up,
    mut pipes: Vec<ChildStdin>,
    mut messages: UnboundedReceiver<Down>,
) {
    while !pipes.is_empty() {
        hub.send(request.clone());
        let block = match messages.recv().await {
            Some(Down::Input(block) | Down::InputForAll(block)) => block,
            _ => Bytes::new(),
        };
        if block.is_empty() {
            return;
        }

        let write = async |mut pipe: ChildStdin| pipe.write_all(&block).await.ok().map(|()| pipe);
        let still_open = join_all(pipes.into_iter().map(write)).await;
        pipes = still_open.into_iter().flatten().collect();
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
