//! Job commands other than a start. Success means that Slurm has done it, and that the published job shows it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::time::{sleep, timeout};
use wikigate_core::job::{Allocation, Command, Hold, Job, JobId, Phase};
use wikigate_host::{lock, now};
use wikigate_slurm::{Probe, SlurmJob};

use super::{SlurmBackend, within};
use crate::service::jobs::{Claim, JobError, Order};

/// For what follows a command that has taken effect. The next poll makes up for anything that takes longer.
pub(super) const FOLLOW_UP_WITHIN: Duration = Duration::from_secs(2);
const LOOK_AGAIN: Duration = Duration::from_millis(20);
const NOT_OVER: [Phase; 3] = [Phase::Pending, Phase::Running, Phase::Suspended];

type Result<T, E = JobError> = std::result::Result<T, E>;

impl SlurmBackend {
    pub(super) async fn carry_out(&self, order: &mut Order<'_>) -> Result<()> {
        let command = order.command;
        let claim = &self.board.claim(order.id).await;
        if let Command::Start { tasks, .. } = command {
            return self.start(order, claim, tasks).await;
        }

        let id = claim.id;
        self.forget_probe(id);
        let probe = self.slurm.probe(id).await?;

        // A job can be cancelled at any step of its start.
        let is_starting = claim.job().is_some_and(|job| job.phase == Phase::Starting);
        if is_starting
            && probe.as_ref().is_some_and(|probe| !probe.phase.is_over())
            && matches!(command, Command::Cancel { .. })
        {
            let known = lock(&self.queue)
                .get(id)
                .cloned()
                .ok_or(JobError::NoSuchJob(id))?;
            return self.cancel(claim, &known, command).await;
        }

        let (job, known) = self.current(claim, probe).await?;
        JobError::unless_in(id, job.phase, phases_for(command))?;
        match command {
            Command::Cancel { .. } => self.cancel(claim, &known, command).await,
            Command::Hold => self.hold(claim).await,
            Command::Release => self.release(claim, &known).await,
            Command::Preempt if job.restartable && !job.interactive => {
                self.requeue(claim, &known).await
            }
            Command::Suspend | Command::Preempt => self.suspend(claim, &job).await,
            Command::Resume => self.resume(claim, &known).await,
            Command::Requeue => self.requeue(claim, &known).await,
            Command::Modify(changes) => self.modify(claim, &known, changes).await,
            Command::Checkpoint { .. } => Err(JobError::Refused(
                "only the gateway's own queue makes checkpoints, and this job is Slurm's".into(),
            )),
            Command::Notify(text) => Ok(self.slurm.notify(id, text).await?),
            Command::Signal(signal) => {
                self.slurm.signal(id, signal).await?;
                self.poll_jobs_soon.notify_one();
                Ok(())
            }
            Command::Start { .. } => Ok(()),
        }
    }

    async fn cancel(&self, claim: &Claim<'_>, known: &SlurmJob, command: &Command) -> Result<()> {
        self.leave_note(known, command.detail().as_deref()).await;
        self.slurm.cancel(claim.id).await?;

        let job = self.publish_change(claim, |job| {
            job.phase = Phase::Removed;
            job.hold = None;
            job.ended_at = Some(now());
        });
        self.refresh_nodes_of(job.as_deref()).await;
        Ok(())
    }

    async fn hold(&self, claim: &Claim<'_>) -> Result<()> {
        self.slurm.hold_as_administrator(claim.id).await?;

        self.publish_change(claim, |job| {
            job.hold = (job.phase == Phase::Pending).then_some(Hold::Administrator)
        });
        self.try_to_reread(claim).await;
        Ok(())
    }

    async fn release(&self, claim: &Claim<'_>, known: &SlurmJob) -> Result<()> {
        if known.owner_holds() {
            self.slurm.set_owner_hold(known, false).await?;
        }
        if self.is_managed(&known.job) {
            if !known.is_adopted() {
                self.slurm.mark_adopted(known).await?;
            }
            self.slurm.hold_for_scheduler(&[claim.id]).await?;
        } else {
            self.slurm.release(&[claim.id]).await?;
        }

        self.try_to_reread(claim).await;
        Ok(())
    }

    async fn suspend(&self, claim: &Claim<'_>, job: &Job) -> Result<()> {
        self.slurm.suspend(claim.id).await?;

        self.publish_change(claim, |job| {
            job.phase = Phase::Suspended;
            job.suspended_at = Some(now());
        });
        self.refresh_nodes_of(Some(job)).await;
        Ok(())
    }

    async fn resume(&self, claim: &Claim<'_>, known: &SlurmJob) -> Result<()> {
        let job = &known.job;
        self.slurm.resume(claim.id).await?;
        self.publish_change(claim, |job| {
            job.phase = Phase::Running;
            job.suspended_at = None;
        });

        // Resuming lifts the hold that keeps a requeued job from starting by itself.
        if self.is_managed(job)
            && let Err(error) = within(FOLLOW_UP_WITHIN, self.slurm.hold_as_before(known)).await
        {
            tracing::warn!("the resumed job is left for the poller to hold: {error}");
        }
        self.refresh_nodes_of(Some(job)).await;
        Ok(())
    }

