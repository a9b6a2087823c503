//! The process that stands between the agent and one step's processes on this node.
//!
//! It keeps the agent's user, so a job cannot signal it. It pauses the step when the lease runs
//! out, even if the agent hangs, and kills it when the agent closes its standard input or dies. It
//! exits only once every process of the step is gone.
//!
//! It starts its shim at once, and both wait for the [`Task`] in the first line of its input.

use std::{
    env,
    fs::File,
    io::{self, BufRead, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{ChildStdin, Command, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::{
    errno::Errno,
    sys::{prctl, signal::Signal},
    unistd::{Pid, getpid, getppid, setsid},
};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::{
    Role,
    account::Account,
    cgroup::Cgroup,
    clock::{Uptime, uptime},
    processes, shim,
};

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Options {
    pub agent: i32,
    /// Supervisors share a lock on this file, so that a new agent can wait for those of the last.
    pub lock: PathBuf,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Task {
    pub cgroup: Option<Cgroup>,
    pub account: Account,
}

enum Event {
    Task(Task),
    /// A line from the agent: the step may run until this uptime, and is paused from then on.
    RunUntil(Uptime),
    /// The agent has hung up, or the shim has ended.
    End,
    NoProcessLeft,
}

/// The standard output is the agent's socket to the shim. The agent sees it close when this exits.
pub(super) fn main(options: Options) -> Result<()> {
    let lock = File::open(&options.lock)?;
    lock.lock_shared()?;
    ensure!(getppid().as_raw() == options.agent, "the agent has ended");

    // A Ctrl-C on the agent's terminal must not end the supervisor before the step.
    setsid()?;
    prctl::set_child_subreaper(true)?;

    let (to_shim, events) = start_shim(Role::Shim.command()?)?;
    match events.recv()? {
        Event::Task(task) => carry_out(task, to_shim, &events),
        // The shim ends with its input, and has started nothing.
        _ => Ok(()),
    }
}

fn carry_out(task: Task, mut to_shim: ChildStdin, events: &Receiver<Event>) -> Result<()> {
    let folder =
        private_folder(&env::temp_dir(), &task.account).context("cannot make the step's folder")?;
    // Without /dev/shm, files that ranks share work just as well in the other folder.
    let shared_memory = private_folder(Path::new("/dev/shm"), &task.account).ok();

    let cgroup = task.cgroup.clone();
    cgroup.iter().try_for_each(Cgroup::create)?;
    let shim_options = shim::Options {
        folder: folder.path().to_owned(),
        shared_memory: shared_memory.as_ref().unwrap_or(&folder).path().to_owned(),
        cgroup: task.cgroup,
        account: task.account,
    };
    to_shim.write_all(&serde_json::to_vec(&shim_options)?)?;
    drop(to_shim);

    let supervised = supervise(events, cgroup.as_ref());
    kill_all(events, cgroup.as_ref())?;
    cgroup.iter().try_for_each(Cgroup::destroy)?;
    supervised
}

fn private_folder(parent: &Path, owner: &Account) -> io::Result<TempDir> {
    let folder = tempfile::Builder::new()
        .prefix("wikigate-job-")
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir_in(parent)?;
    std::os::unix::fs::chown(&folder, Some(owner.uid), None)?;
    Ok(folder)
}

fn start_shim(mut command: Command) -> Result<(ChildStdin, Receiver<Event>)> {
    let mut shim = command.stdin(Stdio::piped()).spawn()?;
    let input = shim.stdin.take().context("the shim has no input")?;
    let shim = Pid::from_raw(shim.id().cast_signed());

    let (sender, events) = mpsc::channel();
    let reaper = sender.clone();
    thread::spawn(move || reap(shim, &reaper));
    thread::spawn(move || follow_agent(&sender));
    Ok((input, events))
}

fn reap(shim: Pid, events: &Sender<Event>) -> Result<()> {
    loop {
        match nix::sys::wait::wait() {
            Ok(status) if status.pid() == Some(shim) => events.send(Event::End)?,
            Err(Errno::ECHILD) => break,
            // Orphans end here, and so does a process killed by a signal that `nix` has no name
            // for.
            Ok(_) | Err(_) => {}
        }
    }
    Ok(events.send(Event::NoProcessLeft)?)
}

fn follow_agent(events: &Sender<Event>) -> Result<()> {
    let mut lines = io::stdin().lock().lines().map_while(Result::ok);
    if let Some(Ok(task)) = lines.next().map(|line| serde_json::from_str(&line)) {
        events.send(Event::Task(task))?;
    }

    for millis in lines.map_while(|line| line.parse().ok()) {
        events.send(Event::RunUntil(Duration::from_millis(millis)))?;
    }
    Ok(events.send(Event::End)?)
}

fn supervise(events: &Receiver<Event>, cgroup: Option<&Cgroup>) -> Result<()> {
    let mut is_paused = false;
    // The agent's first time follows at once, and the shim starts nothing before that.
    let mut run_until = Uptime::MAX;
    loop {
        let time_left = run_until.saturating_sub(uptime());
        if is_paused != time_left.is_zero() {
            is_paused = time_left.is_zero();
            set_paused(cgroup, is_paused)?;
        }

        match events.recv_timeout(if is_paused { Duration::MAX } else { time_left }) {
            Ok(Event::RunUntil(time)) => run_until = time,
            Ok(Event::Task(_)) | Err(RecvTimeoutError::Timeout) => {}
            Ok(Event::End | Event::NoProcessLeft) | Err(RecvTimeoutError::Disconnected) => {
                return Ok(());
            }
        }
    }
}

fn set_paused(cgroup: Option<&Cgroup>, is_paused: bool) -> Result<()> {
    match cgroup {
        Some(cgroup) => cgroup.set_frozen(is_paused)?,
        None if is_paused => processes::stop_descendants(getpid())?,
        None => processes::signal_descendants(getpid(), Signal::SIGCONT)?,
    }
    Ok(())
}

fn kill_all(events: &Receiver<Event>, cgroup: Option<&Cgroup>) -> Result<()> {
    cgroup.into_iter().try_for_each(Cgroup::kill)?;

    // A search of all processes is costly, and is only needed for those outside a cgroup.
    let search_after = Duration::from_millis(if cgroup.is_some() { 200 } else { 5 });
    loop {
        match events.recv_timeout(search_after) {
            Ok(Event::NoProcessLeft) | Err(RecvTimeoutError::Disconnected) => return Ok(()),
            Ok(Event::End | Event::Task(_) | Event::RunUntil(_)) => {}
            Err(RecvTimeoutError::Timeout) => {
                processes::signal_descendants(getpid(), Signal::SIGKILL)?;
            }
        }
    }
}
