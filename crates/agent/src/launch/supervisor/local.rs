//! The branch of a step that runs on this node: the shim, and the processes below it.

use std::{cell::Cell, convert::Infallible, io::ErrorKind, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::{sys::resource::UsageWho, unistd::Pid};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use wikigate_wire::{
    Blame, Fault, Receiver, Sender,
    launch::{Down, MAX_STEP_MESSAGE_BYTES, Up},
    link::{End, KILLED_STATUS, OUT_OF_MEMORY, Usage},
};

use super::{
    Step,
    echoes::{Echoes, Source},
    shim_process::Shim,
};
use crate::launch::{
    clock::uptime,
    container::{self, Container, Subreaper},
    control::{Directive, Stop},
    processes, shim,
    tree::{Branch, Upward},
};

/// The time between SIGTERM and SIGKILL.
pub(super) const GRACE: Duration = Duration::from_secs(10);
/// A process that outlasts SIGKILL by this long is given up, and its node is drained.
const KILLED_WITHIN: Duration = Duration::from_secs(60);
const SHIM_ENDS_WITHIN: Duration = Duration::from_millis(10);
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
    let workspace = step.workspace();
    let container: &dyn Container = match &workspace.cgroup {
        Some(cgroup) => cgroup,
        None => &Subreaper,
    };
    let emptied = shim.emptied.clone();
    let peak_bytes = Cell::new(0);

    let mut is_abandoned = false;
    let followed = tokio::select! {
        // At a shutdown the script gets the same signal, and must not seem to have ended by itself.
        biased;
        Err(error) = watch(step, container, &peak_bytes) => Err(error),
        followed = follow(step, shim, container, &mut branch) => followed,
        () = abandoned => {
            is_abandoned = true;
            Ok(())
        }
    };

    if followed.is_ok() && keep_shim(step, shim) {
        workspace.remove_used_job_folder();
        return branch.upward.send(Up::Done).await;
    }
    if followed.is_ok() && !is_abandoned {
        await_leftovers(step, shim).await;
    }

    // The news may have to wait for a slow reader, and the kill must not.
    let telling = async {
        if step.confinement.is_out_of_memory() {
            step.end_with(End::OutOfMemory);
            let failure = Up::Failed {
                status: KILLED_STATUS,
                message: format!("{}: {}", step.config.node, stop_notice(step, OUT_OF_MEMORY)),
                fault: None,
            };
            pass_up(step, &branch.upward, failure).await;
        } else if let Err(error) = followed {
            let failure = match error.downcast() {
                Ok(fault) => Up::fault(fault),
                Err(error) => Up::failed(format!("{}: {error:#}", step.config.node)),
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
        step.findings.borrow_mut().node_fault =
            Some(Fault::new(&step.config.node, Blame::Node, why));
    }

    step.findings.borrow_mut().usage = usage(step, peak_bytes.get());
    remove_workspace(step);
    branch.upward.send(Up::Done).await;
}

async fn await_leftovers(step: &Step, shim: &Shim) {
    // Any other shim ends by itself, and its number may be another process's by now.
    if step.shims_offer.get().is_some() {
        shim.kill();
    }

    let emptied_within = |limit| timeout(limit, shim.emptied.cancelled());
    if emptied_within(SHIM_ENDS_WITHIN).await.is_err() {
        // The job must not reach its time limit meanwhile.
        step.publish();
        let _still_there = emptied_within(processes::LEFTOVERS_END_WITHIN).await;
    }
}

pub(super) fn remove_workspace(step: &Step) {
    let workspace = step.workspace();
    workspace.remove_folders();
    for cgroup in workspace.cgroup.iter().chain(&workspace.last_cgroup) {
        // It stays while a process is in it, which has been reported.
        let _ = cgroup.remove();
    }
}

/// Whether a shim that offers to take another script may do so.
fn keep_shim(step: &Step, shim: &Shim) -> bool {
    let is_undisturbed = !step.has_told_shim.get()
        && !step.agent.is_stopping()
        && !step.was_paused.get()
        && step.confinement.has_given_memory_back();
    let total = step.shims_offer.get().filter(|_| step.task.may_keep_shim);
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
    container: &dyn Container,
    branch: &mut Branch,
) -> Result<()> {
    let node = &step.config.node;
    let has_job_folder =
        prepare(step, shim).map_err(|error| Fault::new(node, Blame::Node, error))?;

    // A user can kill a shim that waits, which is no fault of the node's.
    let moved = move_shim(step, shim);
    moved.map_err(|error| Fault::new(node, Blame::Interruption, error))?;

    // A step that starts while its job is suspended, or while the lease is over, must wait.
    let mut directives = step.agent.directives.subscribe();
    let may_start = directives.wait_for(|it| it.run_until > uptime() || it.stop.is_some());
    let directive = may_start.await?.clone();
    if directive.stop.is_some() {
        bail!(Fault::new(node, Blame::Interruption, "the job has ended"));
    }

    // The shim starts nothing before its first message.
    confine(step, &directive, || vec![shim.pid])?;

    let assignment = shim::Assignment {
        launch: step.task.start.launch.clone(),
        ticket: step.task.ticket.clone(),
        cpus: step.confinement.cpus(&directive.share),
        cgroup: step.workspace().cgroup.clone(),
        job_folder: step
            .workspace()
            .job_folder
            .clone()
            .filter(|_| has_job_folder),
    };
    let (sender, receiver) = &mut *shim.socket.lock().await;
    tokio::select! {
        biased;
        never = tell_shim(step, sender, assignment, &mut branch.downward) => match never {},
        done = hear_shim(step, receiver, &branch.upward) => done,
        Err(error) = obey(step, container, &branch.upward) => {
            // The shim says only after a moment that it has started a script.
            step.findings.borrow_mut().has_started |= step.task.tree.is_none();
            Err(error)
        }
    }
}

fn confine(
    step: &Step,
    directive: &Directive,
    processes: impl FnOnce() -> Vec<Pid>,
) -> Result<(), Fault> {
    let applied = step.confinement.apply(&directive.share, processes);
    applied.map_err(|error| Fault::new(&step.config.node, Blame::Node, error))
}

/// Returns whether the job has its temporary folder.
fn prepare(step: &Step, shim: &Shim) -> Result<bool> {
    let workspace = step.workspace();
    let in_tmp = || {
        let parent = workspace.folder.parent().unwrap_or(&workspace.folder);
        format!("cannot make a folder in {}", parent.display())
    };
    if let (Some(last), Some(next)) = (&workspace.last_job_folder, &workspace.job_folder) {
        // The end of the step tries again.
        let _ = last.pass_on(next);

        return match next.make_or_find() {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            made => made.map(|()| true).with_context(in_tmp),
        };
    }

    let made_own = workspace.owner.make_folder(&workspace.folder);
    made_own.with_context(in_tmp)?;
    prepare_new_shim(step, shim)?;

    let job_folder = workspace.job_folder.as_ref();
    Ok(job_folder.is_some_and(|folder| folder.make_or_find().is_ok()))
}

/// Only a shim that is still root can go to the step's cgroup by itself.
fn move_shim(step: &Step, shim: &Shim) -> Result<()> {
    ensure!(!shim.emptied.is_cancelled(), "the job's shim was killed");

    let workspace = step.workspace();
    if let (Some(last), Some(cgroup)) = (&workspace.last_cgroup, &workspace.cgroup) {
        let moved = cgroup.create().and_then(|()| cgroup.take_in(shim.pid));
        moved.context("cannot move the shim to the step's cgroup")?;

        // The end of the step tries again.
        let _ = last.remove();
    }
    Ok(())
}

fn prepare_new_shim(step: &Step, shim: &Shim) -> Result<()> {
    let config = &step.config;
    let mut workspace = step.workspace().clone();

    // Without /dev/shm, files that ranks share work just as well in the other folder.
    let owner = workspace.owner;
    let shared_memory = &mut workspace.shared_memory;
    shared_memory.take_if(|folder| owner.make_folder(folder).is_err());
    if let Some(cgroup) = &workspace.cgroup {
        cgroup.create().context("cannot make a cgroup")?;
    }

    shim.send_options(&shim::Options {
        node: config.node.clone(),
        gateways: config.gateways.clone(),
        authority: config.own_credentials.authority.clone(),
        workspace,
        account: config.account.clone(),
        open_files: config.open_files,
        processes: config.machine.tasks_of_one_user(),
    })
}

async fn hear_shim(step: &Step, receiver: &mut Receiver, upward: &Upward) -> Result<()> {
    loop {
        let message = receiver.receive(MAX_STEP_MESSAGE_BYTES).await;
        match message.map_err(|_| anyhow!("the step's shim was killed"))? {
            Up::Done => return Ok(()),
            Up::Waiting(total) => {
                step.shims_offer.set(Some(total));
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
    sender: &mut Sender,
    assignment: shim::Assignment,
    from_root: &mut mpsc::Receiver<Down>,
) -> Infallible {
    let mut sent = sender.send(&assignment).await;
    drop(assignment);

    let mut echoes = Echoes::default();
    while sent.is_ok() {
        let (message, source) = tokio::select! {
            message = step.agent.downward.take() => (message, Source::Agent),
            Some(message) = from_root.recv() => (message, Source::Root),
        };
        if echoes.is_echo(&message, source, std::time::Instant::now()) {
            continue;
        }

        step.has_told_shim.set(true);
        sent = sender.send(&message).await;
    }
    from_root.close();
    std::future::pending().await
}

/// Pauses and stops the step as the directives say. To return kills it.
async fn obey(step: &Step, container: &dyn Container, upward: &Upward) -> Result<Infallible> {
    let node = &step.config.node;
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
            step.was_paused.set(true);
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
        if step.task.tree.is_some() {
            let news = Up::Interrupted(Fault::new(&step.config.node, Blame::Interruption, why));
            let upward = upward.clone();
            tokio::spawn(async move { upward.send(news).await });
        }
    }
    step.agent.downward.put(Down::Stopping);
    step.agent.downward.put(Down::Signal("SIGTERM".into()));
}

fn stop_notice(step: &Step, why: &str) -> String {
    format!(
        "job {} is stopped: {why}",
        step.task.record.attempt.job_id()
    )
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
    let interrupted = |why| Fault::new(&step.config.node, Blame::Interruption, why);
    let mut terminated = signal(SignalKind::terminate())?;
    let mut ticks = 0;

    loop {
        tokio::select! {
            _ = terminated.recv() => bail!(interrupted("its supervisor was told to end, as at a shutdown")),
            () = sleep(TICK) => ticks += 1,
        }
        if step.config.files.is_forgotten() {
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
