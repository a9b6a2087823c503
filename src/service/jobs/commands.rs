//! Job commands: each within a deadline, and each in the history.

use std::{sync::Arc, time::Duration};

use tokio::{sync::oneshot, time::timeout};
use tracing::Instrument;
use wikigate_core::{
    actor::Actor,
    hostlist::Name,
    job::{
        Command, JobId, PendingReason, Phase,
        placement::{Forecast, Question},
    },
};
use wikigate_host::now;

use super::{Backend, JobError, Jobs, Order, backend::entry};
use crate::api::Entry;

/// Maui waits 9 s for an answer.
const ANSWER_WITHIN: Duration = Duration::from_millis(7800);
/// The rest of the time is for recording the outcome.
const ACT_WITHIN: Duration = Duration::from_millis(7400);

impl Jobs {
    /// Runs a command, and records it. On success the published jobs show its effect.
    pub async fn command(
        self: &Arc<Self>,
        actor: Actor,
        id: JobId,
        command: Command,
    ) -> Result<(), JobError> {
        let span = tracing::info_span!("job_command", action = command.action(), job = %id, %actor);
        let backend = self.commanding_backend().cloned().inspect_err(|error| {
            // The history may be what is out of reach.
            tracing::warn!(parent: &span, "the command was not tried: {error}");
            if matches!(command, Command::Start { .. }) {
                self.board.counts.count_refused(error.label());
            }
        })?;

        let jobs = self.clone();
        let (sender, mut outcome) = oneshot::channel();

        // The work is detached, so that a client that hangs up cannot stop it half way.
        let work = async move {
            let (done, is_recorded) = jobs.carry_out(&*backend, &actor, id, &command).await;
            let error = done.as_ref().err().map(JobError::to_string);
            // The client may have stopped waiting.
            let _ = sender.send(done);

            if !is_recorded {
                jobs.record(&actor, id, &command, error).await;
            }
        };
        let task = tokio::spawn(work.instrument(span));

        // A slow history does not change the answer, and the work goes on.
        let _ = timeout(ANSWER_WITHIN, task).await;
        outcome.try_recv().unwrap_or_else(|_| Err(too_late()))
    }

    /// When and where a pending job could start. `None` if it could never run on the nodes in question.
    pub fn will_run(&self, question: &Question) -> Result<Option<Forecast>, JobError> {
        let backend = self.commanding_backend()?;
        let jobs = self.board.jobs();
        let id = question.job;
        let job = jobs.all.get(&id).ok_or(JobError::NoSuchJob(id))?;
        JobError::unless_in(id, job.phase, &[Phase::Pending])?;

        let snapshot = self.inventory.snapshot();
        let offered = question.nodes.as_ref();
        let is_known = |name: &Name| snapshot.get(name).is_some();
        if offered.is_some_and(|names| !names.names().iter().all(is_known)) {
            return Err(JobError::Refused(
                "NODES names a node that does not exist".to_owned(),
            ));
        }

        let is_available = |name: &Name| {
            let is_usable = snapshot.get(name).is_some_and(|node| node.info.is_usable());
            is_usable && offered.is_none_or(|names| names.contains(name))
        };
        if !job.request.required().iter().all(is_available) {
            return Err(JobError::Unavailable(format!(
                "a node that job {id} requires is not available"
            )));
        }

        let nodes = snapshot.nodes().filter(|node| backend.runs_jobs_on(node));
        Ok(question.answer(job, nodes, &jobs, now()))
    }

    fn commanding_backend(&self) -> Result<&Arc<dyn Backend>, JobError> {
        if !self.has_backend() {
            return Err(JobError::NoBackend);
        }

        self.database.require_up()?;
        let backend = self.active_backend()?;
        self.require_fresh()?;
        Ok(backend)
    }

    /// The outcome, and whether the back end has put the command in the history.
    async fn carry_out(
        &self,
        backend: &dyn Backend,
        actor: &Actor,
        id: JobId,
        command: &Command,
    ) -> (Result<(), JobError>, bool) {
        let mut order = Order {
            id,
            actor,
            command,
            job: self.board.job(id),
            is_recorded: false,
        };
        let done = timeout(ACT_WITHIN, backend.command(&mut order)).await;
        let done = done.unwrap_or_else(|_| Err(too_late()));

        if let Err(error) = &done {
            // A scheduler finds out by trying which jobs a limit has room for.
            if matches!(error, JobError::Held(_, PendingReason::Limit(_))) {
                tracing::debug!("the command failed: {error}");
            } else {
                tracing::warn!("the command failed: {error}");
            }
            if matches!(command, Command::Start { .. }) && !order.is_recorded {
                self.note_refused_start(&order, error);
            }
        }
        (done, order.is_recorded)
    }

    fn note_refused_start(&self, order: &Order<'_>, error: &JobError) {
        self.board.counts.count_refused(error.label());

        // In the other cases the job's own record already keeps a scheduler from trying again.
        if matches!(error, JobError::PlacementError(_) | JobError::Refused(_)) {
            self.board
                .note_failed_start(order.id, error.to_string(), false);
        }
    }

    async fn record(&self, actor: &Actor, id: JobId, command: &Command, error: Option<String>) {
        let job = self.board.job(id);
        let entry = Entry {
            error,
            ..entry(actor, id, command, job.as_deref())
        };

        if let Err(error) = self.database.record(entry).await {
            tracing::error!("the command is missing from the history: {error}");
        }
    }
}

fn too_late() -> JobError {
    JobError::Unavailable(
        "no reply in time from Slurm or the nodes; the command may still take effect".to_owned(),
    )
}
