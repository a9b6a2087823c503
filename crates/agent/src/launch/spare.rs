//! Keeps a supervisor and its shim waiting, so that a step does not wait for two programs to load.

use std::{os::fd::OwnedFd, process::Stdio};

use anyhow::{Context, Result};
use tokio::{net::UnixStream, process::Child};
use wikigate_host::lock;

use super::{Launcher, Role, supervisor};

/// A supervisor that has no task yet. It ends when this is dropped.
pub(super) struct Idle {
    pub supervisor: Child,
    /// It leads to the shim.
    pub socket: UnixStream,
}

impl Launcher {
    /// Call it when no launch would be slowed by it.
    pub(super) fn prepare_spare(&self) {
        let mut spare = lock(&self.spare);
        if spare.is_some() {
            return;
        }

        match self.start_idle() {
            Ok(idle) => *spare = Some(idle),
            Err(error) => tracing::warn!("no supervisor waits for the next step: {error:#}"),
        }
    }

    /// Gives the spare if it is still alive, and otherwise a new supervisor.
    pub(super) fn take_idle(&self) -> Result<Idle> {
        let is_alive = |idle: &mut Idle| matches!(idle.supervisor.try_wait(), Ok(None));
        let mut spare = lock(&self.spare).take();

        spare
            .take_if(is_alive)
            .map_or_else(|| self.start_idle(), Ok)
    }

    fn start_idle(&self) -> Result<Idle> {
        let role = Role::Supervisor(supervisor::Options {
            agent: std::process::id().cast_signed(),
            lock: self.supervisors_lock.clone(),
        });
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;

        let mut command = tokio::process::Command::from(role.command()?);
        command.stdin(Stdio::piped()).stdout(OwnedFd::from(theirs));
        Ok(Idle {
            supervisor: command.spawn().context("cannot start a supervisor")?,
            socket: UnixStream::from_std(ours)?,
        })
    }
}
