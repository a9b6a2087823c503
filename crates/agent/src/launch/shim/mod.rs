//! The process that becomes the job's user, and starts a step's script or ranks on this node.

mod downlink;
mod environment;
mod folder;
mod login;
mod ranks;
mod script;
mod srun;

use std::{
    io,
    os::{fd::AsFd, unix::process::ExitStatusExt},
    process::ExitStatus,
};

use anyhow::{Context, Result};
use nix::{
    sys::{
        resource::{Resource, UsageWho, getrlimit, setrlimit},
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
use wikigate_core::hostlist::Name;
use wikigate_wire::{
    self as wire, Blame, Encoded, Fault, Sender,
    launch::{Launch, MAX_STEP_MESSAGE_BYTES, Ticket, Up, Work},
};

pub(super) use self::ranks::OWN_VARIABLES;
use self::{downlink::Downlink, folder::Listing};
use super::{
    account::Account, container::Cgroup, fault_note, processes, user_folder::JobFolder,
    workspace::Workspace,
};

/// By how much a script's memory may pass the shim's own, for the shim to run another.
const SMALL_SCRIPT_MB: u64 = 8;

/// What holds for all steps of a shim, but for the cgroup and the job's folder.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Options {
    pub node: Name,
    pub gateways: Vec<String>,
    pub authority: String,
    pub workspace: Workspace,
    pub account: Account,
    pub open_files: u64,
    /// For all processes and threads of the user together.
    pub processes: u64,
}

/// The supervisor's first message about a step. It is read as the job's user.
#[derive(Serialize, Deserialize)]
pub(super) struct Assignment {
    pub launch: Encoded<Launch>,
    pub ticket: Ticket,
    /// The kernel's numbers of the step's CPUs, with neighbours together.
    pub cpus: Vec<usize>,
    pub cgroup: Option<Cgroup>,
    pub job_folder: Option<JobFolder>,
}

/// The step that the shim is running.
struct Setup {
    node: Name,
    launch: Launch,
    ticket: Ticket,
    cpus: Vec<usize>,
    /// The shim has run a script before, which had the same folder.
    is_reused: bool,
}

/// A program that could not be started, with the status that a shell would give for that.
#[derive(Debug, thiserror::Error)]
#[error("cannot run {program}: {cause}")]
struct NotStarted {
    program: String,
    cause: io::Error,
}

/// The standard input brings the [`Options`], and the standard output is a socket to the supervisor.
pub(super) fn main() -> Result<()> {
    let supervisor = getppid();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;

    let Some(line) = io::stdin().lines().next() else {
        return Ok(());
    };
    let options: Options = serde_json::from_str(&line?)?;
    let entered = enter(&options);
    runtime.block_on(run_steps(options, entered, supervisor))
}

async fn run_steps(mut options: Options, entered: Result<()>, supervisor: Pid) -> Result<()> {
    let socket = std::os::unix::net::UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    socket.set_nonblocking(true)?;
    let (mut sender, receiver) = wire::split(UnixStream::from_std(socket)?);
    let mut downlink = Downlink {
        receiver,
        supervisor,
        folder: options.workspace.folder.clone(),
        was_terminated: false,
    };

    let mut entered = Some(entered.and_then(|()| ignore_signals()));
    let mut untouched = None;
    loop {
        let assignment: Assignment = match downlink.receiver.receive(MAX_STEP_MESSAGE_BYTES).await {
            Ok(assignment) => assignment,
            Err(_) => return abandon(&options),
        };
        options.workspace.cgroup = assignment.cgroup;
        options.workspace.job_folder = assignment.job_folder;
        let setup = Setup {
            node: options.node.clone(),
            launch: assignment.launch.decode()?,
            ticket: assignment.ticket,
            cpus: assignment.cpus,
            is_reused: entered.is_none(),
        };

        let worked = match entered.take() {
            Some(Err(error)) => Err(setup.fault(Blame::Node, error).into()),
            _ => work(&options, &setup, &mut untouched, &mut sender, &mut downlink).await,
        };
        let last_word = match worked {
            Ok(()) => offer_to_go_on(&options, untouched.as_ref()).unwrap_or(Up::Done),
            Err(error) => {
                sender.queue(&failure(&setup.node, &error))?;
                Up::Done
            }
        };

        if sender.send(&last_word).await.is_err() {
            return abandon(&options);
        }
        if last_word == Up::Done {
            return Ok(());
        }
    }
}

/// The supervisor has been killed, and there may be no agent to clean up after it.
fn abandon(options: &Options) -> Result<()> {
    options.workspace.remove_folders();
    Ok(killpg(getpid(), Signal::SIGKILL)?)
}

/// Only a script has a listing, since ranks leave libraries and settings behind in this process.
/// The kernel keeps one peak of memory for all children, so a large script's would count for the
/// next one too.
fn offer_to_go_on(options: &Options, untouched: Option<&Listing>) -> Option<Up> {
    let is_untouched = *untouched? == Listing::of(&options.workspace.folder).ok()?;

    let own = processes::usage(UsageWho::RUSAGE_SELF)?;
    let children = processes::usage(UsageWho::RUSAGE_CHILDREN)?;
    let is_small = children.peak_memory_mb <= own.peak_memory_mb + SMALL_SCRIPT_MB;

    let may_go_on = is_untouched && is_small && std::env::set_current_dir("/").is_ok();
    may_go_on.then(|| Up::Waiting(own.plus(children)))
}

fn enter(options: &Options) -> Result<()> {
    setsid()?;
    options
        .workspace
        .cgroup
        .iter()
        .try_for_each(Cgroup::join)
        .context("cannot join the step's cgroup")?;

    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, options.open_files.min(most), most)?;
    let (current, most) = getrlimit(Resource::RLIMIT_NPROC)?;
    setrlimit(
        Resource::RLIMIT_NPROC,
        current.min(options.processes),
        most.min(options.processes),
    )?;

    let user = &options.account.name;
    options
        .account
        .assume()
        .with_context(|| format!("cannot become {user}"))
}

