//! Keeps supervisors and their shims waiting, so that a step does not wait for two programs to load.
//!
//! One pair is always new. A pair that has just run a short script waits a moment for another of
//! the same user, since loading costs more than all the rest of such a job.

use std::{
    io::ErrorKind,
    os::fd::OwnedFd,
    process::Stdio,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use tokio::{io::AsyncReadExt, net::UnixStream, process::Child, time::timeout};
use wikigate_host::lock;
use wikigate_wire::launch::Rlimits;

use super::{Role, account::Account};

/// A script that takes longer gains nothing that could be noticed.
const SHORT_SCRIPT: Duration = Duration::from_secs(1);
/// A shim looks its user's groups up only once, so it is given scripts for no longer than this.
const USED_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Spare {
    new: Mutex<Option<Idle>>,
    used: Arc<Mutex<Vec<Pair>>>,
}

/// A supervisor that has had no task yet. It ends when its input is closed.
struct Idle {
    supervisor: Child,
    input: UnixStream,
}

/// A supervisor and its shim. They end when the input is closed and they have no step.
pub(super) struct Pair {
    pub input: UnixStream,
    /// Only a pair that runs scripts has one.
    owner: Option<ScriptOwner>,
    first_used: Instant,
}

/// What a shim cannot change from one script to the next.
#[derive(PartialEq)]
pub(super) struct ScriptOwner {
    pub account: Account,
    pub rlimits: Rlimits,
}

impl Spare {
    /// Call it when no launch would be slowed by it.
    pub fn prepare(&self) {
        let mut spare = lock(&self.new);
        if spare.is_some() {
            return;
        }

        match start() {
            Ok(idle) => *spare = Some(idle),
            Err(error) => tracing::warn!("no supervisor waits for the next step: {error:#}"),
        }
    }

    /// A pair that has run this owner's last script, or else a new one.
    pub fn take(&self, owner: Option<ScriptOwner>) -> Result<Pair> {
        let mut used = lock(&self.used);
        used.retain(Pair::is_usable);
        if let Some(position) = used.iter().rposition(|pair| pair.owner == owner) {
            return Ok(used.remove(position));
        }
        drop(used);

        let is_alive = |idle: &mut Idle| matches!(idle.supervisor.try_wait(), Ok(None));
        let mut spare = lock(&self.new).take();
        let idle = spare.take_if(is_alive).map_or_else(start, Ok)?;
        Ok(Pair {
            input: idle.input,
            owner,
            first_used: Instant::now(),
        })
    }

    /// Takes a pair back that has been given its task, if it soon asks for another.
    pub fn take_back(&self, mut pair: Pair) {
        if pair.owner.is_none() {
            return;
        }

        let used = self.used.clone();
        tokio::spawn(async move {
            if let Ok(Ok(_)) = timeout(SHORT_SCRIPT, pair.input.read_u8()).await {
                lock(&used).push(pair);
            }
        });
    }

    /// Lets the pairs go that will get no more scripts.
    pub fn tidy(&self) {
        lock(&self.used).retain(Pair::is_usable);
    }
}

impl Pair {
    fn is_usable(&self) -> bool {
        let read = rustix::io::read(&self.input, &mut [0]).map_err(|error| error.kind());
        self.first_used.elapsed() < USED_FOR && read == Err(ErrorKind::WouldBlock)
    }
}

fn start() -> Result<Idle> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;

    let mut command = tokio::process::Command::from(Role::Supervisor.command()?);
    command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null());
    Ok(Idle {
        supervisor: command.spawn().context("cannot start a supervisor")?,
        input: UnixStream::from_std(ours)?,
    })
}
