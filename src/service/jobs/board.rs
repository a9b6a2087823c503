//! The published jobs, and who is acting on which.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Instant,
};

use foldhash::{HashMap, HashSet};
use tokio::sync::{Notify, watch};
use wikigate_core::job::{
    FailedStart, Hold, Job, JobId, JobList, Licence, Omission, Phase, Reservation, Site,
};
use wikigate_host::{lock, now};

use super::metrics::Counts;

/// Counts of the changes that a scheduler is told of.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct News {
    /// A job came or changed its state.
    pub jobs: u64,
    /// This replica became the active one, or a partition changed.
    pub partitions: u64,
}

#[derive(Default)]
pub struct Board {
    state: Mutex<State>,
    freed: Notify,
    news: watch::Sender<News>,
    pub(super) counts: Counts,
}

#[derive(Default)]
struct State {
    jobs: Arc<JobList>,
    /// The term of the lease in which the jobs were published.
    term: Option<u64>,
    claimed: HashSet<JobId>,
    /// When each job's last claim ended. A list that was read earlier knows less about the job than the board does.
    unclaimed_at: HashMap<JobId, Instant>,
    failed_starts: HashMap<JobId, FailedStart>,
}

/// The sole right to act on a job.
pub struct Claim<'a> {
    board: &'a Board,
    pub id: JobId,
}

impl Board {
    pub fn jobs(&self) -> Arc<JobList> {
        lock(&self.state).jobs.clone()
    }

    /// Replaces all jobs with a list that is true as of `read_at`, but for those that have been claimed since.
    pub fn publish_all(&self, jobs: Vec<Job>, read_at: Instant, term: u64) {
        let mut state = lock(&self.state);
        state.unclaimed_at.retain(|_, at| *at >= read_at);

        let old = state.jobs.clone();
        let mut all: BTreeMap<_, _> = jobs
            .into_iter()
            .map(|job| (job.id, state.present(job)))
            .collect();
        for id in state.claimed.iter().chain(state.unclaimed_at.keys()) {
            all.extend(old.all.get(id).map(|job| (*id, job.clone())));
        }
        state
            .failed_starts
            .retain(|id, _| all.get(id).is_some_and(|job| !job.phase.is_over()));

        let is_new_term = state.term.replace(term) != Some(term);
        let is_unchanged = |(id, job)| old.all.get(id).is_some_and(|known| Arc::ptr_eq(known, job));
        if !is_new_term && all.len() == old.all.len() && all.iter().all(is_unchanged) {
            return;
        }

        let has_new_state = |(id, job): (&JobId, &Arc<Job>)| {
            old.all.get(id).map(|known| known.state()) != Some(job.state())
        };
        let has_job_news = all.iter().any(has_new_state);
        state.jobs = Arc::new(JobList {
            all,
            changed_at: now(),
            site: old.site.clone(),
            reservations: old.reservations.clone(),
            licences: old.licences.clone(),
            omitted: old.omitted.clone(),
        });
        self.announce(has_job_news, is_new_term);
    }

    /// Publishes what decides where and when jobs can run. A back end that never calls this has the default [`Site`].
    pub fn publish_site(
        &self,
        site: Arc<Site>,
        reservations: Arc<[Reservation]>,
        licences: Arc<[Licence]>,
    ) {
        let mut state = lock(&self.state);
        let has_partition_news = state.jobs.site != site;
        if !has_partition_news
            && state.jobs.reservations == reservations
            && state.jobs.licences == licences
        {
            return;
        }

        let is_published = state.term.is_some();
        let jobs = Arc::make_mut(&mut state.jobs);
        jobs.site = site;
        jobs.reservations = reservations;
        jobs.licences = licences;
        self.announce(false, has_partition_news && is_published);
    }

    /// Waits until no other command has the job. The job need not exist.
    pub async fn claim(&self, id: JobId) -> Claim<'_> {
        loop {
            let freed = self.freed.notified();
            if let Some(claim) = self.try_claim(id) {
                return claim;
            }
            freed.await;
        }
    }

    pub fn try_claim(&self, id: JobId) -> Option<Claim<'_>> {
        let was_free = lock(&self.state).claimed.insert(id);
        was_free.then(|| Claim { board: self, id })
    }

    /// A claim for acting on what was read at `read_at`. `None` if the job has been claimed since.
    pub fn claim_as_of(&self, id: JobId, read_at: Instant) -> Option<Claim<'_>> {
        let mut state = lock(&self.state);
        let is_outdated = state.unclaimed_at.get(&id).is_some_and(|at| *at >= read_at);
        if is_outdated {
            return None;
        }

        let was_free = state.claimed.insert(id);
        was_free.then(|| Claim { board: self, id })
    }

    pub fn is_published_in(&self, term: u64) -> bool {
        lock(&self.state).term == Some(term)
    }

    pub(super) fn news(&self) -> watch::Receiver<News> {
        self.news.subscribe()
    }

    pub(super) fn set_omitted(&self, omitted: HashMap<JobId, Omission>) {
        let mut state = lock(&self.state);
        if *state.jobs.omitted != omitted {
            Arc::make_mut(&mut state.jobs).omitted = Arc::new(omitted);
        }
    }

    /// Offers again the jobs whose pause after a failed start is over.
    pub(super) fn end_pauses(&self) {
        let mut state = lock(&self.state);
        let paused = state
            .failed_starts
            .keys()
            .filter_map(|id| state.jobs.all.get(id));
        let paused: Vec<_> = paused
            .filter(|job| matches!(job.hold, Some(Hold::Retry(_))))
            .cloned()
            .collect();

        for job in paused {
            let published = state.publish(Job::clone(&job));
            self.announce(published.hold.is_none(), false);
        }
    }

    fn announce(&self, jobs: bool, partitions: bool) {
        self.news.send_if_modified(|news| {
            news.jobs += u64::from(jobs);
            news.partitions += u64::from(partitions);
            jobs || partitions
        });
    }
}