    async fn requeue(&self, claim: &Claim<'_>, known: &SlurmJob) -> Result<()> {
        let id = claim.id;
        if !self.is_managed(&known.job) {
            return Err(JobError::Refused(format!(
                "Slurm schedules job {id}'s partition"
            )));
        }

        // An administrator's hold is left as it is, so that it outlasts the requeue.
        if !known.is_held {
            self.slurm.hold_for_scheduler(&[id]).await?;
        }
        self.slurm.requeue(id).await?;
        self.publish_change(claim, |job| {
            job.phase = Phase::Pending;
            job.hold = Some(Hold::Requeuing);
            job.restarts += 1;
            job.allocation = Allocation::default();
            job.started_at = None;
        });

        // A job that is slow to die is left for the poller.
        if timeout(FOLLOW_UP_WITHIN, self.restore_after_requeue(claim))
            .await
            .is_err()
        {
            tracing::debug!("the requeued job is still completing");
        }
        self.refresh_nodes_of(Some(&known.job)).await;
        self.poll_jobs_soon.notify_one();
        Ok(())
    }

    async fn restore_after_requeue(&self, claim: &Claim<'_>) {
        let had_start = self.finish_start(claim).await;
        if had_start {
            return;
        }

        // The gateway did not start this job, so all that it needs is the end of Slurm's wait of two minutes.
        while let Ok(Some(Probe {
            phase: Phase::Completing,
            ..
        })) = self.slurm.probe(claim.id).await
        {
            sleep(LOOK_AGAIN).await;
        }
        if let Err(error) = self
            .slurm
            .update(claim.id, &["StartTime=now".to_owned()])
            .await
        {
            tracing::warn!("the requeued job will wait for two minutes: {error}");
        }
    }

    /// The job as Slurm has it now, with no start under way. What is known will do if a fresh probe agrees with it.
    pub(super) async fn current(
        &self,
        claim: &Claim<'_>,
        probe: Option<Probe>,
    ) -> Result<(Arc<Job>, SlurmJob)> {
        let probe = probe.ok_or(JobError::NoSuchJob(claim.id))?;
        let had_start = self.finish_start(claim).await;

        let known = lock(&self.queue).get(claim.id).cloned();
        let published = claim.job().filter(|job| job.hold != Some(Hold::Requeuing));
        if let Some((job, known)) = published.zip(known)
            && !had_start
            && known.is_published_as(&job, now())
            && probe.agrees_with(&known, now())
        {
            return Ok((job, known));
        }

        // The new reading may show a requeue, after which the job needs its own fields back.
        let read = self.reread(claim).await?;
        let had_start = self.finish_start(claim).await;
        if had_start {
            self.reread(claim).await
        } else {
            Ok(read)
        }
    }

    /// Reads the job from Slurm, and publishes it.
    pub(super) async fn reread(&self, claim: &Claim<'_>) -> Result<(Arc<Job>, SlurmJob)> {
        let id = claim.id;
        self.read_numbers(self.installation().await?.version, &[id.number])
            .await?;

        let (job, known) =
            tokio::task::block_in_place(|| self.assess(id)).ok_or(JobError::NoSuchJob(id))?;
        Ok((claim.publish(job), known))
    }

    /// A job's holds depend on all the others.
    fn assess(&self, id: JobId) -> Option<(Job, SlurmJob)> {
        let queue = lock(&self.queue);
        let jobs = queue.assess(
            &self.conditions.load(),
            &self.nodes.snapshot(),
            &self.board.jobs(),
            now(),
        );
        Some((
            jobs.into_iter().find(|job| job.id == id)?,
            queue.get(id)?.clone(),
        ))
    }

    async fn try_to_reread(&self, claim: &Claim<'_>) {
        match timeout(FOLLOW_UP_WITHIN, self.reread(claim)).await {
            Ok(Ok(_)) => {}
            Ok(Err(error)) => tracing::warn!(
                "the job will show the command's effect after the next poll: {error}"
            ),
            Err(_) => tracing::debug!("the job will show the command's effect after the next poll"),
        }
        self.poll_jobs_soon.notify_one();
    }

    /// Notes a command's effect both in what is known of Slurm and in what is published.
    fn publish_change(&self, claim: &Claim<'_>, change: impl Fn(&mut Job)) -> Option<Arc<Job>> {
        lock(&self.queue).change(claim.id, Instant::now(), |known| {
            change(&mut known.job);
            known.job.hold = None;
        });

        let mut job = Job::clone(&*claim.job()?);
        change(&mut job);
        Some(claim.publish(job))
    }

    async fn refresh_nodes_of(&self, job: Option<&Job>) {
        let names = job.iter().flat_map(|job| job.allocation.nodes()).cloned();
        self.refresh_nodes(names.collect()).await;
    }

    /// Leaves a note where the job's owner can read it. The history has the text in any case.
    pub(super) async fn leave_note(&self, known: &SlurmJob, note: Option<&str>) {
        let Some(note) = note else { return };
        if let Err(error) = within(FOLLOW_UP_WITHIN, self.slurm.annotate(known, note)).await {
            tracing::debug!(
                "job {} has no note in its AdminComment: {error}",
                known.job.id
            );
        }
    }
}

fn phases_for(command: &Command) -> &'static [Phase] {
    match command {
        Command::Start { .. } => &[Phase::Pending],
        Command::Cancel { .. } | Command::Hold | Command::Release | Command::Modify(_) => &NOT_OVER,
        Command::Suspend
        | Command::Preempt
        | Command::Checkpoint { .. }
        | Command::Signal(_)
        | Command::Notify(_) => &[Phase::Running],
        Command::Resume => &[Phase::Suspended],
        // Slurm would also bring a finished job back to life.
        Command::Requeue => &[Phase::Running, Phase::Suspended],
    }
}
