//! Keeps a new supervisor and its shim ready, so that a step does not wait for two programs to load.

use std::{
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::Stdio,
    sync::Mutex,
};

use anyhow::{Context, Result};
use tokio::process::Child;
use wikigate_host::lock;

use super::Role;

#[derive(Default)]
pub(super) struct Spare(Mutex<Option<Idle>>);

/// A supervisor that has had no task yet. It ends when its input is closed.
struct Idle {
    supervisor: Child,
    input: UnixStream,
}

impl Spare {
    /// Call it when no launch would be slowed by it.
    pub fn prepare(&self) {
        let mut spare = lock(&self.0);
        if spare.is_some() {
            return;
        }

        match start() {
            Ok(idle) => *spare = Some(idle),
            Err(error) => tracing::warn!("no supervisor waits for the next step: {error:#}"),
        }
    }

    /// The socket that is a new supervisor's standard input.
    pub fn take(&self) -> Result<UnixStream> {
        let is_alive = |idle: &mut Idle| matches!(idle.supervisor.try_wait(), Ok(None));
        let mut spare = lock(&self.0).take();
        Ok(spare.take_if(is_alive).map_or_else(start, Ok)?.input)
    }
}

fn start() -> Result<Idle> {
    let (input, theirs) = UnixStream::pair()?;

    let mut command = tokio::process::Command::from(Role::Supervisor.command()?);
    command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null());
    let supervisor = command.spawn().context("cannot start a supervisor")?;
    Ok(Idle { supervisor, input })
}