impl State {
    fn publish(&mut self, job: Job) -> Arc<Job> {
        let job = self.present(job);
        let is_known = self
            .jobs
            .all
            .get(&job.id)
            .is_some_and(|known| Arc::ptr_eq(known, &job));
        if !is_known {
            let jobs = Arc::make_mut(&mut self.jobs);
            jobs.all.insert(job.id, job.clone());
            jobs.changed_at = now();
        }
        job
    }

    /// Adds what only the service knows of a job. An unchanged job keeps its `Arc` and its time of update.
    fn present(&self, mut job: Job) -> Arc<Job> {
        job.failed_start = self.failed_starts.get(&job.id).cloned();
        job.hold.take_if(|hold| matches!(hold, Hold::Retry(_)));
        if let Some(failed) = &job.failed_start
            && job.phase == Phase::Pending
            && failed.retry_at() > now()
        {
            job.hold
                .get_or_insert_with(|| Hold::Retry(failed.reason.clone()));
        }

        if let Some(known) = self.jobs.all.get(&job.id) {
            job.updated_at = known.updated_at;
            if **known == job {
                return known.clone();
            }
        }
        job.updated_at = now();
        Arc::new(job)
    }
}

impl Claim<'_> {
    /// The job as it is published.
    pub fn job(&self) -> Option<Arc<Job>> {
        lock(&self.board.state).jobs.all.get(&self.id).cloned()
    }

    /// Publishes the job as it now is, which may add it to the list.
    pub fn publish(&self, job: Job) -> Arc<Job> {
        let before = self.job().map(|known| known.state());
        let job = lock(&self.board.state).publish(job);
        self.board.announce(before != Some(job.state()), false);
        job
    }

    /// Counts a start that has really happened, and forgets earlier failures. Call it before publishing the job.
    pub fn note_started(&self) {
        lock(&self.board.state).failed_starts.remove(&self.id);
        self.board.counts.starts.inc();
    }

    /// Counts an accepted start that came to nothing. `cause` is one word from a bounded set.
    ///
    /// The job shows the reason, and is held for a growing pause if its starts keep failing.
    pub fn note_undone(&self, cause: &'static str, reason: String) {
        self.board.counts.count_undone(cause);
        self.note_failed_start(reason);
    }

    pub(super) fn note_failed_start(&self, reason: String) {
        let mut state = lock(&self.board.state);
        let earlier = state
            .failed_starts
            .get(&self.id)
            .map_or(0, |failed| failed.count);
        let failed = FailedStart {
            reason,
            count: earlier.saturating_add(1),
            at: now(),
        };
        state.failed_starts.insert(self.id, failed);

        if let Some(job) = state.jobs.all.get(&self.id).cloned() {
            state.publish(Job::clone(&job));
        }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.board.state);
        state.claimed.remove(&self.id);
        state.unclaimed_at.insert(self.id, Instant::now());
        self.board.freed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use wikigate_core::job::JobState;

    use super::*;

    fn job(number: u32, phase: Phase) -> Job {
        Job {
            id: number.into(),
            phase,
            ..Job::default()
        }
    }

    fn states(board: &Board) -> Vec<JobState> {
        board.jobs().jobs().map(Job::state).collect()
    }

    #[test]
    fn a_list_that_was_read_before_a_command_does_not_undo_its_effect() {
        let board = Board::default();
        let pending = || vec![job(1, Phase::Pending)];
        board.publish_all(pending(), Instant::now(), 1);

        let read_at = Instant::now();
        board
            .try_claim(1.into())
            .unwrap()
            .publish(job(1, Phase::Running));
        board.publish_all(pending(), read_at, 1);
        assert_eq!(states(&board), [JobState::Running]);
        assert!(board.claim_as_of(1.into(), read_at).is_none());

        board.publish_all(pending(), Instant::now(), 1);
        assert_eq!(states(&board), [JobState::Idle]);
    }

    #[test]
    fn a_job_is_offered_again_at_once_after_one_failed_start_and_pauses_after_two() {
        let board = Board::default();
        board.publish_all(vec![job(1, Phase::Pending)], Instant::now(), 1);
        let claim = board.try_claim(1.into()).unwrap();
        assert!(board.try_claim(1.into()).is_none());

        claim.note_undone("resources", "no room".to_owned());
        assert_eq!(states(&board), [JobState::Idle]);
        claim.note_undone("resources", "no room".to_owned());
        assert_eq!(
            claim.job().unwrap().hold,
            Some(Hold::Retry("no room".to_owned()))
        );

        claim.note_started();
        assert_eq!(claim.publish(job(1, Phase::Running)).failed_start, None);
    }
}
