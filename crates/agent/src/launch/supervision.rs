//! The agent's side of a running step, whether this agent or an earlier one has started it.

use std::{io, sync::Arc};

use anyhow::Result;
use futures_util::future::OptionFuture;
use tokio::{net::UnixStream, sync::mpsc, task::spawn_blocking};
use wikigate_host::{lock, now_micros};
use wikigate_wire::{
    self as wire, Blame, Fault,
    launch::{Attempt, MAX_STEP_MESSAGE_BYTES, Work},
    link::Findings,
};

use super::{
    Launcher,
    attempts::Admission,
    control::{FromSupervisor, Greeting, ToSupervisor},
    state::StepFiles,
};

/// Finds the steps of these attempts again. All ends on the disk are known when this returns, so
/// that the first status has them, and no time limit is applied to a job that has ended.
pub(super) fn adopt(launcher: &Arc<Launcher>, found: &[Attempt]) -> io::Result<()> {
    for &attempt in found {
        for files in launcher.folder.steps(attempt)? {
            let mut attempts = lock(&launcher.attempts);
            let admission = attempts.adopt(attempt, files.step);
            match files.findings() {
                Some(findings) => attempts.hear_step(attempt, findings, true),
                None => drop(tokio::spawn(follow(
                    launcher.clone(),
                    attempt,
                    files,
                    admission,
                ))),
            }
        }
    }

    launcher.change(|_| ());
    Ok(())
}

/// Stays with a step until none of its processes is left.
pub(super) async fn follow(
    launcher: Arc<Launcher>,
    attempt: Attempt,
    files: StepFiles,
    admission: Admission,
) {
    let attended = attend(&launcher, attempt, &files, admission).await;
    launcher.change(|attempts| attempts.close_channel(attempt, files.step));

    match attended.ok().or_else(|| files.findings()) {
        Some(findings) => {
            if let Some(fault) = &findings.node_fault {
                tracing::warn!("job {attempt}: {}", fault.why);
            }
            launcher.change(|attempts| attempts.hear_step(attempt, findings, true));
        }
        None => clean_up(&launcher, attempt, files).await,
    }
    launcher.spare.prepare();
}

/// Returns the step's last findings. It fails once the supervisor is gone.
async fn attend(
    launcher: &Launcher,
    attempt: Attempt,
    files: &StepFiles,
    mut admission: Admission,
) -> Result<Findings> {
    let socket = files.connect()?;
    socket.set_nonblocking(true)?;
    let (mut sender, mut receiver) = wire::split(UnixStream::from_std(socket)?);

    // No rank starts before the first directive, so the channel is there in time.
    let greeting: Greeting = receiver.receive(MAX_STEP_MESSAGE_BYTES).await?;
    let launch = greeting.launch.decode()?;
    let (upward, mut from_channel) = mpsc::unbounded_channel();
    let opened = match &launch.work {
        Work::Ranks(ranks, mapping) => {
            Some(launcher.open_channel(&launch, ranks, mapping, greeting.position, upward))
        }
        Work::Script(_) => None,
    };
    // A launch may have megabytes of variables, and a step may run for weeks.
    drop((greeting, launch));

    let channel = opened.as_ref().map(|(channel, _guard)| channel);
    let reporting = OptionFuture::from(channel.map(|channel| launcher.report_on(channel)));
    tokio::pin!(reporting);

    admission.directives.mark_changed();
    loop {
        let message = tokio::select! {
            // A rank's end must not overtake the news that it has opened the channel.
            biased;
            Some(news) = from_channel.recv() => ToSupervisor::Up(news),
            Ok(()) = admission.directives.changed() => {
                ToSupervisor::Directive(admission.directives.borrow_and_update().clone())
            }
            Ok(message) = admission.messages.recv() => ToSupervisor::Down(message),
            Some(never) = &mut reporting, if channel.is_some() => match never {},
            message = receiver.receive(MAX_STEP_MESSAGE_BYTES) => match message? {
                FromSupervisor::RankEnded(rank) => {
                    let has_finalized = channel.is_some_and(|channel| channel.has_finalized(rank));
                    ToSupervisor::HasFinalized(has_finalized)
                }
                FromSupervisor::Status(status) if status.is_over => {
                    // The supervisor may not have waited for this.
                    let _ = sender.send(&ToSupervisor::Received).await;
                    return Ok(status.findings);
                }
                FromSupervisor::Status(status) => {
                    launcher.change(|attempts| attempts.hear_step(attempt, status.findings, false));
                    continue;
                }
            },
        };
        sender.send(&message).await?;
    }
}

/// Does what a supervisor that was killed has left undone.
async fn clean_up(launcher: &Launcher, attempt: Attempt, files: StepFiles) {
    let node = launcher.membership.name();
    let mut findings = Findings::default();

    if let Some(workspace) = files.workspace() {
        tracing::warn!("a supervisor of job {attempt} is gone");
        if workspace.ends_job {
            let fault = Fault::new(node, Blame::Interruption, "the job's supervisor was killed");
            findings = Findings::failed(fault, now_micros());
        }

        let removing = spawn_blocking(move || {
            let killed = workspace
                .cgroup
                .as_ref()
                .map_or(Ok(()), |cgroup| cgroup.destroy());
            workspace.remove_folders();
            killed
        });
        if let Ok(Err(error)) = removing.await {
            let why = format!("its processes cannot be killed: {error}");
            findings.node_fault = Some(Fault::new(node, Blame::Node, why));
        }
    }
    launcher.change(|attempts| attempts.fail_step(attempt, findings));
}
