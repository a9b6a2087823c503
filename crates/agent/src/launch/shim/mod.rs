//! The process that becomes the job's user, and starts a step's script or ranks on this node.

mod environment;
mod executable;
mod hub;
mod lines;
mod ranks;
mod script;

use std::{
    io,
    os::{fd::AsFd, unix::process::ExitStatusExt},
    path::PathBuf,
    process::ExitStatus,
    time::Duration,
};

use anyhow::{Context, Result};
use nix::{
    sys::{
        signal::{Signal, killpg},
        stat::{Mode, umask},
    },
    unistd::{Pid, getpid, getppid, setsid},
};
use serde::{Deserialize, Serialize};
use tokio::{
    net::UnixStream,
    signal::unix::{SignalKind, signal},
};
use wikigate_wire::{
    self as wire, Receiver, Sender,
    launch::{Down, JobAccess, Launch, MAX_STEP_MESSAGE_BYTES, Ticket, Up, Work},
};

use super::{account::Account, cgroup::Cgroup, processes};

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Options {
    /// A folder of the user's, which the supervisor removes after the step.
    pub folder: PathBuf,
    /// Another such folder, in memory.
    pub shared_memory: PathBuf,
    pub cgroup: Option<Cgroup>,
    pub account: Account,
}

/// The agent's first message. It is read as the job's user.
#[derive(Serialize, Deserialize)]
pub(super) struct Setup {
    pub node: String,
    pub launch: Launch,
    pub ticket: Ticket,
    pub access: JobAccess,
}

/// A program that could not be started, with the status that a shell would give for that.
#[derive(Debug, thiserror::Error)]
#[error("cannot run {program}: {cause}")]
struct NotStarted {
    program: String,
    cause: io::Error,
}

/// The messages from the agent, and the signals among them.
struct Downlink {
    receiver: Receiver,
    supervisor: Pid,
    was_terminated: bool,
}

/// The standard input brings the [`Options`], and the standard output is a socket to the agent.
pub(super) fn main() -> Result<()> {
    let supervisor = getppid();
    let input = io::read_to_string(io::stdin())?;
    if input.is_empty() {
        // The agent has stopped before it had a step for this process.
        return Ok(());
    }

    let options: Options = serde_json::from_str(&input)?;
    let entered = enter(&options);

    let socket = std::os::unix::net::UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    socket.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;

    runtime.block_on(async {
        let (mut sender, mut receiver) = wire::split(UnixStream::from_std(socket)?);
        let setup: Setup = receiver.receive(MAX_STEP_MESSAGE_BYTES).await?;
        let mut downlink = Downlink {
            receiver,
            supervisor,
            was_terminated: false,
        };

        let working = async {
            entered?;
            work(&options, &setup, &mut sender, &mut downlink).await
        };
        let last_word = working
            .await
            .err()
            .map(|error| failure(&setup.node, &error));
        let said = finish(&mut sender, last_word).await;

        // Without the agent, the supervisor may be gone as well.
        if said.is_err() {
            killpg(getpid(), Signal::SIGKILL)?;
        }
        Ok(())
    })
}

fn enter(options: &Options) -> Result<()> {
    setsid()?;
    options
        .cgroup
        .iter()
        .try_for_each(Cgroup::join)
        .context("cannot join the step's cgroup")?;

    let user = &options.account.name;
    options
        .account
        .assume()
        .with_context(|| format!("cannot become {user}"))
}

async fn work(
    options: &Options,
    setup: &Setup,
    sender: &mut Sender,
    downlink: &mut Downlink,
) -> Result<()> {
    // The shim is in the job's process group, which a script may signal as a whole with `kill 0`.
    let kinds = [
        SignalKind::hangup(),
        SignalKind::interrupt(),
        SignalKind::quit(),
        SignalKind::terminate(),
        SignalKind::user_defined1(),
        SignalKind::user_defined2(),
    ];
    let _ignored = kinds
        .map(signal)
        .into_iter()
        .collect::<io::Result<Vec<_>>>()?;

    let environment = environment::for_step(options, setup)?;
    let context = &setup.launch.context;
    umask(Mode::from_bits_truncate(context.umask));
    std::env::set_current_dir(&context.directory)
        .with_context(|| format!("cannot enter {}", context.directory))?;

    match &setup.launch.work {
        Work::Script(script) => {
            script::run(options, setup, script, environment, sender, downlink).await
        }
        Work::Ranks(ranks, mapping) => {
            let step = ranks::Step {
                options,
                setup,
                ranks,
                mapping,
                environment,
            };
            step.run(sender, downlink).await
        }
    }
}

fn failure(node: &str, error: &anyhow::Error) -> Up {
    let status = match error.downcast_ref::<NotStarted>() {
        Some(error) if error.cause.kind() == io::ErrorKind::NotFound => 127,
        Some(_) => 126,
        None => 1,
    };
    let message = format!("{node}: {error:#}");
    Up::Failed { status, message }
}

async fn finish(sender: &mut Sender, last_word: Option<Up>) -> wire::Result<()> {
    if let Some(message) = last_word {
        sender.send(&message).await?;
    }
    sender.send(&Up::Done).await
}

fn status_code(status: ExitStatus) -> u8 {
    let by_signal = status.signal().map(|number| 128 + number);
    let code = status.code().or(by_signal);
    code.and_then(|code| u8::try_from(code).ok())
        .unwrap_or(u8::MAX)
}

impl Downlink {
    /// Delivers signals until another kind of message comes. Cancel-safe.
    async fn next(&mut self) -> Result<Down> {
        loop {
            match self.receiver.receive(MAX_STEP_MESSAGE_BYTES).await? {
                Down::Signal(name) => self.deliver(name.parse()?)?,
                message => return Ok(message),
            }
        }
    }

    fn deliver(&mut self, signal: Signal) -> Result<()> {
        self.was_terminated =
            signal == Signal::SIGTERM || (self.was_terminated && signal != Signal::SIGKILL);
        Ok(processes::signal_descendants(self.supervisor, signal)?)
    }

    /// After a SIGTERM, lets the other processes finish too. A shell dies of it at once, and the
    /// program that it started may still be saving its state. The agent limits this wait.
    async fn await_stragglers(&mut self) -> Result<()> {
        while self.was_terminated && !processes::descendants(self.supervisor)?.is_empty() {
            let next = tokio::time::timeout(Duration::from_millis(20), self.next()).await;
            next.ok().transpose()?;
        }
        Ok(())
    }
}
