//! The published jobs, and who is working on which.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Instant,
};

use foldhash::{HashMap, HashSet};
use tokio::sync::{Notify, watch};

use crate::store::{Stage, Start};
use wikigate_core::job::{Job, JobId, JobState, JobTable, Phase};
use wikigate_host::{lock, now};

/// Counts of what a scheduler is told about.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stirring {
    pub jobs: u64,
    /// The start of a term, and changes to partitions.
    pub layout: u64,
}

pub(super) struct Board {
    excluded_partitions: Vec<String>,
    state: Mutex<State>,
    freed: Notify,
    stirring: watch::Sender<Stirring>,
}

#[derive(Default)]
struct State {
    jobs: Arc<JobTable>,
    /// The term of the lease in which the jobs were read.
    term: Option<u64>,
    starts: HashMap<JobId, Start>,
    claimed: HashSet<JobId>,
    /// When each job was last let go of. A poll that began earlier must not overwrite it.
    released: HashMap<JobId, Instant>,
}

/// The sole right to act on a job.
pub(super) struct Claim<'a> {
    board: &'a Board,
    pub id: JobId,
}

impl Board {
    pub fn new(excluded_partitions: Vec<String>) -> Self {
        Self {
            excluded_partitions,
            state: Mutex::default(),
            freed: Notify::new(),
            stirring: watch::Sender::default(),
        }
    }

    pub fn jobs(&self) -> Arc<JobTable> {
        lock(&self.state).jobs.clone()
    }

    pub fn stirrings(&self) -> watch::Receiver<Stirring> {
        self.stirring.subscribe()
    }

    pub fn stir_layout(&self) {
        self.stirring.send_modify(|stirring| stirring.layout += 1);
    }

    pub fn is_filled_for(&self, term: u64) -> bool {
        lock(&self.state).term == Some(term)
    }

    /// Whether the scheduler, and not Slurm, decides when the job starts.
    pub fn is_managed(&self, partitions: &[String]) -> bool {
        partitions
            .iter()
            .any(|partition| !self.excluded_partitions.contains(partition))
    }

    pub fn starts(&self) -> HashMap<JobId, Start> {
        lock(&self.state).starts.clone()
    }

    pub fn set_starts(&self, starts: Vec<(JobId, Start)>) {
        lock(&self.state).starts = starts.into_iter().collect();
    }

    pub fn try_claim(&self, id: JobId) -> Option<Claim<'_>> {
        let is_free = lock(&self.state).claimed.insert(id);
        is_free.then(|| Claim { board: self, id })
    }

    /// A claim for acting on what a poll saw, unless a command has had the job since the poll began.
    pub fn claim_as_polled(&self, id: JobId, began: Instant) -> Option<Claim<'_>> {
        self.try_claim(id).filter(|_| {
            lock(&self.state)
                .released
                .get(&id)
                .is_none_or(|at| *at < began)
        })
    }

    pub async fn claim(&self, id: JobId) -> Claim<'_> {
        loop {
            let freed = self.freed.notified();
            if let Some(claim) = self.try_claim(id) {
                return claim;
            }
            freed.await;
        }
    }

    /// Publishes a poll, but for the jobs that commands have touched since it began.
    pub fn fill(&self, polled: Vec<Job>, began: Instant, term: u64) {
        let mut state = lock(&self.state);
        state.released.retain(|_, at| *at >= began);
        let old = state.jobs.clone();
        let mut all: BTreeMap<_, _> = polled
            .into_iter()
            .map(|job| (job.id, self.shown(&state, job)))
            .collect();
        for id in state.claimed.iter().chain(state.released.keys()) {
            all.extend(old.all.get(id).map(|job| (*id, job.clone())));
        }
        let is_same = |(id, job): (&JobId, &Arc<Job>)| {
            old.all.get(id).is_some_and(|known| Arc::ptr_eq(known, job))
        };
        if state.term != Some(term) || all.len() != old.all.len() || !all.iter().all(is_same) {
            let stirs = all
                .iter()
                .any(|(id, job)| old.all.get(id).map(|known| known.state()) != Some(job.state()));
            (state.jobs, state.term) = (
                Arc::new(JobTable {
                    all,
                    changed_at: now().0,
                }),
                Some(term),
            );
            self.stirring.send_if_modified(|stirring| {
                stirring.jobs += u64::from(stirs);
                stirs
            });
        }
    }

    /// A job as Slurm has it, with what only the gateway knows. An unchanged job keeps its place and time.
    fn shown(&self, state: &State, mut job: Job) -> Arc<Job> {
        let known = state.jobs.all.get(&job.id);
        // While a job is completing, 22.05 does not say whether it was cancelled or requeued.
        if let Some(known) = known.filter(|known| {
            job.phase == Phase::Completing
                && matches!(known.state(), JobState::Removed | JobState::Hold)
        }) {
            return known.clone();
        }
        if job.phase == Phase::Pending {
            if !self.is_managed(&job.partitions) {
                job.hold = job.hold.or(Some("Slurm schedules its partition".into()));
            }
            match state.starts.get(&job.id).filter(|start| is_of(start, &job)) {
                Some(start) if start.stage != Stage::Restored => {
                    (job.shape, job.hold) = (
                        start.shape.clone(),
                        Some("its own request is being put back".into()),
                    );
                }
                // Slurm hides the count after a requeue, and cannot be told that there is none.
                Some(start)
                    if job.shape.nodes.is_none_or(|(_, most)| {
                        start.shape.nodes.is_none() && most == job.shape.tasks
                    }) =>
                {
                    job.shape.nodes = start.shape.nodes;
                }
                _ => {}
            }
        }
        job.updated_at = known.map_or(0, |known| known.updated_at);
        known
            .filter(|known| ***known == job)
            .cloned()
            .unwrap_or_else(|| {
                Arc::new(Job {
                    updated_at: now().0,
                    ..job
                })
            })
    }
}

/// A requeue gives a job a new submission time.
pub(super) fn is_of(start: &Start, job: &Job) -> bool {
    start.submitted_at == job.submitted_at || start.restarts < job.restarts
}

impl Claim<'_> {
    pub fn job(&self) -> Option<Arc<Job>> {
        lock(&self.board.state).jobs.all.get(&self.id).cloned()
    }

    /// Publishes the job as it now is.
    pub fn show(&self, job: Job) -> Arc<Job> {
        let mut state = lock(&self.board.state);
        let job = self.board.shown(&state, job);
        let jobs = Arc::make_mut(&mut state.jobs);
        jobs.all.insert(self.id, job.clone());
        jobs.changed_at = now().0;
        job
    }

    pub fn start(&self) -> Option<Start> {
        lock(&self.board.state).starts.get(&self.id).cloned()
    }

    pub fn set_start(&self, start: Option<Start>) {
        let starts = &mut lock(&self.board.state).starts;
        match start {
            Some(start) => starts.insert(self.id, start),
            None => starts.remove(&self.id),
        };
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.board.state);
        state.claimed.remove(&self.id);
        state.released.insert(self.id, Instant::now());
        self.board.freed.notify_waiters();
    }
}
