//! The branch of a step that runs on this node: the shim, and the processes below it.

use std::{cell::Cell, convert::Infallible, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use nix::{sys::resource::UsageWho, unistd::Pid};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use wikigate_wire::{
    self as wire, Blame, Fault, Receiver, Sender,
    launch::{Down, JobAccess, MAX_STEP_MESSAGE_BYTES, Up, Work},
    link::{End, KILLED_STATUS, OUT_OF_MEMORY, Usage},
};

use super::{
    Step,
    shim_process::{Shim, remove_with_its_job},
};
use crate::launch::{
    clock::uptime,
    container::{self, Cgroup, Container, Subreaper},
    control::{Directive, Stop},
    processes, shim,
    tree::{Branch, Upward},
};

/// The time between SIGTERM and SIGKILL.
pub(super) const GRACE: Duration = Duration::from_secs(10);
/// A process that outlasts SIGKILL by this long is given up, and its node is drained.
const KILLED_WITHIN: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_secs(1);
/// Memory is measured at each of so many first ticks, and then at every so many.
const TICKS_PER_SAMPLE: u64 = 5;

/// Runs this node's part of a step, and returns once none of its processes is left, but for a
/// shim that is kept. When `abandoned` completes, they are killed.
pub(super) async fn run(
    step: &Step,
    shim: &Shim,
    mut branch: Branch,
    abandoned: impl Future<Output = ()>,
) {
    let last_cgroup = shim.begin_work();
    let workspace = &step.task.workspace;
    let container: &dyn Container = match &workspace.cgroup {
        Some(cgroup) => cgroup,
        None => &Subreaper,
    };
    let emptied = shim.emptied.clone();
    let peak_bytes = Cell::new(0);

    let followed = tokio::select! {
        // At a shutdown the script gets the same signal, and must not seem to have ended by itself.
        biased;
        Err(error) = watch(step, container, &peak_bytes) => Err(error),
        followed = follow(step, shim, last_cgroup.as_ref(), container, &mut branch) => followed,
        () = abandoned => Ok(()),
    };

    if followed.is_ok() && keep_shim(step, shim) {
        workspace.remove_folders();
        return branch.upward.send(Up::Done).await;
    }

    // The news may have to wait for a slow reader, and the kill must not.
    let telling = async {
        if step.confinement.is_out_of_memory() {
            step.end_with(End::OutOfMemory);
            let failure = Up::Failed {
                status: KILLED_STATUS,
                message: format!("{}: {}", step.task.node, stop_notice(step, OUT_OF_MEMORY)),
                fault: None,
            };
            pass_up(step, &branch.upward, failure).await;
        } else if let Err(error) = followed {
            let failure = match error.downcast() {
                Ok(fault) => Up::fault(fault),
                Err(error) => Up::failed(format!("{}: {error:#}", step.task.node)),
            };
            pass_up(step, &branch.upward, failure).await;
        }
    };
    let killing = async {
        let killing = container::empty(container, &emptied, KILLED_WITHIN);
        tokio::pin!(killing);
        loop {
            match timeout(TICK, &mut killing).await {
                Ok(killed) => return killed,
                Err(_) => step.publish(),
            }
        }
    };
    if let ((), Err(why)) = tokio::join!(telling, killing) {
        step.findings.borrow_mut().node_fault = Some(Fault::new(&step.task.node, Blame::Node, why));
    }

    step.findings.borrow_mut().usage = usage(step, peak_bytes.get());
    last_cgroup.iter().for_each(remove_with_its_job);
    workspace.remove_folders();
    if let Some(cgroup) = &workspace.cgroup {
        // It stays while a process is in it, which has been reported.
        let _ = cgroup.remove();
    }
    branch.upward.send(Up::Done).await;
}

/// Whether a shim that offers to take another script may do so.
fn keep_shim(step: &Step, shim: &Shim) -> bool {
    let is_undisturbed = !step.has_told_shim.get()
        && !step.agent.is_stopping()
        && !step.confinement.is_out_of_memory();
    let total = step.shims_offer.take();
    let Some(total) = total.filter(|_| is_undisturbed && shim.is_alone()) else {
        return false;
    };

    step.findings.borrow_mut().usage = Some(step.own_part_of(total));
    step.kept_after.set(Some(total.cpu_time));
    true
}

/// Carries messages both ways until the shim is done or must be killed.
async fn follow(
    step: &Step,
    shim: &Shim,
    last_cgroup: Option<&Cgroup>,
    container: &dyn Container,
    branch: &mut Branch,
) -> Result<()> {
    prepare(step, shim).map_err(|error| Fault::new(&step.task.node, Blame::Node, error))?;
    last_cgroup.into_iter().for_each(remove_with_its_job);
    let (sender, receiver) = wire::split(shim.socket()?);

    // A step that starts while its job is suspended, or while the lease is over, must wait.
    let mut directives = step.agent.directives.subscribe();
    let may_start = directives.wait_for(|it| it.run_until > uptime() || it.stop.is_some());
    let directive = may_start.await?.clone();
    if directive.stop.is_some() {
        bail!(Fault::new(
            &step.task.node,
            Blame::Interruption,
            "the job has ended"
        ));
    }

    // The shim starts nothing before its first message.
    confine(step, &directive, || vec![shim.pid])?;

    tokio::select! {
        done = hear_shim(step, receiver, &branch.upward) => done,
        Err(error) = obey(step, container, &branch.upward) => Err(error),
        never = tell_shim(step, sender, &mut branch.downward) => match never {},
    }
}

fn confine(
    step: &Step,
    directive: &Directive,
    processes: impl FnOnce() -> Vec<Pid>,
) -> Result<(), Fault> {
    let applied = step.confinement.apply(&directive.share, processes);
    applied.map_err(|error| Fault::new(&step.task.node, Blame::Node, error))
}

fn prepare(step: &Step, shim: &Shim) -> Result<()> {
    let task = &step.task;
    let make_folder = |path| task.workspace.owner.make_folder(path);

    let mut workspace = task.workspace.clone();
    let parent = workspace
        .folder
        .parent()
        .unwrap_or(&workspace.folder)
        .display();
    make_folder(&workspace.folder).with_context(|| format!("cannot make a folder in {parent}"))?;
    // Without /dev/shm, files that ranks share work just as well in the other folder.
    if make_folder(&workspace.shared_memory).is_err() {
        workspace.shared_memory = workspace.folder.clone();
    }
    workspace
        .job_folder
        .take_if(|folder| folder.make_or_find().is_err());
    if let Some(cgroup) = &workspace.cgroup {
        cgroup.create().context("cannot make a cgroup")?;

        // Only a shim that is still root can go there by itself.
        if step.earlier_cpu_time.is_some() {
            cgroup
                .take_in(shim.pid)
                .context("cannot move the shim to the step's cgroup")?;
        }
    }

    let options = shim::Options {
        workspace,
        account: task.account.clone(),
        open_files: task.open_files,
        processes: task.machine.tasks_of_one_user(),
    };
    shim.send_options(&options)
}

async fn hear_shim(step: &Step, mut receiver: Receiver, upward: &Upward) -> Result<()> {
    loop {
        let message = receiver.receive(MAX_STEP_MESSAGE_BYTES).await;
        match message.map_err(|_| anyhow!("the step's shim was killed"))? {
            Up::Done => return Ok(()),
            Up::Waiting(total) => {
                let is_script = matches!(step.launch.work, Work::Script(_));
                step.shims_offer.set(is_script.then_some(total));
                return Ok(());
            }
            Up::Started => step.findings.borrow_mut().has_started = true,
            message => pass_up(step, upward, message).await,
        }
    }
}

/// Notes what this node has found wrong with itself.
async fn pass_up(step: &Step, upward: &Upward, message: Up) {
    if let Up::Failed {
        fault: Some(fault), ..
    } = &message
        && matches!(fault.blame, Blame::Node | Blame::Account)
    {
        step.findings.borrow_mut().node_fault = Some(fault.clone());
    }
    upward.send(message).await;
}

/// Never returns: what a shim has said last is still to be read once it takes no more.
async fn tell_shim(
    step: &Step,
    mut sender: Sender,
    from_root: &mut mpsc::Receiver<Down>,
) -> Infallible {
    let task = &step.task;
    let setup = shim::Setup {
        node: task.node.clone(),
        access: JobAccess {
            gateways: task.gateways.clone(),
            authority: task.own_credentials.authority.clone(),
            attempt: step.launch.attempt,
            secret: step.launch.secret.clone(),
            capacity: step.launch.capacity.clone(),
        },
        launch: step.launch.clone(),
        ticket: task.ticket.clone(),
        cpus: step.confinement.cpus(&step.agent.directives.borrow().share),
    };

    let mut sent = sender.send(&setup).await;
    while sent.is_ok() {
        let message = tokio::select! {
            message = step.agent.downward.take() => message,
            Some(message) = from_root.recv() => message,
        };
        step.has_told_shim.set(true);
        sent = sender.send(&message).await;
    }
    from_root.close();
    std::future::pending().await
}

/// Pauses and stops the step as the directives say. To return kills it.
async fn obey(step: &Step, container: &dyn Container, upward: &Upward) -> Result<Infallible> {
    let node = &step.task.node;
    let mut directives = step.agent.directives.subscribe();
    let mut is_paused = false;
    let mut kill_at = None;

    loop {
        let directive = directives.borrow_and_update().clone();
        confine(step, &directive, || {
            container.processes().unwrap_or_default()
        })?;

        match directive.stop {
            Some(Stop::AtOnce) => {
                bail!(Fault::new(node, Blame::Interruption, "it has lost the job"))
            }
            Some(Stop::Gently { why }) if kill_at.is_none() => {
                kill_at = Some(Instant::now() + GRACE);
                terminate(step, upward, why);
            }
            _ => {}
        }
        if kill_at.is_some_and(|deadline| Instant::now() >= deadline) {
            bail!("the step was killed, {} s after SIGTERM", GRACE.as_secs());
        }

        let time_left = directive.run_until.saturating_sub(uptime());
        if is_paused != time_left.is_zero() {
            is_paused = time_left.is_zero();
            let paused = container
                .set_paused(is_paused)
                .context("cannot pause or resume it");
            paused.map_err(|error| Fault::new(node, Blame::Node, error))?;
        }

        // The timer stands still while the machine sleeps, and the lease does not.
        let wait = if is_paused { TICK } else { time_left.min(TICK) };
        let _no_news = timeout(wait, directives.changed()).await;
    }
}

fn terminate(step: &Step, upward: &Upward, why: Option<String>) {
    if let Some(why) = why {
        step.agent
            .downward
            .put(Down::Notice(stop_notice(step, &why)));

        // The script's node may hear of the stop only after these ranks have died of it.
        if matches!(step.launch.work, Work::Ranks(..)) {
            let news = Up::Interrupted(Fault::new(&step.task.node, Blame::Interruption, why));
            let upward = upward.clone();
            tokio::spawn(async move { upward.send(news).await });
        }
    }
    step.agent.downward.put(Down::Signal("SIGTERM".into()));
}

fn stop_notice(step: &Step, why: &str) -> String {
    format!("job {} is stopped: {why}", step.launch.attempt.job_id())
}

/// There is no time of grace, in which the job would go on taking memory.
fn kill_for_memory(step: &Step) {
    step.end_with(End::OutOfMemory);

    let to_shim = &step.agent.downward;
    to_shim.put(Down::Notice(stop_notice(step, OUT_OF_MEMORY)));
    to_shim.put(Down::Signal("SIGKILL".into()));
}

/// Measures the step, and ends it if the node is going down or its agent has lost its state.
async fn watch(
    step: &Step,
    container: &dyn Container,
    peak_bytes: &Cell<u64>,
) -> Result<Infallible> {
    let interrupted = |why| Fault::new(&step.task.node, Blame::Interruption, why);
    let mut terminated = signal(SignalKind::terminate())?;
    let mut ticks = 0;

    loop {
        tokio::select! {
            _ = terminated.recv() => bail!(interrupted("its supervisor was told to end, as at a shutdown")),
            () = sleep(TICK) => ticks += 1,
        }
        if step.task.files.is_forgotten() {
            bail!(interrupted("its agent has lost its state folder"));
        }

        if ticks < TICKS_PER_SAMPLE || ticks % TICKS_PER_SAMPLE == 0 {
            peak_bytes.set(peak_bytes.get().max(container::resident_bytes(container)));
        }

        step.confinement.measure();
        if step.confinement.is_out_of_memory() {
            kill_for_memory(step);
        }
        step.publish();
    }
}

/// The kernel adds up the processes that have been reaped, which is all of them. It knows the peak
/// of the largest one only, so that of several together comes from the samples.
fn usage(step: &Step, sampled_bytes: u64) -> Option<Usage> {
    let sampled = Usage {
        peak_memory_mb: sampled_bytes.div_ceil(1 << 20),
        ..Usage::default()
    };
    let reaped = processes::usage(UsageWho::RUSAGE_CHILDREN)?;
    Some(step.own_part_of(reaped).plus(sampled))
}
