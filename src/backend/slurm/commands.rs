//! Job commands other than a start. Success means that Slurm has done it, and that the published job shows it.

use wikigate_core::job::{Allocation, Command, Job, JobOutcome, Phase};
use wikigate_host::now;
use wikigate_slurm::{
    Change, HELD_BY_ADMINISTRATOR, SlurmJob,
    start::{Stage, StartRecord},
};

use super::{known::KnownJobs, modify::modify};
use crate::service::jobs::JobError;

type Result<T, E = JobError> = std::result::Result<T, E>;

/// `known` is the job as Slurm has it now.
pub(super) async fn carry_out(
    command: &Command,
    known: &SlurmJob,
    jobs: &mut KnownJobs,
) -> Result<()> {
    let context = jobs.context.clone();
    let (slurm, job) = (&context.slurm, &known.job);
    let id = job.id;
    JobError::unless_in(id, job.phase, phases_for(command))?;

    match command {
        Command::Cancel { .. } => {
            jobs.leave_note(known, command.detail().as_deref()).await;
            slurm.cancel(id).await?;
            jobs.change(id, |_, job| {
                job.phase = Phase::Removed;
                job.outcome = Some(JobOutcome::Cancelled);
                job.ended_at = Some(now());
            });
        }
        Command::Hold | Command::Release => {
            let is_held = *command == Command::Hold;
            slurm
                .change(
                    id,
                    if is_held {
                        Change::Hold
                    } else {
                        Change::Release
                    },
                )
                .await?;
            jobs.change(id, |known, _| {
                known.is_held = is_held;
                known.has_stray_hold = false;
                known.reason = if is_held {
                    HELD_BY_ADMINISTRATOR
                } else {
                    "None"
                }
                .to_owned();
            });
        }
        Command::Requeue => requeue(known, jobs).await?,
        Command::Preempt if job.restartable && !job.interactive => requeue(known, jobs).await?,
        Command::Suspend | Command::Preempt => {
            slurm.change(id, Change::Suspend).await?;
            jobs.change(id, |_, job| {
                job.phase = Phase::Suspended;
                job.suspended_at = Some(now());
            });
        }
        Command::Resume => {
            slurm.change(id, Change::Resume).await?;
            jobs.change(id, |_, job| {
                job.phase = Phase::Running;
                job.suspended_at = None;
            });
        }
        Command::Modify(changes) => modify(known, changes, jobs).await?,
        Command::Notify(text) => slurm.notify(id, text).await?,
        Command::Signal(signal) => slurm.signal(id, signal).await?,
        Command::Start { .. } | Command::Checkpoint { .. } => {
            let why = "only the gateway's own queue makes checkpoints, and this job is Slurm's";
            return Err(JobError::Refused(why.into()));
        }
    }

    let has_new_phase = jobs
        .table
        .get(id)
        .is_some_and(|now| now.job.phase != job.phase);
    if has_new_phase {
        context
            .nodes
            .refresh(job.allocation.nodes().cloned().collect())
            .await;
    }
    context.job_polls.soon.notify_one();
    Ok(())
}

async fn requeue(known: &SlurmJob, jobs: &mut KnownJobs) -> Result<()> {
    let job = &known.job;

    // A job that the gateway did not start needs a record too, by which Slurm's wait of two minutes is ended.
    let is_managed = jobs.table.conditions.is_managed(&job.request.partitions);
    let has_record = jobs
        .table
        .record_of(known)
        .is_some_and(|record| record.stage == Stage::Started);
    if is_managed && !has_record {
        let record = StartRecord::new(Stage::Unpinned, job, known.original.clone());
        jobs.store(vec![(job.id, record)], Vec::new()).await?;
    }

    jobs.context.slurm.change(job.id, Change::Requeue).await?;
    let has_stray_hold = known.would_keep_stray_hold();
    jobs.change(job.id, |known, job: &mut Job| {
        known.has_stray_hold = has_stray_hold;
        job.phase = Phase::Pending;
        job.restarts += 1;
        job.allocation = Allocation::default();
        job.started_at = None;
        job.suspended_at = None;
    });
    Ok(())
}

fn phases_for(command: &Command) -> &'static [Phase] {
    match command {
        // A hold on a running job would take it out of Slurm's accounts.
        Command::Start { .. } | Command::Hold => &[Phase::Pending],
        Command::Release => &[Phase::Pending, Phase::Running],
        Command::Cancel { .. } | Command::Modify(_) => {
            &[Phase::Pending, Phase::Running, Phase::Suspended]
        }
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
