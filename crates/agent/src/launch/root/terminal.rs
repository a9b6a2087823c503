//! The user's terminal, while rank 0 runs in one on its node.

use std::{convert::Infallible, io};

use anyhow::Result;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::signal::unix::{SignalKind, signal};
use wikigate_wire::launch::{Down, TerminalSize};

use crate::launch::tree::Outbox;

/// While it lives, keys such as Ctrl-C are passed on as they are typed.
pub(super) struct RawMode(Termios);

/// `None` unless the standard input is a terminal.
pub fn terminal_size() -> Option<TerminalSize> {
    let size = tcgetwinsize(io::stdin()).ok()?;
    Some(TerminalSize {
        rows: size.ws_row,
        columns: size.ws_col,
    })
}

pub(super) async fn pass_on_resizes(outbox: Outbox) -> Result<Infallible> {
    let mut resizes = signal(SignalKind::window_change())?;
    loop {
        // The first time, the size may have changed while the job was waiting.
        if let Some(size) = terminal_size() {
            outbox.send(Down::Resize(size)).await;
        }
        resizes.recv().await;
    }
}

impl RawMode {
    pub fn enter() -> io::Result<Self> {
        let usual = tcgetattr(io::stdin())?;
        let mut raw = usual.clone();
        raw.make_raw();

        tcsetattr(io::stdin(), OptionalActions::Drain, &raw)?;
        Ok(Self(usual))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // This fails only if the terminal is gone.
        let _ = tcsetattr(io::stdin(), OptionalActions::Drain, &self.0);
    }
}
