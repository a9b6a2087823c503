//! The supervisor's shim, which may outlast a script and take the same user's next one.

use std::{
    fs::File,
    io::Write,
    os::{
        fd::OwnedFd,
        unix::{fs::FileExt, net::UnixStream},
    },
    process::{ChildStdin, Stdio},
    sync::{Arc, Mutex},
    time::Duration,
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
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use wikigate_host::lock;
use wikigate_wire::{self as wire, Receiver, Sender};

use crate::launch::{Role, shim};

/// A shim in a wait that no signal ends must not keep the supervisor too.
const RETIRED_WITHIN: Duration = Duration::from_secs(8);

pub(super) struct Shim {
    pub pid: Pid,
    /// The supervisor has no child left.
    pub emptied: CancellationToken,
    pub socket: tokio::sync::Mutex<(Sender, Receiver)>,
    input: ChildStdin,
    has_work: Arc<Mutex<bool>>,
    /// The kernel's lists of the supervisor's children and of the shim's, if it keeps any.
    children: Option<(File, File)>,
}

impl Shim {
    pub fn start() -> Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let mut command = Role::Shim.command()?;
        command.stdin(Stdio::piped()).stdout(OwnedFd::from(theirs));
        command.envs(shim::OWN_VARIABLES);

        let child = command.spawn()?;
        let pid = Pid::from_raw(child.id().try_into()?);
        let children_of = |pid| File::open(format!("/proc/{pid}/task/{pid}/children")).ok();
        let shim = Self {
            pid,
            emptied: CancellationToken::new(),
            socket: wire::split(tokio::net::UnixStream::from_std(socket)?).into(),
            input: child.stdin.context("the shim has no input")?,
            has_work: Arc::default(),
            children: children_of(getpid()).zip(children_of(pid)),
        };

        let has_work = shim.has_work.clone();
        let emptied = shim.emptied.clone();
        std::thread::spawn(move || {
            while nix::sys::wait::wait() != Err(Errno::ECHILD) {}

            // A supervisor without a shim must not be given a step.
            let has_work = lock(&has_work);
            emptied.cancel();
            if !*has_work {
                std::process::exit(1);
            }
        });
        Ok(shim)
    }

    /// From now on the supervisor does not end with the shim.
    pub fn begin_work(&self) {
        *lock(&self.has_work) = true;
    }

    /// The shim starts nothing before its first message on the socket.
    pub fn send_options(&self, options: &shim::Options) -> Result<()> {
        let mut line = serde_json::to_vec(options)?;
        line.push(b'\n');

        // A shim that has died is noticed when it is listened to.
        let _ = (&self.input).write_all(&line);
        Ok(())
    }

    /// Whether nothing of the job is left but the shim, and the job has had no orphan, whose use
    /// the shim would not know.
    pub fn is_alone(&self) -> bool {
        let Some((own, of_shim)) = &self.children else {
            return false;
        };
        let lists = |file: &File, expected: &str| {
            let mut start = [0; 32];
            let length = file.read_at(&mut start, 0);
            length.is_ok_and(|length| start[..length].trim_ascii() == expected.as_bytes())
        };

        // This comes last, since a list may miss a process while another one ends.
        let has_reaped_none =
            || getrusage(UsageWho::RUSAGE_CHILDREN).is_ok_and(|it| it.max_rss() == 0);
        lists(own, &self.pid.to_string()) && lists(of_shim, "") && has_reaped_none()
    }

    /// Ends a shim that waits for a step which will not come.
    pub async fn retire(&self) {
        self.begin_work();
        self.kill();
        let _timed_out = timeout(RETIRED_WITHIN, self.emptied.cancelled()).await;
    }

    /// Spares the processes that it has started.
    pub fn kill(&self) {
        if !self.emptied.is_cancelled() {
            let _ = kill(self.pid, Signal::SIGKILL);
        }
    }
}
