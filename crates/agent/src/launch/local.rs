//! The branch of a step that runs on this node: the agent's side of the supervisor and the shim.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::{
    io::AsyncWriteExt,
    net::UnixStream,
    process::{Child, ChildStdin},
    sync::{broadcast::error::RecvError, mpsc},
    time::{Instant, sleep_until},
};
use wikigate_wire::{
    self as wire, Sender,
    launch::{Down, JobAccess, Launch, Ticket, Up},
};

use super::{
    Launcher, account::Account, attempts::Admission, cgroup::Cgroup, clock::uptime, shim::Setup,
    spare::Idle, supervisor, tree::Branch,
};

/// The time between SIGTERM and SIGKILL.
pub(super) const GRACE: Duration = Duration::from_secs(10);

impl Launcher {
    /// Runs this node's part of a step, and returns once none of its processes is left.
    /// When `abandoned` completes, they are killed.
    pub(super) async fn run_locally(
        &self,
        launch: Launch,
        ticket: Ticket,
        admission: Admission,
        mut branch: Branch,
        abandoned: impl Future<Output = ()>,
    ) {
        let name = format!("{}-{:x}", launch.attempt, launch.step);
        let cgroup = self.cgroups.as_ref().map(|cgroups| cgroups.named(&name));

        let running = async {
            let (mut supervisor, socket) = self.start_supervisor(&launch, cgroup.clone()).await?;
            let setup = self.setup(launch, ticket);
            let followed = follow(
                &mut supervisor,
                socket,
                setup,
                admission,
                &mut branch,
                abandoned,
            )
            .await;
            clean_up(supervisor, cgroup).await?;
            followed
        };
        if let Err(error) = running.await {
            branch
                .upward
                .send(Up::failed(format!("{}: {error:#}", self.membership.name())))
                .await;
        }
        branch.upward.send(Up::Done).await;
    }

    async fn start_supervisor(
        &self,
        launch: &Launch,
        cgroup: Option<Cgroup>,
    ) -> Result<(Child, UnixStream)> {
        let account = Account::find(&launch.user, &self.users).await?;
        let task = serde_json::to_string(&supervisor::Task { cgroup, account })? + "\n";

        let Idle {
            mut supervisor,
            socket,
        } = self.take_idle()?;
        let input = supervisor.stdin.as_mut();
        let input = input.context("the supervisor has no input")?;
        input
            .write_all(task.as_bytes())
            .await
            .context("the supervisor takes no task")?;
        Ok((supervisor, socket))
    }

    fn setup(&self, launch: Launch, ticket: Ticket) -> Setup {
        Setup {
            node: self.membership.name().to_string(),
            access: JobAccess {
                gateways: self.gateways.clone(),
                authority: self.authority.clone(),
                attempt: launch.attempt,
                secret: launch.secret.clone(),
            },
            launch,
            ticket,
        }
    }
}

/// Carries messages both ways until the shim is done or must be killed.
async fn follow(
    supervisor: &mut Child,
    socket: UnixStream,
    setup: Setup,
    admission: Admission,
    branch: &mut Branch,
    abandoned: impl Future<Output = ()>,
) -> Result<()> {
    let control = supervisor
        .stdin
        .take()
        .context("the supervisor has no input")?;
    let (sender, mut receiver) = wire::split(socket);
    let (to_shim, from_agent) = mpsc::unbounded_channel();
    let mut directives = admission.directives.clone();

    let sending = async {
        // A step that starts while its job is suspended, or while the lease is over, must wait.
        let may_run = directives
            .wait_for(|directive| directive.run_until > uptime())
            .await
            .is_ok();
        if may_run {
            send_to_shim(sender, &setup, from_agent, &mut branch.downward).await;
        }
        std::future::pending().await
    };
    tokio::select! {
        done = branch.upward.relay(&mut receiver) => done.map_err(|_| anyhow!("the step's shim was killed")),
        stopped = direct(control, admission, &setup, to_shim) => stopped,
        Err(error) = await_failure(supervisor) => Err(error),
        () = abandoned => Ok(()),
        () = sending => Ok(()),
    }
}

/// Without its supervisor a step could not be paused, so it must not go on.
async fn await_failure(supervisor: &mut Child) -> Result<()> {
    let status = supervisor.wait().await?;
    ensure!(status.success(), "the step's supervisor failed ({status})");
    Ok(())
}

/// Ends when the shim does. What it last said is still read from the other half of the socket.
async fn send_to_shim(
    mut sender: Sender,
    setup: &Setup,
    mut from_agent: mpsc::UnboundedReceiver<Down>,
    from_root: &mut mpsc::Receiver<Down>,
) {
    let mut sent = sender.send(setup).await;
    while sent.is_ok() {
        let message = tokio::select! {
            Some(message) = from_agent.recv() => message,
            Some(message) = from_root.recv() => message,
            else => break,
        };
        sent = sender.send(&message).await;
    }
    from_root.close();
}

/// Tells the supervisor how long the step may run. To return closes its input, which kills the
/// step.
async fn direct(
    mut control: ChildStdin,
    mut admission: Admission,
    setup: &Setup,
    to_shim: mpsc::UnboundedSender<Down>,
) -> Result<()> {
    // Once the shim has ended, it needs no more messages.
    let tell_shim = |message| drop(to_shim.send(message));
    let mut kill_at = None;
    admission.directives.mark_changed();

    loop {
        tokio::select! {
            changed = admission.directives.changed() => {
                changed.map_err(|_| anyhow!("the agent is stopping, or has lost the job"))?;
            }
            message = admission.messages.recv() => {
                match message {
                    Ok(message) => tell_shim(message),
                    Err(RecvError::Lagged(count)) => tracing::warn!(count, "a step missed signals"),
                    Err(RecvError::Closed) => {}
                }
                continue;
            }
            () = sleep_until(kill_at.unwrap_or_else(Instant::now)), if kill_at.is_some() => {
                return Err(anyhow!("the step was killed, {} s after SIGTERM", GRACE.as_secs()));
            }
        }

        let directive = admission.directives.borrow_and_update().clone();
        let line = format!("{}\n", directive.run_until.as_millis());
        if let Err(error) = control.write_all(line.as_bytes()).await {
            tracing::debug!(%error, "a supervisor has ended before its step's last messages were read");
        }

        if let (Some(why), None) = (directive.stop, kill_at) {
            kill_at = Some(Instant::now() + GRACE);
            if let Some(why) = why {
                let job = setup.launch.attempt.job;
                tell_shim(Down::Notice(format!("job {job} is stopped: {why}")));
            }
            tell_shim(Down::Signal("SIGTERM".into()));
        }
    }
}

async fn clean_up(mut supervisor: Child, cgroup: Option<Cgroup>) -> Result<()> {
    let status = supervisor.wait().await?;
    if status.success() {
        return Ok(());
    }

    tokio::task::spawn_blocking(move || cgroup.iter().try_for_each(Cgroup::destroy)).await??;
    Err(anyhow!(
        "the step's supervisor failed ({status}): see the agent's log"
    ))
}
