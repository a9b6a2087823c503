//! The second half of a start, which nobody waits for. Each step is taken for all the starts under way at once.

use std::{
    slice,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::time::sleep;
use wikigate_core::{
    actor::Actor,
    job::{Allocation, Hold, Job, JobId, Phase},
};
use wikigate_host::{lock, now};
use wikigate_slurm::{
    self as slurm,
    start::{Action, Event, Origin, Outcome, Start},
};

use super::{SHORT_PATIENCE, SlurmBackend, poll::MAX_NAMED_JOBS, within};
use crate::{
    api::Entry,
    service::{Result, database::Cause, jobs::Claim},
};

/// Slurm starts released jobs once a second.
const PAUSE_BETWEEN_ROUNDS: Duration = Duration::from_millis(300);
/// For a command that waits for a job's start to end.
const SHORT_PAUSE: Duration = Duration::from_millis(30);

impl SlurmBackend {
    pub(super) async fn confirm_starts(self: Arc<Self>) {
        loop {
            let term = self.term().await;
            let ids: Vec<JobId> = lock(&self.queue)
                .starts
                .keys()
                .copied()
                .take(MAX_NAMED_JOBS)
                .collect();
            if ids.is_empty() {
                self.start_begun.notified().await;
                sleep(SHORT_PAUSE).await;
                continue;
            }

            let began = Instant::now();
            if self.board.is_published_in(term) {
                let claims: Vec<_> = ids
                    .into_iter()
                    .filter_map(|id| self.board.try_claim(id))
                    .collect();
                self.round(&claims).await;
            }
            sleep(PAUSE_BETWEEN_ROUNDS.max(began.elapsed().min(SHORT_PATIENCE))).await;
        }
    }

    /// Takes one job's start to its end, if it has one. Returns whether it had.
    pub(super) async fn finish_start(&self, claim: &Claim<'_>) -> bool {
        self.resume_start(claim.id);

        let is_under_way = || lock(&self.queue).starts.contains_key(&claim.id);
        let had_start = is_under_way();
        while is_under_way() {
            self.round(slice::from_ref(claim)).await;
            if is_under_way() {
                sleep(SHORT_PAUSE).await;
            }
        }
        had_start
    }

    /// Takes each start as far as it can go without waiting.
    async fn round(&self, claims: &[Claim<'_>]) {
        self.look(&self.wanting(claims, &Action::Look)).await;

        let held = self.wanting(claims, &Action::Hold);
        if !held.is_empty() {
            let done = self.as_active(self.slurm.hold_for_scheduler(&held)).await;
            self.advance(&held, done);
            self.look(&held).await;
        }

        for action in [Action::MarkOwnerHold, Action::Restore, Action::Stop] {
            for id in self.wanting(claims, &action) {
                let done = self.as_active(self.act_on(id, &action)).await;
                self.advance(&[id], done);
            }
        }

        let saved = self.wanting(claims, &Action::Save);
        match self.save(&saved).await {
            Ok(()) => self.advance(&saved, Ok(())),
            Err(error) => tracing::warn!(
                "the end of {} starts is not stored yet: {error}",
                saved.len()
            ),
        }

        for claim in claims {
            self.conclude(claim).await;
        }
    }

    fn wanting(&self, claims: &[Claim<'_>], action: &Action) -> Vec<JobId> {
        let queue = lock(&self.queue);
        let wants = |id: &JobId| {
            queue
                .starts
                .get(id)
                .is_some_and(|start| start.action() == action)
        };
        claims.iter().map(|claim| claim.id).filter(wants).collect()
    }

    fn advance(&self, ids: &[JobId], done: slurm::Result<()>) {
        match &done {
            Ok(()) => {}
            // This is usual for a job that has just ended, and the next look shows how things stand.
            Err(slurm::Error::Refused(why)) => {
                tracing::debug!("Slurm refused a step of a start: {why}")
            }
            Err(error) => {
                tracing::warn!("a step in the start of {} jobs failed: {error}", ids.len())
            }
        }

        let event = done.map_or_else(Event::Failed, |()| Event::Done);
        for id in ids {
            self.tell(*id, event.clone());
        }
    }

    fn tell(&self, id: JobId, event: Event) {
        if let Some(start) = lock(&self.queue).starts.get_mut(&id) {
            start.advance(event, Instant::now());
        }
    }

    /// A replica that has lost its lease must leave the jobs alone.
    async fn as_active(&self, work: impl Future<Output = slurm::Result<()>>) -> slurm::Result<()> {
        self.journal
            .require_term()
            .map_err(|error| slurm::Error::Away(error.to_string()))?;
        within(SHORT_PATIENCE, work).await
    }

    async fn look(&self, ids: &[JobId]) {
        if ids.is_empty() {
            return;
        }

        match within(SHORT_PATIENCE, self.slurm.probe_all(ids)).await {
            Ok(mut probes) => ids
                .iter()
                .for_each(|id| self.tell(*id, Event::Seen(probes.remove(id)))),
            // The pollers report that Slurm is away.
            Err(error) => tracing::debug!("{} starts cannot be confirmed yet: {error}", ids.len()),
        }
    }

    async fn act_on(&self, id: JobId, action: &Action) -> slurm::Result<()> {
        let (known, fields) = {
            let queue = lock(&self.queue);
            (
                queue.get(id).cloned(),
                queue.starts.get(&id).map(Start::fields),
            )
        };
        let (Some(known), Some(fields)) = (known, fields) else {
            return Err(slurm::Error::Refused(format!("job {id} is gone")));
        };

        match action {
            Action::MarkOwnerHold => self.slurm.set_owner_hold(&known, true).await,
            Action::Stop if known.job.restartable => self.slurm.requeue(id).await,
            Action::Stop => self.slurm.cancel(id).await,
            _ => self.slurm.update(id, &fields).await,
        }
    }

    /// Stores the starts' last records, and what became of them, in one transaction.
    async fn save(&self, ids: &[JobId]) -> Result<()> {
        let starts: Vec<(JobId, Start)> = {
            let queue = lock(&self.queue);
            ids.iter()
                .filter_map(|id| Some((*id, queue.starts.get(id)?.clone())))
                .collect()
        };
        if starts.is_empty() {
            return Ok(());
        }

        let mut writing = self.journal.write().await?;
        for (id, start) in &starts {
            writing.put_start(*id, start.record()).await?;
            if let Some(entry) = history_entry(*id, start) {
                writing.record(entry).await?;
            }
        }
        writing.commit().await?;

        let records = starts
            .into_iter()
            .map(|(id, start)| (id, start.record().clone()));
        lock(&self.queue).records.extend(records);
        Ok(())
    }

    /// Publishes what became of a start that has ended.
    async fn conclude(&self, claim: &Claim<'_>) {
        let id = claim.id;
        let start = lock(&self.queue).starts.get(&id).cloned();
        let Some(start) = start else { return };
        let Action::Finished(outcome) = start.action() else {
            return;
        };

        match outcome {
            Outcome::Started => {
                self.board.note_started(id);
                self.poll_nodes_soon.notify_one();
            }
            Outcome::Undone(failure) => {
                tracing::warn!("the start of job {id} was undone: {failure}");
                self.board
                    .note_undone(id, failure.label(), failure.to_string());
            }
            Outcome::NotBegun | Outcome::Restored | Outcome::Cancelled => {}
        }

        let known = {
            let mut queue = lock(&self.queue);
            queue.starts.remove(&id);
            queue.change(id, Instant::now(), |known| {
                apply_outcome(&mut known.job, &start, outcome)
            });
            queue.get(id).cloned()
        };
        let Some(known) = known else {
            return self.poll_jobs_soon.notify_one();
        };

        // Whether a pending job may be offered again is for the next poll to say.
        let hold = (known.job.phase == Phase::Pending).then_some(Hold::Requeuing);
        let limit_minutes = claim.job().and_then(|job| job.limit_minutes);
        claim.publish(Job {
            hold,
            limit_minutes,
            ..known.job.clone()
        });

        if let Outcome::Undone(failure) = outcome {
            self.leave_note(&known, Some(&format!("the last start failed: {failure}")))
                .await;
        }
        if *outcome != Outcome::Started || start.record().nodes.is_empty() {
            self.poll_jobs_soon.notify_one();
        }
    }
}

/// Brings what was last read of a job up to date with the end of its start.
fn apply_outcome(job: &mut Job, start: &Start, outcome: &Outcome) {
    match (outcome, start.promise()) {
        (Outcome::Started, Some(promise)) if job.phase == Phase::Pending => {
            promise.apply(job);
            job.phase = Phase::Running;
            job.started_at = start
                .last_seen()
                .and_then(|probe| probe.starts_at)
                .or(job.started_at);
        }
        (Outcome::Cancelled, _) if !job.phase.is_over() => {
            job.phase = Phase::Removed;
            job.ended_at = Some(now());
        }
        (Outcome::Undone(_), _) if !job.phase.is_over() => {
            job.phase = Phase::Pending;
            job.allocation = Allocation::default();
            job.started_at = None;
        }
        _ => {}
    }
}

/// A start that goes as it should has only its `start-job` entry.
fn history_entry(id: JobId, start: &Start) -> Option<Entry> {
    let (action, error) = match start.outcome_of_save()? {
        Outcome::Started if start.origin() == Origin::Recovery => ("finish-start", None),
        Outcome::Undone(failure) => ("undo-start", Some(failure.to_string())),
        Outcome::Restored => ("restore-job", None),
        _ => return None,
    };

    let nodes = Some(start.record().nodes.clone()).filter(|nodes| !nodes.is_empty());
    Some(Entry {
        job: Some(id.to_string()),
        nodes,
        error,
        ..Cause::new(&Actor::Gateway, action).entry()
    })
}