/// The shim is in the job's process group, which a script may signal as a whole with `kill 0`.
fn ignore_signals() -> Result<()> {
    for kind in [
        SignalKind::hangup(),
        SignalKind::interrupt(),
        SignalKind::quit(),
        SignalKind::terminate(),
        SignalKind::user_defined1(),
        SignalKind::user_defined2(),
    ] {
        // The handler stays for good. Unlike an ignored signal, it is not inherited.
        drop(signal(kind)?);
    }
    Ok(())
}

/// `untouched` gets the listing of the folder as the first script finds it.
async fn work(
    options: &Options,
    setup: &Setup,
    untouched: &mut Option<Listing>,
    sender: &mut Sender,
    downlink: &mut Downlink,
) -> Result<()> {
    let folder = &options.workspace.folder;
    let environment = environment::for_step(options, setup).and_then(|mut environment| {
        ranks::forget_outer_step(&mut environment);
        if !setup.is_reused {
            srun::make_link(folder)?;
        }
        srun::put_on_path(folder, &mut environment)?;
        Ok(environment)
    });
    let environment = environment.map_err(|error| match error.kind() {
        // A profile that hangs is the user's doing, and must not drain the node.
        io::ErrorKind::TimedOut => anyhow::Error::from(error),
        _ => setup.storage_fault(options, &error).into(),
    })?;

    if let Work::Script(script) = &setup.launch.work {
        let written = folder::provide(&script::path(options), &script.text, 0o700);
        written.map_err(|error| setup.storage_fault(options, &error))?;
        if !setup.is_reused {
            *untouched = Listing::of(folder).ok();
        }
    }

    // The next script's files must not be made under this one's mask.
    let own_mask = umask(Mode::from_bits_truncate(setup.launch.context.umask));
    enter_directory(&options.account, setup)?;

    match &setup.launch.work {
        Work::Script(script) => {
            script::run(options, setup, script, environment, sender, downlink).await?
        }
        Work::Ranks(ranks, mapping) => {
            let step = ranks::Step {
                options,
                setup,
                ranks,
                mapping,
                environment,
            };
            step.run(sender, downlink).await?
        }
    }

    umask(own_mask);
    Ok(())
}

fn enter_directory(account: &Account, setup: &Setup) -> Result<(), Fault> {
    let directory = setup.launch.context.directory.as_path();
    std::env::set_current_dir(directory).map_err(|error| {
        let lacks_home = directory.starts_with(&account.home) && !account.home.exists();
        let blame = if lacks_home {
            Blame::Account
        } else {
            Blame::Unclear
        };
        setup.fault(
            blame,
            format!("cannot enter {}: {error}", directory.display()),
        )
    })
}

fn failure(node: &Name, error: &anyhow::Error) -> Up {
    if let Some(fault) = error.downcast_ref::<Fault>() {
        return Up::fault(fault.clone());
    }

    let (status, blame) = match error.downcast_ref::<NotStarted>().map(|it| it.cause.kind()) {
        Some(io::ErrorKind::NotFound) => (127, Some(Blame::Unclear)),
        // The node, or the user on it, has run out of memory or of processes.
        Some(io::ErrorKind::OutOfMemory | io::ErrorKind::WouldBlock) => (126, Some(Blame::Unclear)),
        Some(_) => (126, None),
        None => (1, None),
    };
    Up::Failed {
        status,
        message: format!("{node}: {error:#}"),
        fault: blame.map(|blame| Fault::new(node, blame, error)),
    }
}

impl Setup {
    fn fault(&self, blame: Blame, why: impl std::fmt::Display) -> Fault {
        Fault::new(&self.node, blame, why)
    }

    /// For a small file that cannot be written in the step's folder. A quota is the user's alone,
    /// and so is what an earlier script or a login profile has done to the folder.
    fn storage_fault(&self, options: &Options, error: &io::Error) -> Fault {
        let has_run_users_code = self.is_reused || self.wants_login_environment();
        let blame = match error.kind() {
            io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => Blame::Unclear,
            _ if has_run_users_code => Blame::Unclear,
            _ => Blame::Node,
        };
        let folder = &options.workspace.folder;
        let parent = folder.parent().unwrap_or(folder).display();
        self.fault(blame, format!("cannot write in {parent}: {error}"))
    }

    fn wants_login_environment(&self) -> bool {
        matches!(&self.launch.work, Work::Script(script) if script.wants_login_environment)
    }

    /// What a `wikigate run` in this step has said of its own step.
    fn noted_fault(&self, options: &Options) -> Option<Up> {
        fault_note::read(&options.workspace.folder, &self.node).map(Up::Interrupted)
    }
}

fn status_code(status: ExitStatus) -> u8 {
    let by_signal = status.signal().map(|number| 128 + number);
    let code = status.code().or(by_signal);
    code.and_then(|code| u8::try_from(code).ok())
        .unwrap_or(u8::MAX)
}
