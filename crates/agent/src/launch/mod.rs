//! Runs the jobs of a gateway's own queue.
//!
//! Each step that has a share on this node gets three layers of processes below the agent:
//!
//! ```text
//! agent ── supervisor ── shim ── the script, or the ranks
//!          as the agent  as the job's user, in the step's cgroup
//! ```
//!
//! The supervisor pauses and kills. The shim starts the user's programs, reads their output and
//! serves them PMI, so nothing that they write is parsed with the agent's rights. Both are this
//! same binary, started with a [`Role`]. Only the rank `channel` goes straight to the agent.

mod account;
mod attempts;
mod cgroup;
mod channel;
mod checkpoints;
mod clock;
mod link;
mod local;
mod processes;
pub mod root;
mod shim;
mod spare;
mod step;
mod supervisor;
mod tree;

use std::{
    fs::File,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, task::spawn_blocking};
use tokio_util::sync::CancellationToken;
use wikigate_host::lock;
use wikigate_wire::{
    launch::Incarnation,
    link::{Progress, Users},
};

use self::{attempts::Attempts, cgroup::Cgroups, channel::Channels, checkpoints::Store};
use crate::{Options, membership::Membership};

/// The first argument of a supervisor or a shim. The second is its [`Role`].
const ROLE_COMMAND: &str = "job-process";

const TICK: Duration = Duration::from_millis(500);

pub(crate) struct Launcher {
    incarnation: Incarnation,
    users: Users,
    gateways: Vec<String>,
    authority: String,
    membership: Arc<Membership>,
    supervisors_lock: PathBuf,
    spare: Mutex<Option<spare::Idle>>,
    cgroups: Option<Cgroups>,
    attempts: Mutex<Attempts>,
    channels: Mutex<Channels>,
    /// An empty file, which is opened for each rank's [gate](wikigate_rank::gate).
    gate_file: PathBuf,
    pub(crate) checkpoints: Arc<Store>,
    /// What the gateway must be told about the attempts.
    progress: watch::Sender<Vec<Progress>>,
}

#[derive(Debug, Serialize, Deserialize)]
enum Role {
    Supervisor(supervisor::Options),
    Shim,
}

impl Launcher {
    /// Waits until no process of an earlier agent's jobs is left. The gateway takes a new
    /// incarnation as proof of that, and starts those jobs elsewhere.
    pub(crate) async fn start(
        options: &Options,
        authority: String,
        membership: Arc<Membership>,
    ) -> Result<Arc<Self>> {
        let state_dir = options.state_dir.canonicalize()?;
        let supervisors_lock = state_dir.join("supervisors.lock");

        let path = supervisors_lock.clone();
        spawn_blocking(move || await_earlier_supervisors(&path)).await??;

        let checkpoints = Store::open(&state_dir, options.checkpoint_limit)?;
        let gate_file = state_dir.join("channel.gate");
        File::create(&gate_file)
            .with_context(|| format!("cannot create {}", gate_file.display()))?;

        let cgroups = spawn_blocking(move || Cgroups::find(&state_dir)).await?;
        if let Err(error) = &cgroups {
            tracing::info!("jobs run under a subreaper, without a cgroup: {error:#}");
        }

        Ok(Arc::new(Self {
            incarnation: Incarnation(getrandom::u64()?),
            users: account::runnable_users(options.allow_root)?,
            gateways: options.gateways.clone(),
            authority,
            membership,
            supervisors_lock,
            spare: Mutex::default(),
            cgroups: cgroups.ok(),
            attempts: Mutex::default(),
            channels: Mutex::default(),
            gate_file,
            checkpoints,
            progress: watch::Sender::default(),
        }))
    }

    /// Keeps a link to the gateway until `stop`, and then kills all jobs. The gateway is not told
    /// of their ends, so it requeues them.
    pub(crate) async fn run(self: Arc<Self>, stop: CancellationToken) {
        self.prepare_spare();

        let ticking = async {
            loop {
                tokio::time::sleep(TICK).await;
                self.change(|attempts| attempts.tick(clock::uptime()));
            }
        };
        stop.run_until_cancelled(async { tokio::join!(self.stay_linked(), ticking) })
            .await;

        self.change(std::mem::take);
    }

    fn change<T>(&self, change: impl FnOnce(&mut Attempts) -> T) -> T {
        let mut attempts = lock(&self.attempts);
        let result = change(&mut attempts);

        let progress = attempts.progress();
        if *self.progress.borrow() != progress {
            self.progress.send_replace(progress);
        }
        result
    }
}

fn await_earlier_supervisors(path: &Path) -> Result<()> {
    let lock = File::create(path).with_context(|| format!("cannot create {}", path.display()))?;
    if lock.try_lock().is_err() {
        tracing::info!("waiting for the processes of earlier jobs to end");
        lock.lock()?;
    }
    Ok(())
}

/// Runs this process as a supervisor or a shim, if an agent has started it as one. A binary that
/// runs an agent must call this first.
pub fn play_role() -> Option<Result<()>> {
    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|first| first == ROLE_COMMAND)?;

    Some(
        match serde_json::from_slice(arguments.next()?.as_encoded_bytes()) {
            Ok(Role::Supervisor(options)) => supervisor::main(options),
            Ok(Role::Shim) => shim::main(),
            Err(error) => Err(error.into()),
        },
    )
}

impl Role {
    fn command(&self) -> Result<Command> {
        // The link still leads to this very program after an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("wikigate")
            .arg(ROLE_COMMAND)
            .arg(serde_json::to_string(self)?);

        // The agent's environment may hold an enrolment token.
        command.env_clear();
        command.envs(std::env::var_os("TMPDIR").map(|folder| ("TMPDIR", folder)));
        Ok(command)
    }
}
