//! Runs the jobs of a gateway's own queue.
//!
//! Each step that has a share on this node gets three layers of processes:
//!
//! ```text
//! agent ┄┄ supervisor ── shim ── the script, or the ranks
//!          as the agent  as the job's user, in the step's container
//! ```
//!
//! The agent admits a step and tells it how long it may run. The supervisor does the rest, and
//! outlives the agent: it pauses and kills, passes the step down its tree, and writes down how it
//! ended. The shim starts the user's programs, reads their output and serves them PMI, so nothing
//! that they write is parsed with the agent's rights. Both are this same binary, started with a
//! [`Role`]. Only the rank `channel` goes straight to the agent.

mod access;
mod account;
mod attempts;
mod budgets;
mod channel;
mod checkpoints;
mod clock;
mod container;
mod control;
mod fault_note;
mod hooks;
mod leftovers;
mod link;
mod processes;
mod program_path;
mod rank_files;
mod reuse;
pub mod rlimits;
pub mod root;
mod shim;
mod spare;
mod state;
mod step;
mod stop_note;
mod supervision;
mod supervisor;
mod tree;
mod user_folder;
mod witness;
mod workspace;

use std::{
    fs::File,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, task::spawn_blocking, time::sleep};
use tokio_util::sync::CancellationToken;
use wikigate_host::{lock, now_micros};
use wikigate_wire::{launch::Incarnation, link::Progress};

pub use self::account::is_member;
use self::{
    access::AccessPolicy,
    attempts::{Attempts, Hook},
    budgets::Budgets,
    channel::Channels,
    checkpoints::Store,
    clock::uptime,
    container::{Cgroup, Cgroups, Machine},
    leftovers::Leftovers,
    reuse::WaitingSupervisors,
    spare::Spare,
    state::JobsFolder,
    witness::Witness,
};
use crate::{Options, membership::Membership};

/// The first argument of a supervisor or a shim. The second is its [`Role`].
const ROLE_COMMAND: &str = "job-process";

const TICK: Duration = Duration::from_millis(500);

pub(crate) struct Launcher {
    incarnation: Incarnation,
    access: Arc<AccessPolicy>,
    budgets: Budgets,
    gateways: Vec<String>,
    membership: Arc<Membership>,
    hooks: Vec<(Hook, PathBuf)>,
    state_dir: PathBuf,
    folder: JobsFolder,
    leftovers: Leftovers,
    spare: Spare,
    waiting: WaitingSupervisors,
    cgroups: Option<Cgroups>,
    machine: Machine,
    attempts: Mutex<Attempts>,
    channels: Mutex<Channels>,
    /// An empty file, which is opened for each rank's [gate](wikigate_rank::gate).
    gate_file: PathBuf,
    pub(crate) checkpoints: Arc<Store>,
    pub(crate) witness: Witness,
    /// What the gateway must be told about the attempts.
    progress: watch::Sender<Vec<Progress>>,
    /// Changes whenever the attempts may have.
    changes: watch::Sender<()>,
    _lock: File,
}

#[derive(Debug, Serialize, Deserialize)]
enum Role {
    Supervisor,
    Shim,
}

impl Launcher {
    /// Takes over the jobs of the last agent that had this state folder.
    pub(crate) async fn start(options: &Options, membership: Arc<Membership>) -> Result<Arc<Self>> {
        // Whatever started the agent may have left it descriptors, which no job must inherit.
        close_fds::set_fds_cloexec_threadsafe(3, &[]);

        let state_dir = options.state_dir.canonicalize()?;
        let path = state_dir.join("supervisors.lock");
        let lock = spawn_blocking(move || await_earlier_agent(&path)).await??;

        let checkpoints = Store::open(&state_dir, options.checkpoint_limit, geteuid().is_root())?;
        let gate_file = state_dir.join("channel.gate");
        File::create(&gate_file)
            .with_context(|| format!("cannot create {}", gate_file.display()))?;

        let folder = JobsFolder::open(&state_dir)?;
        let (incarnation, is_same_boot) = folder.incarnation()?;
        let hooks = hooks::programs(options);
        let kinds = hooks.iter().map(|(hook, _)| *hook).collect();
        let attempts = Attempts::load(folder.load()?, is_same_boot, kinds);

        let found = folder.steps()?;
        let of_steps = found.iter().flat_map(|(_, it)| it.workspace.job_cgroups());
        let known = Vec::from_iter(of_steps);
        let cgroups = spawn_blocking(move || find_cgroups(&state_dir, &known)).await?;
        let controllers = cgroups.as_ref().map(|cgroups| cgroups.controllers);
        let machine = Machine::read(controllers.unwrap_or_default())?;

        let launcher = Arc::new(Self {
            incarnation,
            access: Arc::new(AccessPolicy::new(options)?),
            budgets: Budgets::new(options.message_limit)?,
            gateways: options.gateways.clone(),
            membership,
            hooks,
            state_dir: options.state_dir.canonicalize()?,
            folder,
            leftovers: Leftovers::default(),
            spare: Spare::default(),
            waiting: WaitingSupervisors::default(),
            cgroups,
            machine,
            attempts: Mutex::new(attempts),
            channels: Mutex::default(),
            gate_file,
            checkpoints,
            witness: Witness::default(),
            progress: watch::Sender::default(),
            changes: watch::Sender::default(),
            _lock: lock,
        });
        launcher.adopt(found);
        Ok(launcher)
    }

