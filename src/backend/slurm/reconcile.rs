//! Putting right what a poll of the jobs shows to be wrong.

use std::{sync::atomic::Ordering, time::Instant};

use wikigate_core::job::{JobId, Phase};
use wikigate_host::lock;
use wikigate_slurm::{
    self as slurm, IN_PROLOG, Queue, SlurmJob,
    start::{Stage, Start},
};

use super::{SHORT_PATIENCE, SlurmBackend, within};
use crate::service::Result;

/// Each may need a command of its own, and the next poll waits for them.
const MAX_HOLDS_PER_POLL: usize = 200;

impl SlurmBackend {
    pub(super) async fn reconcile(&self, polled_at: Instant) {
        self.resume_starts(polled_at);
        if let Err(error) = self.forget_starts(polled_at).await {
            tracing::warn!("the starts of jobs that are gone are still stored: {error}");
        }
        if let Err(error) = self.hold_slipped_jobs(polled_at).await {
            tracing::warn!("some jobs could not be kept for the scheduler: {error}");
        }
    }

    fn resume_starts(&self, polled_at: Instant) {
        let ids: Vec<JobId> = {
            let queue = lock(&self.queue);
            queue
                .records
                .keys()
                .copied()
                .filter(|id| unfinished_start(&queue, *id).is_some())
                .collect()
        };

        for claim in ids
            .into_iter()
            .filter_map(|id| self.board.claim_as_of(id, polled_at))
        {
            self.resume_start(claim.id);
        }
    }

    /// Takes up a start that was cut off, or the restoring of a requeued job. The caller has the job's claim.
    pub(super) fn resume_start(&self, id: JobId) {
        let mut queue = lock(&self.queue);
        if let Some(start) = unfinished_start(&queue, id) {
            queue.starts.insert(id, start);
            self.start_begun.notify_one();
        }
    }

    async fn forget_starts(&self, polled_at: Instant) -> Result<()> {
        let ids: Vec<JobId> = {
            let queue = lock(&self.queue);
            let is_gone = |id: &JobId| {
                queue
                    .get(*id)
                    .and_then(|known| queue.record_of(known))
                    .is_none()
            };
            queue
                .records
                .keys()
                .copied()
                .filter(|id| is_gone(id) && !queue.starts.contains_key(id))
                .collect()
        };
        let claims: Vec<_> = ids
            .into_iter()
            .filter_map(|id| self.board.claim_as_of(id, polled_at))
            .collect();
        if claims.is_empty() {
            return Ok(());
        }

        let mut writing = self.journal.write().await?;
        for claim in &claims {
            writing.remove_start(claim.id).await?;
        }
        writing.commit().await?;

        let mut queue = lock(&self.queue);
        for claim in &claims {
            queue.records.remove(&claim.id);
        }
        Ok(())
    }

    /// Holds again the jobs that Slurm could start, or restart, by itself.
    async fn hold_slipped_jobs(&self, polled_at: Instant) -> Result<()> {
        // Where Slurm still schedules by itself, holding its jobs would stop the cluster.
        let has_lua = self.installation().await?.config.has_lua();
        let guards_all = has_lua && self.has_scheduler.load(Ordering::Relaxed);

        let mut slipped: Vec<SlurmJob> = {
            let queue = lock(&self.queue);
            let has_slipped = |known: &&SlurmJob| {
                let id = known.job.id;
                let is_loose = !known.is_held
                    && known.reason != IN_PROLOG
                    && matches!(known.job.phase, Phase::Pending | Phase::Running);
                is_loose
                    && (guards_all || queue.records.contains_key(&id))
                    && !queue.starts.contains_key(&id)
                    && self.is_managed(&known.job)
            };
            queue
                .jobs()
                .filter(has_slipped)
                .take(MAX_HOLDS_PER_POLL)
                .cloned()
                .collect()
        };
        let claims: Vec<_> = slipped
            .iter()
            .filter_map(|known| self.board.claim_as_of(known.job.id, polled_at))
            .collect();
        let ids: Vec<JobId> = claims.iter().map(|claim| claim.id).collect();
        if ids.is_empty() {
            return Ok(());
        }

        self.journal.require_term()?;

        // A job that was held without the mark would pass for one that its owner holds.
        slipped.retain(|known| ids.contains(&known.job.id) && !known.is_adopted());
        for known in &slipped {
            match within(SHORT_PATIENCE, self.slurm.mark_adopted(known)).await {
                Err(slurm::Error::Refused(why)) => {
                    tracing::debug!("job {} may have just ended: {why}", known.job.id)
                }
                marked => marked?,
            }
        }
        Ok(within(SHORT_PATIENCE, self.slurm.hold_for_scheduler(&ids)).await?)
    }
}

/// What remains to be done for a job's stored start, unless that is under way.
fn unfinished_start(queue: &Queue, id: JobId) -> Option<Start> {
    let known = queue.get(id).filter(|_| !queue.starts.contains_key(&id))?;
    let record = queue.record_of(known)?;

    match (record.stage, known.job.phase) {
        (Stage::Starting, _) => Some(Start::recover(record.clone())),
        (Stage::Started, Phase::Pending) => Some(Start::after_requeue(
            record.clone(),
            known.has_hold_from_failure(),
        )),
        _ => None,
    }
}
