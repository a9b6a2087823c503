//! The supervisor's shim, which may outlast a script and take the same user's next one.

use std::{
    fs,
    io::Write,
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::{ChildStdin, Stdio},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use nix::{
    errno::Errno,
    sys::{
        resource::{UsageWho, getrusage},
        signal::{Signal, kill},
    },
    unistd::{Pid, getpid},
};
use tokio_util::sync::CancellationToken;
use wikigate_host::lock;

use crate::launch::{Role, container::Cgroup, shim};

pub(super) struct Shim {
    pub pid: Pid,
    /// The supervisor has no child left.
    pub emptied: CancellationToken,
    input: ChildStdin,
    socket: UnixStream,
    state: Arc<Mutex<State>>,
}

enum State {
    /// After a script, it is still in that one's cgroup.
    Waiting(Option<Cgroup>),
    Working,
}

impl Shim {
    pub fn start() -> Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let mut command = Role::Shim.command()?;
        command.stdin(Stdio::piped()).stdout(OwnedFd::from(theirs));
        command.envs(shim::OWN_VARIABLES);

        let child = command.spawn()?;
        let shim = Self {
            pid: Pid::from_raw(child.id().try_into()?),
            emptied: CancellationToken::new(),
            input: child.stdin.context("the shim has no input")?,
            socket,
            state: Arc::new(Mutex::new(State::Waiting(None))),
        };

        let state = shim.state.clone();
        let emptied = shim.emptied.clone();
        std::thread::spawn(move || {
            while nix::sys::wait::wait() != Err(Errno::ECHILD) {}

            // A supervisor without a shim must not be given a step.
            let state = lock(&state);
            emptied.cancel();
            if let State::Waiting(cgroup) = &*state {
                cgroup.iter().for_each(remove_with_its_job);
                std::process::exit(1);
            }
        });
        Ok(shim)
    }

    /// Returns the cgroup that its last script has left it in.
    pub fn begin_work(&self) -> Option<Cgroup> {
        match std::mem::replace(&mut *lock(&self.state), State::Working) {
            State::Waiting(cgroup) => cgroup,
            State::Working => None,
        }
    }

    /// The shim starts nothing before its first message on [`Self::socket`].
    pub fn send_options(&self, options: &shim::Options) -> Result<()> {
        let mut line = serde_json::to_vec(options)?;
        line.push(b'\n');

        // A shim that has died is noticed when it is listened to.
        let _ = (&self.input).write_all(&line);
        Ok(())
    }

    pub fn socket(&self) -> Result<tokio::net::UnixStream> {
        Ok(tokio::net::UnixStream::from_std(self.socket.try_clone()?)?)
    }

    /// Whether nothing of the job is left but the shim, and the job has had no orphan, whose use
    /// the shim would not know.
    pub fn is_alone(&self) -> bool {
        let children = |pid: Pid| fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
        let has_only_shim = children(getpid()).is_ok_and(|it| it.trim() == self.pid.to_string());

        // This comes last, since a list may miss a process while another one ends.
        let has_reaped_none =
            || getrusage(UsageWho::RUSAGE_CHILDREN).is_ok_and(|it| it.max_rss() == 0);
        has_only_shim && children(self.pid).is_ok_and(|it| it.is_empty()) && has_reaped_none()
    }

    /// From now on the supervisor ends with the shim. Returns false if that has died already.
    pub fn begin_waiting(&self, cgroup: Option<Cgroup>) -> bool {
        let mut state = lock(&self.state);
        if self.emptied.is_cancelled() {
            cgroup.iter().for_each(remove_with_its_job);
            return false;
        }

        // The job may have been paused just after its end.
        let _ = kill(self.pid, Signal::SIGCONT);
        *state = State::Waiting(cgroup);
        true
    }

    /// Ends a shim that waits for a step which will not come.
    pub async fn retire(&self) {
        let cgroup = self.begin_work();
        if !self.emptied.is_cancelled() {
            let _ = kill(self.pid, Signal::SIGKILL);
        }

        self.emptied.cancelled().await;
        cgroup.iter().for_each(remove_with_its_job);
    }
}

/// The agent could not remove the job's cgroup while the shim was in it.
pub(super) fn remove_with_its_job(cgroup: &Cgroup) {
    // Another step of the job may still be there. The agent then removes what is left.
    let _ = cgroup
        .remove_empty()
        .and_then(|()| cgroup.of_its_job().remove_empty());
}