    /// Keeps a link to the gateway until `stop`. The jobs go on after that.
    pub(crate) async fn run(self: Arc<Self>, stop: CancellationToken) {
        self.spare.prepare();

        let ticking = async {
            loop {
                self.change(|attempts| attempts.tick(uptime(), now_micros()));
                sleep(TICK).await;
            }
        };
        let working = async {
            tokio::join!(
                ticking,
                self.stay_linked(),
                self.keep_lease(),
                self.run_hooks(),
                self.dismiss_waiting_supervisors()
            )
        };
        stop.run_until_cancelled(working).await;
    }

    async fn keep_lease(&self) {
        loop {
            sleep(TICK).await;
            let asked_at = uptime();
            let (panel, interval) = match &*lock(&self.attempts) {
                attempts if attempts.needs_witnesses(asked_at) => {
                    (attempts.panel().clone(), attempts.interval())
                }
                _ => continue,
            };

            if self.witness.ask(&panel, interval, &self.membership).await {
                self.change(|attempts| {
                    attempts.renew(panel.number, asked_at, uptime(), now_micros())
                });
            } else {
                sleep(interval / 2).await;
            }
        }
    }

    async fn run_hooks(self: &Arc<Self>) {
        let mut changes = self.changes.subscribe();
        loop {
            let due = lock(&self.attempts).take_due_hooks();
            for hook in due {
                tokio::spawn(hooks::run(self.clone(), hook));
            }
            // `self` holds the sending end, so this cannot fail.
            let _ = changes.changed().await;
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Attempts) -> T) -> T {
        let mut attempts = lock(&self.attempts);
        let result = change(&mut attempts);

        // With an older file the next agent has an earlier end of the lease, which is safe.
        let mut has_new_panel = false;
        if std::mem::take(&mut attempts.is_unsaved) {
            match self.folder.save(&attempts.to_save()) {
                Ok(()) => has_new_panel = self.witness.note_saved_panel(attempts.panel().number),
                Err(error) => {
                    tracing::warn!(%error, "cannot write down the jobs for the next agent")
                }
            }
        }

        let progress = attempts.progress();
        if has_new_panel || *self.progress.borrow() != progress {
            self.progress.send_replace(progress);
        }
        self.changes.send_replace(());
        result
    }
}

/// The supervisors of release 0.2 hold this lock too. They end with their agent.
fn await_earlier_agent(path: &Path) -> Result<File> {
    let lock = File::create(path).with_context(|| format!("cannot create {}", path.display()))?;
    if lock.try_lock().is_err() {
        tracing::info!("waiting for the last agent with this state folder to end");
        lock.lock()?;
    }
    Ok(lock)
}

fn find_cgroups(state_dir: &Path, known: &[Cgroup]) -> Option<Cgroups> {
    let cgroups = Cgroups::find(state_dir)
        .inspect_err(|error| {
            tracing::info!("jobs run under a subreaper, without a cgroup: {error:#}")
        })
        .ok()?;

    if let Err(error) = cgroups.remove_all_but(known) {
        tracing::warn!(%error, "processes of an earlier job cannot be killed");
    }
    Some(cgroups)
}

/// Runs this process as a supervisor or a shim, if an agent has started it as one. A binary that
/// runs an agent must call this first.
pub fn play_role() -> Option<Result<()>> {
    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|first| first == ROLE_COMMAND)?;

    Some(
        match serde_json::from_slice(arguments.next()?.as_encoded_bytes()) {
            Ok(Role::Supervisor) => supervisor::main(),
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
        // Its folder may lie behind one that the job's user cannot enter.
        command.current_dir("/");
        Ok(command)
    }
}
