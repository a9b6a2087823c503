//! The messages from the supervisor, and the signals among them.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use nix::{sys::signal::Signal, unistd::Pid};
use wikigate_wire::{
    Receiver,
    launch::{Down, MAX_STEP_MESSAGE_BYTES},
};

use crate::launch::{processes, stop_note};

pub(super) struct Downlink {
    pub receiver: Receiver,
    pub supervisor: Pid,
    /// The step's own folder.
    pub folder: PathBuf,
    pub was_terminated: bool,
}

impl Downlink {
    /// Delivers signals until another kind of message comes. Cancel-safe.
    pub async fn next(&mut self) -> Result<Down> {
        loop {
            match self.receiver.receive(MAX_STEP_MESSAGE_BYTES).await? {
                Down::Signal(name) => self.deliver(name.parse()?)?,
                Down::Stopping => {
                    // The script may end of the note before the signal has come.
                    self.was_terminated = true;

                    // Without the note, a new step waits until it is killed.
                    let _ = stop_note::write(&self.folder);
                }
                message => return Ok(message),
            }
        }
    }

    pub fn deliver(&mut self, signal: Signal) -> Result<()> {
        self.was_terminated =
            signal == Signal::SIGTERM || (self.was_terminated && signal != Signal::SIGKILL);
        Ok(processes::signal_descendants(self.supervisor, signal)?)
    }

    /// After a SIGTERM, lets the other processes finish too. A shell dies of it at once, and the
    /// program that it started may still be saving its state. The supervisor limits this wait.
    pub async fn await_stragglers(&mut self) -> Result<()> {
        while self.was_terminated && !processes::descendants(self.supervisor)?.is_empty() {
            let next = tokio::time::timeout(Duration::from_millis(20), self.next()).await;
            next.ok().transpose()?;
        }
        Ok(())
    }
}
