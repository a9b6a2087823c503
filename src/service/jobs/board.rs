//! The published jobs. Only the back end changes them.

use std::{
    borrow::BorrowMut,
    sync::{Arc, Mutex},
};

use foldhash::{HashMap, HashSet};
use tokio::sync::watch;
use tracing::info;
use wikigate_core::job::{
    FailedStart, Job, JobId, JobList, Licence, Omissions, PendingReason, Phase, Reservation, Site,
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
    news: watch::Sender<News>,
    pub(super) counts: Counts,
}

#[derive(Default)]
struct State {
    jobs: Arc<JobList>,
    /// The term of the lease in which the jobs were published.
    term: Option<u64>,
    failed_starts: HashMap<JobId, FailedStart>,
}

impl Board {
    pub fn jobs(&self) -> Arc<JobList> {
        lock(&self.state).jobs.clone()
    }

    pub fn job(&self, id: JobId) -> Option<Arc<Job>> {
        lock(&self.state).jobs.all.get(&id).cloned()
    }

    /// Replaces all jobs, as [`Self::publish`] does some. A back end begins each term of its lease with this.
    pub fn publish_all(&self, jobs: impl IntoIterator<Item = impl BorrowMut<Arc<Job>>>, term: u64) {
        let mut state = lock(&self.state);
        let mut listed = HashSet::default();
        let mut has_job_news = false;
        for mut job in jobs {
            listed.insert(job.borrow().id);
            has_job_news |= state.publish(job.borrow_mut());
        }

        let ids = state.jobs.jobs().map(|job| job.id);
        let removed: Vec<_> = ids.filter(|id| !listed.contains(id)).collect();
        state.remove(&removed);

        let is_new_term = state.term.replace(term) != Some(term);
        self.announce(has_job_news, is_new_term);
    }

    /// Adds or replaces some jobs and removes others, as one change.
    ///
    /// Each job that is lent is swapped for the published one, so a back end that keeps its jobs needs no second copy.
    pub fn publish(
        &self,
        jobs: impl IntoIterator<Item = impl BorrowMut<Arc<Job>>>,
        removed: &[JobId],
    ) {
        let mut state = lock(&self.state);
        let mut has_job_news = false;
        for mut job in jobs {
            has_job_news |= state.publish(job.borrow_mut());
        }

        state.remove(removed);
        self.announce(has_job_news, false);
    }

    /// Counts a start that has really happened, and forgets earlier failures. Call it before publishing the job.
    pub fn note_started(&self, id: JobId) {
        lock(&self.state).failed_starts.remove(&id);
        self.counts.starts.inc();
    }

    /// Counts an accepted start that came to nothing. `cause` is one word from a bounded set.
    ///
    /// The job shows the reason, and is held for a growing pause if its starts keep failing.
    pub fn note_undone(&self, id: JobId, cause: &'static str, reason: String) {
        self.counts.count_undone(cause);
        self.note_failed_start(id, reason, true);
    }

    /// Counts a job that the back end has started without the scheduler.
    pub fn note_unscheduled_start(&self) {
        self.counts.unscheduled_starts.inc();
    }

    pub(super) fn note_failed_start(&self, id: JobId, reason: String, was_accepted: bool) {
        let mut state = lock(&self.state);
        let Some(mut job) = state.jobs.all.get(&id).cloned() else {
            return;
        };

        let earlier = job.failed_start.as_ref();
        let (count, undone) = earlier.map_or((0, 0), |failed| (failed.count, failed.undone));
        let failed = FailedStart {
            reason,
            count: count.saturating_add(1),
            undone: undone.saturating_add(was_accepted.into()),
            at: now(),
        };
        state.failed_starts.insert(id, failed);
        state.publish(&mut job);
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
        if has_partition_news {
            jobs.changed_at = now();
        }
        jobs.site = site;
        jobs.reservations = reservations;
        jobs.licences = licences;
        self.announce(false, has_partition_news && is_published);
    }

    pub fn is_published_in(&self, term: u64) -> bool {
        lock(&self.state).term == Some(term)
    }

    pub(super) fn news(&self) -> watch::Receiver<News> {
        self.news.subscribe()
    }

