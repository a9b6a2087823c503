//! The commands on a job, and JOBWILLRUN.

use std::{sync::Arc, time::Duration};

use tokio::{task::block_in_place, time::timeout};
use wikigate_core::{
    actor::Actor,
    job::{
        Command, JobId, Modification, Phase, TaskList,
        placement::{Forecast, Question},
    },
    wiki::{Dialect, Refusal, moab},
};

use super::{
    Socket,
    answer::{Asker, Reply, refusal},
};
use crate::service::jobs::JobError;

/// A change of comment that takes longer goes on by itself, and the command no longer waits for it.
const COMMENT_WITHIN: Duration = Duration::from_millis(200);

impl Socket {
    pub(super) async fn job_command(
        &self,
        asker: Asker,
        id: JobId,
        command: Command,
    ) -> Result<Reply, Refusal> {
        let is_scheduler = asker.client.is_scheduler();
        let actor = Actor::Scheduler {
            auth: asker.client.auth.clone(),
            address: asker.client.address,
        };
        let mut words = success_words(&command);

        match command {
            Command::Start { ref tasks, .. } if asker.dialect == Dialect::Maui && is_scheduler => {
                let tasks = tasks.clone();
                if !self
                    .start_for_maui(asker, actor, id, &tasks, command)
                    .await?
                {
                    words = "accepted";
                }
            }
            Command::Start { .. } | Command::Cancel { .. } if asker.dialect == Dialect::Moab => {
                self.command_with_comment(actor, id, command).await?;
            }
            Command::Suspend if self.settings.suspend_requeues && is_scheduler => {
                let preempting = self.jobs.command(actor, id, Command::Preempt);
                preempting.await.map_err(refusal)?;
            }
            _ => self
                .jobs
                .command(actor, id, command)
                .await
                .map_err(refusal)?,
        }
        Ok(Reply::text(format!("SC=0 RESPONSE=job {id} {words}")))
    }

    /// Returns whether the job is really started.
    ///
    /// Maui is never refused a start that it was offered. It would defer the job for an hour, and from the third refusal
    /// on it would end each round at the first. Its next poll tells it that the job is waiting again.
    async fn start_for_maui(
        &self,
        asker: Asker,
        actor: Actor,
        id: JobId,
        tasks: &TaskList,
        start: Command,
    ) -> Result<bool, Refusal> {
        let ledger = asker.known.ledger;
        let was_offered = ledger.was_offered(id) && self.jobs.is_active();

        // Maui must first judge the job by its new class or account, which it reads at its next poll.
        let is_outdated = was_offered && ledger.is_outdated(id);
        drop(ledger);

        let is_started = !is_outdated
            && match self.jobs.command(actor, id, start).await {
                Ok(()) => true,
                Err(_) if was_offered => false,
                Err(error) => return Err(refusal(error)),
            };

        self.jobs.schedulers.update(&asker.client, |known| {
            Arc::make_mut(&mut known.ledger).note_start(id);
            Arc::make_mut(&mut known.occupancy).note_start(id, tasks);
        });
        Ok(is_started)
    }

    /// The `COMMENT` of Moab's start or cancellation becomes the job's own, whatever comes of the command.
    async fn command_with_comment(
        &self,
        actor: Actor,
        id: JobId,
        mut command: Command,
    ) -> Result<(), Refusal> {
        let jobs = self.jobs.jobs().map_err(refusal)?;
        let job = jobs.all.get(&id).cloned();
        drop(jobs);

        let phase = job.as_ref().map(|job| job.phase);
        let comment = match &mut command {
            Command::Start { comment, .. } if phase == Some(Phase::Pending) => comment.take(),
            Command::Cancel { comment, .. } if phase.is_some_and(|phase| !phase.is_over()) => {
                comment.take()
            }
            _ => None,
        };
        if let Some(comment) = comment.filter(|text| job.is_some_and(|job| job.comment != *text)) {
            let change = Command::Modify(vec![Modification::Comment(comment)]);
            // A failure is in the history, and is no reason to leave the job as it is.
            let _ = timeout(COMMENT_WITHIN, self.jobs.command(actor.clone(), id, change)).await;
        }

        let done = self.jobs.command(actor, id, command).await;
        done.map_err(|error| match &error {
            JobError::Held(_, hold) => moab::refusal_for_hold(hold, &error),
            JobError::PlacementError(placement_error) => moab::refusal_for_misfit(placement_error),
            _ => refusal(error),
        })
    }

    pub(super) fn will_run(&self, question: &Question, is_terse: bool) -> Result<Reply, Refusal> {
        let forecast = block_in_place(|| self.jobs.will_run(question)).map_err(refusal)?;
        let Some(Forecast {
            starts_at,
            cpus,
            nodes,
            preempted,
        }) = forecast
        else {
            // Moab may look for these words, so they are spelt as wiki2 spelt them.
            return Ok(Reply::text(
                "SC=0 ARG=Jobs not runable on selected nodes".to_owned(),
            ));
        };

        let id = question.job;
        if is_terse {
            return Ok(Reply::text(format!(
                "SC=0 ARG=STARTINFO={id}:{cpus}@{starts_at},{nodes}"
            )));
        }

        let mut text =
            format!("SC=0 ARG=STARTINFO={id} TASKS={cpus} STARTTIME={starts_at} NODES={nodes}");
        if !preempted.is_empty() {
            let ids: Vec<_> = preempted.iter().map(JobId::to_string).collect();
            text.extend([" PREEMPT=", &ids.join(",")]);
        }
        Ok(Reply::text(text))
    }
}

/// As Slurm's `sched/wiki2` put it.
fn success_words(command: &Command) -> &'static str {
    match command {
        Command::Start { .. } => "started successfully",
        Command::Cancel { .. } => "cancelled successfully",
        Command::Suspend => "suspended successfully",
        Command::Resume => "resumed successfully",
        Command::Requeue => "requeued successfully",
        Command::Signal(_) => "signalled",
        Command::Notify(_) => "notified successfully",
        _ => "modified successfully",
    }
}
