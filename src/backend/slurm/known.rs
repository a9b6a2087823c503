//! The table of jobs, kept in step with Slurm on one side and with the published list on the other.

use std::{sync::Arc, time::Instant};

use wikigate_core::job::{Job, JobId, PendingReason, Phase};
use wikigate_host::now;
use wikigate_slurm::{JobTable, Probe, SlurmJob, Version, start::StartRecord};

use super::{Context, messages::Reading};
use crate::{
    api::Entry,
    service::{Result, jobs::JobError},
};

pub(super) struct KnownJobs {
    pub context: Arc<Context>,
    pub table: JobTable,
    pub version: Version,
}

impl KnownJobs {
    pub fn new(context: Arc<Context>) -> Self {
        Self {
            context,
            table: JobTable::default(),
            version: Version::default(),
        }
    }

    pub fn take_reading(&mut self, reading: Reading) {
        let Context { board, nodes, .. } = &*self.context;
        let before = board.jobs();
        let conditions = reading.conditions;
        self.version = reading.version;
        self.table.conditions = conditions.clone();

        let numbers = reading.numbers;
        let was_read = |id: JobId| {
            numbers
                .as_ref()
                .is_none_or(|read| read.binary_search(&id.number).is_ok())
        };
        self.table.merge(reading.jobs, was_read, reading.began);
        self.table.assess_all(&nodes.snapshot(), now());

        board.publish_site(
            conditions.site.clone(),
            conditions.reservations.clone(),
            conditions.licences.clone(),
        );
        board.publish_all(self.table.lend_all(), reading.term);

        for job in before.jobs().filter(|job| job.phase.is_active()) {
            let now = self.table.get(job.id).map(|known| &*known.job);
            if now.is_none_or(|now| now.phase != job.phase) {
                nodes.polls.soon.notify_one();
            }
            if now.is_some_and(|now| has_moved(job, now)) {
                tracing::warn!(
                    "Slurm has spread job {} over its nodes in another way than the scheduler did",
                    job.id
                );
                nodes.polls.soon.notify_one();
            }
        }
    }

    /// The job as Slurm has it now. What is known will do if a fresh probe agrees with it.
    pub async fn current(&mut self, id: JobId, probe: Option<Probe>) -> Result<SlurmJob, JobError> {
        let probe = probe.ok_or(JobError::NoSuchJob(id))?;
        let is_starting =
            |known: &SlurmJob| known.job.phase == Phase::Starting && !probe.phase.is_over();
        match self.table.get(id) {
            Some(known) if is_starting(known) || probe.agrees_with(known, now()) => {
                Ok(known.clone())
            }
            _ => self.reread(id).await,
        }
    }

    /// Reads one job from Slurm, and publishes it.
    pub async fn reread(&mut self, id: JobId) -> Result<SlurmJob, JobError> {
        let began = Instant::now();
        let jobs = self
            .context
            .slurm
            .jobs(self.version, Some(&[id.number]))
            .await?;
        self.table.merge(jobs, |read| read == id, began);

        self.assess(id);
        self.table.get(id).cloned().ok_or(JobError::NoSuchJob(id))
    }

    /// Notes a command's effect, and publishes the job with the hold that it then has.
    pub fn change(&mut self, id: JobId, change: impl FnOnce(&mut SlurmJob, &mut Job)) {
        self.table.change(id, change);
        self.assess(id);
    }

    fn assess(&mut self, id: JobId) {
        self.table
            .assess(&[id], &self.context.nodes.snapshot(), now());
        self.publish(id);
    }

    pub fn publish(&mut self, id: JobId) {
        let job = self.table.lend(id);
        let removed = if job.is_some() { &[][..] } else { &[id] };
        self.context.board.publish(job, removed);
    }

    /// Whether a start has failed only since another job was first under a limit. That is no event for the history.
    pub fn is_lost_competition(&self, id: JobId, error: &JobError) -> bool {
        let competes = self
            .table
            .get(id)
            .is_some_and(|known| known.job.competes_for_limit);
        competes && matches!(error, JobError::Held(_, PendingReason::Limit(_)))
    }

    /// Stores some records and some entries of the history in one transaction.
    pub async fn store(
        &mut self,
        records: Vec<(JobId, StartRecord)>,
        entries: Vec<Entry>,
    ) -> Result<()> {
        let mut writing = self.context.journal.write().await?;
        for (id, record) in &records {
            writing.put_start(*id, record).await?;
        }
        for entry in entries {
            writing.record(entry).await?;
        }
        writing.commit().await?;

        self.table.records.extend(records);
        Ok(())
    }

    /// Removes the records of the jobs that Slurm has forgotten.
    pub async fn forget_records(&mut self, may_forget: impl Fn(JobId) -> bool) -> Result<()> {
        let table = &self.table;
        let is_gone = |id: &JobId| {
            table
                .get(*id)
                .and_then(|known| table.record_of(known))
                .is_none()
        };
        let ids = table.records.keys().copied();
        let gone: Vec<JobId> = ids.filter(|id| is_gone(id) && may_forget(*id)).collect();
        if gone.is_empty() {
            return Ok(());
        }

        let mut writing = self.context.journal.write().await?;
        for id in &gone {
            writing.remove_start(*id).await?;
        }
        writing.commit().await?;

        for id in &gone {
            self.table.records.remove(id);
        }
        Ok(())
    }

    /// Leaves a note where the job's owner can read it. The history has the text in any case.
    pub async fn leave_note(&self, known: &SlurmJob, note: Option<&str>) {
        let Some(note) = note else { return };
        if let Err(error) = self.context.slurm.annotate(known, note).await {
            tracing::debug!(
                "job {} has no note in its AdminComment: {error}",
                known.job.id
            );
        }
    }
}

fn has_moved(before: &Job, now: &Job) -> bool {
    let cpus = |job: &Job| {
        job.allocation
            .iter()
            .map(|share| share.resources.cpus)
            .collect::<Vec<_>>()
    };
    let is_same_run = now.phase == Phase::Running && now.restarts == before.restarts;
    is_same_run && before.allocation != now.allocation && cpus(before) != cpus(now)
}