    pub(super) fn set_omitted(&self, omitted: Omissions) {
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
            .filter(|job| matches!(job.hold, Some(PendingReason::Retry(_))))
            .cloned()
            .collect();

        for mut job in paused {
            let is_offered = state.publish(&mut job);
            self.announce(is_offered, false);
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
    /// Returns whether the job is new or has another state. An unchanged job keeps its `Arc` and its time of update.
    fn publish(&mut self, job: &mut Arc<Job>) -> bool {
        if job.phase.is_over() {
            self.failed_starts.remove(&job.id);
        }
        self.show_failed_start(job);

        let known = self.jobs.all.get(&job.id);
        if let Some(known) = known {
            if job.updated_at != known.updated_at {
                Arc::make_mut(job).updated_at = known.updated_at;
            }
            if Arc::ptr_eq(known, job) || known == job {
                *job = known.clone();
                return false;
            }
        }

        if self.term.is_some() {
            log_change(known.map(|known| &**known), job);
        }

        let has_new_state = known.map(|known| known.state()) != Some(job.state());
        Arc::make_mut(job).updated_at = now();
        let jobs = Arc::make_mut(&mut self.jobs);
        jobs.all.insert(job.clone());
        jobs.changed_at = now();
        has_new_state
    }

    /// Adds what only the service knows of a job.
    fn show_failed_start(&self, job: &mut Arc<Job>) {
        let failed = self.failed_starts.get(&job.id);
        if failed.is_none() && job.failed_start.is_none() {
            return;
        }

        let job = Arc::make_mut(job);
        job.failed_start = failed.cloned();
        job.hold
            .take_if(|hold| matches!(hold, PendingReason::Retry(_)));
        if let Some(failed) = failed
            && job.phase == Phase::Pending
            && failed.retry_at() > now()
        {
            job.hold
                .get_or_insert_with(|| PendingReason::Retry(failed.reason.clone()));
        }
    }

    fn remove(&mut self, ids: &[JobId]) {
        for id in ids {
            self.failed_starts.remove(id);
            let jobs = Arc::make_mut(&mut self.jobs);
            if jobs.all.remove(id).is_some() {
                jobs.changed_at = now();
            }
        }
    }
}

/// Writes a line when an attempt starts, and one when it ends.
fn log_change(before: Option<&Job>, job: &Job) {
    let has_run = |job: &Job| job.phase.is_active() && job.phase != Phase::Starting;
    let is_same_attempt = before.is_some_and(|before| before.restarts == job.restarts);
    let was_running = before.is_some_and(has_run);

    if job.phase.is_over() && before.is_some_and(|before| !before.phase.is_over()) {
        info!(job = %job.id, outcome = job.outcome.map(debug), exit_code = job.exit_code, "a job has ended");
    } else if was_running && (job.phase == Phase::Pending || !is_same_attempt) {
        info!(job = %job.id, "a job was requeued");
    }
    if has_run(job) && !(was_running && is_same_attempt) {
        info!(job = %job.id, user = ?job.user, nodes = %job.allocation.hostlist(), "a job has started");
    }
}

#[cfg(test)]
mod tests {
    use wikigate_core::job::JobState;

    use super::*;

    fn job(number: u32, phase: Phase) -> Arc<Job> {
        Arc::new(Job {
            id: number.into(),
            phase,
            ..Job::default()
        })
    }

    fn states(board: &Board) -> Vec<JobState> {
        board.jobs().jobs().map(Job::state).collect()
    }

    #[test]
    fn an_unchanged_job_is_not_published_anew() {
        let board = Board::default();
        board.publish_all([job(1, Phase::Pending), job(2, Phase::Pending)], 1);
        let before = board.jobs();

        let mut same = job(1, Phase::Pending);
        board.publish([&mut same], &[]);
        assert!(Arc::ptr_eq(&before, &board.jobs()));
        assert!(Arc::ptr_eq(&same, &board.job(1.into()).unwrap()));

        board.publish_all([job(2, Phase::Running)], 1);
        assert_eq!(states(&board), [JobState::Running]);
    }

    #[test]
    fn a_job_is_offered_again_at_once_after_one_failed_start_and_pauses_after_two() {
        let board = Board::default();
        let id = 1.into();
        board.publish_all([job(1, Phase::Pending)], 1);

        board.note_undone(id, "resources", "no room".to_owned());
        assert_eq!(states(&board), [JobState::Idle]);
        board.note_undone(id, "resources", "no room".to_owned());
        assert_eq!(
            board.job(id).unwrap().hold,
            Some(PendingReason::Retry("no room".to_owned()))
        );

        board.note_started(id);
        board.publish([job(1, Phase::Running)], &[]);
        assert_eq!(board.job(id).unwrap().failed_start, None);
    }
}
