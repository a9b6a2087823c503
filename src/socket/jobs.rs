//! GETJOBS and the job commands.

use std::{collections::BTreeSet, sync::Arc};

use tokio::task::block_in_place;
use wikigate_core::{
    actor::Actor,
    hostlist::Hostlist,
    job::{Command, Forecast, JobId},
    time::UnixSeconds,
    wiki::{Dialect, JobQuery, Ledger, Refusal, moab},
};
use wikigate_host::now;

use super::{
    Socket,
    answer::{Asker, Reply, refusal},
};

impl Socket {
    pub(super) fn get_jobs(
        &self,
        asker: Asker,
        since: UnixSeconds,
        ids: Option<BTreeSet<JobId>>,
    ) -> Result<Reply, Refusal> {
        let jobs = self.jobs.jobs().map_err(refusal)?;
        let query = JobQuery {
            jobs: &jobs,
            ids: ids.as_ref(),
            hidden_partitions: &self.settings.hide_partition_jobs,
            is_brief: since > jobs.changed_at,
            now: now(),
        };
        if asker.client.is_scheduler() {
            self.jobs.note_scheduler();
        }

        // Only a scheduler's poll of all jobs tells what it knows afterwards.
        let is_poll = asker.client.is_scheduler() && ids.is_none() && self.jobs.has_backend();
        let earlier = if is_poll {
            asker.ledger
        } else {
            Arc::default()
        };
        let (text, ledger) = block_in_place(|| match asker.dialect {
            Dialect::Moab => moab::jobs(&query, asker.host_format, &earlier),
            Dialect::Maui => self.jobs_for_maui(&query, &earlier, is_poll),
        });

        let mut reply = Reply::text(text);
        if is_poll {
            // This cannot wait until the reply is written: the scheduler's next command may come first.
            self.jobs
                .schedulers
                .update(&asker.client, |known| known.ledger = Arc::new(ledger));
            reply.ledger_if_lost = Some((asker.client, earlier));
        }
        Ok(reply)
    }

    fn jobs_for_maui(
        &self,
        query: &JobQuery<'_>,
        earlier: &Ledger,
        is_poll: bool,
    ) -> (String, Ledger) {
        let snapshot = self.inventory.snapshot();
        let reply = self.maui_view(&snapshot).jobs(query, earlier);

        if is_poll {
            self.jobs.note_left_out(&reply.left_out);
            self.jobs.note_omitted(reply.omitted);
        }
        (reply.text, reply.ledger)
    }

    /// Maui is never refused a start that it was offered. It would defer the job for an hour, and from the third refusal
    /// on it would end each round at the first. Its next poll tells it that the job is waiting again.
    pub(super) async fn job_command(
        &self,
        asker: Asker,
        id: JobId,
        command: Command,
    ) -> Result<Reply, Refusal> {
        let Asker {
            client,
            dialect,
            ledger,
            ..
        } = asker;
        let is_mauis_start = matches!(command, Command::Start { .. })
            && dialect == Dialect::Maui
            && client.is_scheduler();
        let was_offered = is_mauis_start && ledger.was_offered(id) && self.jobs.is_active();
        let success = success_words(&command);

        // Maui must first judge the job by its new class or account, which it reads at its next poll.
        let is_outdated = was_offered && ledger.is_outdated(id);
        drop(ledger);

        let command = match command {
            Command::Suspend if self.settings.suspend_requeues && client.is_scheduler() => {
                Command::Preempt
            }
            command => command,
        };

        let actor = Actor::Scheduler {
            auth: client.auth.clone(),
            address: client.address,
        };
        let words = if is_outdated {
            "accepted"
        } else {
            match self.jobs.command(actor, id, command).await {
                Ok(()) => success,
                Err(_) if was_offered => "accepted",
                Err(error) => return Err(refusal(error)),
            }
        };

        if is_mauis_start {
            self.jobs.schedulers.update(&client, |known| {
                Arc::make_mut(&mut known.ledger).note_start(id)
            });
        }
        Ok(Reply::text(format!("SC=0 RESPONSE=job {id} {words}")))
    }

    pub(super) async fn will_run(
        &self,
        id: JobId,
        not_before: Option<UnixSeconds>,
        nodes: Option<Hostlist>,
        is_terse: bool,
    ) -> Result<Reply, Refusal> {
        let Forecast {
            starts_at,
            tasks,
            nodes,
        } = self
            .jobs
            .will_run(id, not_before, nodes)
            .await
            .map_err(refusal)?;

        Ok(Reply::text(if is_terse {
            format!("SC=0 ARG=STARTINFO={id}:{tasks}@{starts_at},{nodes}")
        } else {
            format!("SC=0 ARG=STARTINFO={id} TASKS={tasks} STARTTIME={starts_at} NODES={nodes}")
        }))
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
