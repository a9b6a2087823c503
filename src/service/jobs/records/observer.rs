//! Records for a back end that keeps its jobs elsewhere, made from what it publishes.

use std::{sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};
use wikigate_core::{
    job::{EndedAttempt, Job, JobId, JobMap, JobOutcome, Phase},
    time::UnixSeconds,
};

use crate::service::{
    Result,
    jobs::{Board, Journal},
};

const COMPARE_EVERY: Duration = Duration::from_millis(200);
/// Other writers get their turns in between.
const RECORDS_PER_WRITE: usize = 500;

/// Never returns. What cannot be stored is kept, and tried again.
pub(in crate::service::jobs) async fn observe(board: &Board, journal: Journal) {
    let mut observer = Observer::default();
    let mut board_term = None;
    loop {
        tokio::time::sleep(COMPARE_EVERY).await;
        // Another replica has recorded what happened meanwhile, and knew its times better.
        if board_term != journal.term() && journal.term().is_some() {
            board_term = journal.term();
            observer.seen = JobMap::default();
        }
        if !journal
            .term()
            .is_some_and(|term| board.is_published_in(term))
        {
            continue;
        }

        observer.compare_with(&board.jobs().all);
        if let Err(error) = store(&mut observer.unstored, &journal).await {
            tracing::debug!("the records of ended jobs are not stored yet: {error}");
        }
    }
}

async fn store(unstored: &mut Vec<EndedAttempt>, journal: &Journal) -> Result<()> {
    while !unstored.is_empty() {
        let count = unstored.len().min(RECORDS_PER_WRITE);
        let mut writing = journal.write().await?;
        for attempt in &unstored[..count] {
            writing.record_attempt(attempt).await?;
        }
        writing.commit().await?;
        unstored.drain(..count);
    }
    Ok(())
}

#[derive(Default)]
struct Observer {
    seen: JobMap,
    /// For each job, its suspensions that have been seen to end in the present attempt.
    suspended_seconds: HashMap<JobId, u64>,
    unstored: Vec<EndedAttempt>,
}

impl Observer {
    fn compare_with(&mut self, jobs: &JobMap) {
        let is_same = |(old, new)| Arc::ptr_eq(old, new);
        let chunks = self.seen.chunks();
        if chunks.len() == jobs.chunks().len() && chunks.iter().zip(jobs.chunks()).all(is_same) {
            return;
        }

        let seen = std::mem::replace(&mut self.seen, jobs.clone());
        let known: HashSet<_> = seen.chunks().iter().map(Arc::as_ptr).collect();
        let changed = jobs
            .chunks()
            .iter()
            .filter(|chunk| !known.contains(&Arc::as_ptr(chunk)));
        for job in changed.flat_map(|chunk| chunk.iter()) {
            let before = seen.get(&job.id);
            if !before.is_some_and(|before| Arc::ptr_eq(before, job)) {
                self.follow(before.map(|before| &**before), job);
            }
        }
        self.suspended_seconds
            .retain(|id, _| jobs.get(id).is_some());
    }

    fn follow(&mut self, before: Option<&Job>, job: &Job) {
        let suspended_at = before
            .filter(|it| it.phase == Phase::Suspended)
            .and_then(|it| it.suspended_at);
        if let Some(since) = suspended_at.filter(|_| job.phase != Phase::Suspended) {
            let seconds = job.updated_at.seconds_since(since).max(0).unsigned_abs();
            *self.suspended_seconds.entry(job.id).or_default() += seconds;
        }

        if let Some(before) = before.filter(|before| job.restarts > before.restarts) {
            // A start that is under way has not run, and is undone without a trace.
            if before.phase != Phase::Starting && !before.allocation.is_empty() {
                self.note(requeued(before, job), true);
            }
            self.suspended_seconds.remove(&job.id);
        }
        if job.phase.is_over() {
            self.note(job.clone(), false);
        }
    }

    fn note(&mut self, job: Job, is_requeued: bool) {
        let suspended_seconds = self.suspended_seconds.get(&job.id).copied().unwrap_or(0);
        self.unstored.push(EndedAttempt {
            job,
            is_requeued,
            suspended_seconds,
        });
    }
}

/// The attempt that `before` shows, which a requeue has ended.
fn requeued(before: &Job, after: &Job) -> Job {
    if before.phase.is_over() {
        return before.clone();
    }

    // Slurm submits a job anew at the moment that it requeues it.
    let is_resubmission =
        |time: &UnixSeconds| *time > before.submitted_at && Some(*time) >= before.started_at;
    Job {
        phase: Phase::Removed,
        outcome: before.outcome.or(Some(JobOutcome::Cancelled)),
        reason: Some("it was requeued".into()),
        ended_at: Some(after.submitted_at)
            .filter(is_resubmission)
            .or(Some(after.updated_at)),
        ..before.clone()
    }
}

#[cfg(test)]
mod tests {
    use wikigate_core::job::{Allocation, Share};

    use super::*;

    fn publish(observer: &mut Observer, time: i64, change: impl FnOnce(&mut Job)) {
        let mut job = observer
            .seen
            .values()
            .next()
            .map(|job| Job::clone(job))
            .unwrap_or_default();
        job.updated_at = UnixSeconds(time);
        change(&mut job);
        observer.compare_with(&JobMap::from_iter([job]));
    }

    #[test]
    fn a_requeue_and_an_end_each_give_one_record() {
        let mut observer = Observer::default();
        publish(&mut observer, 10, |job| {
            job.phase = Phase::Suspended;
            job.started_at = Some(UnixSeconds(5));
            job.suspended_at = Some(UnixSeconds(10));
            job.allocation = Allocation::new(vec![Share {
                node: "n1".parse().unwrap(),
                tasks: 1,
                resources: Default::default(),
            }]);
        });
        publish(&mut observer, 30, |job| job.phase = Phase::Running);
        publish(&mut observer, 55, |job| {
            job.restarts = 1;
            job.submitted_at = UnixSeconds(50);
        });
        publish(&mut observer, 95, |job| {
            job.phase = Phase::Completed;
            job.ended_at = Some(UnixSeconds(90));
        });
        observer.compare_with(&observer.seen.clone());

        let summary = |it: &EndedAttempt| {
            (
                it.job.restarts,
                it.job.ended_at.unwrap().0,
                it.is_requeued,
                it.suspended_seconds,
            )
        };
        let recorded: Vec<_> = observer.unstored.iter().map(summary).collect();
        assert_eq!(recorded, [(0, 50, true, 20), (1, 90, false, 0)]);
    }
}
