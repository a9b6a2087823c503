//! A live Slurm as the back end.
//!
//! Three loops run on the active replica: one polls the nodes, one polls the jobs, and one takes the starts that are
//! under way to their end. The rules are in the `wikigate_slurm` crate; this module carries them out.

mod commands;
mod confirm;
mod modify;
mod nodes;
mod poll;
mod reconcile;
mod start;

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use arc_swap::{ArcSwap, ArcSwapOption};
use async_trait::async_trait;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use wikigate_core::{
    hostlist::{Hostlist, Name, fold, sorted_names},
    inventory::{NodeCommand, Owner},
    job::{Forecast, Job},
    time::UnixSeconds,
};
use wikigate_host::{lock, now};
use wikigate_slurm::{self as slurm, Conditions, Queue, Session, Slurm};

use crate::{
    api::Outcome,
    config::Settings,
    service::{
        Error, Result,
        database::{Cause, Health},
        jobs::{Backend, Board, Handles, JobError, Journal, Nodes, Order},
    },
};

/// For a command whose work does not grow with the cluster. With its controller down, Slurm gives up after 9 s.
const SHORT_PATIENCE: Duration = Duration::from_secs(12);
/// For reading all nodes or all jobs.
const LONG_PATIENCE: Duration = Duration::from_secs(120);

pub struct SlurmBackend {
    slurm: Slurm,
    settings: Arc<Settings>,
    board: Arc<Board>,
    journal: Journal,
    nodes: Nodes,

    /// It is never held across an `await`, and is taken after a job's claim.
    queue: Mutex<Queue>,
    conditions: ArcSwap<Conditions>,
    installation: ArcSwapOption<poll::Installation>,
    /// It is taken after a job's claim.
    session: tokio::sync::Mutex<Session>,
    burst: Mutex<start::Burst>,
    /// It is taken before the inventory's writer.
    node_log: tokio::sync::Mutex<nodes::NodeLog>,

    jobs_health: Mutex<Health>,
    nodes_health: Mutex<Health>,
    poll_jobs_soon: Notify,
    poll_nodes_soon: Notify,
    start_begun: Notify,
    /// A scheduler with the key has asked for jobs.
    has_scheduler: AtomicBool,
}

impl SlurmBackend {
    pub fn new(settings: Arc<Settings>, handles: Handles) -> Self {
        let slurm = Slurm::new(settings.slurm_bin.clone(), settings.slurm_conf.clone());
        Self {
            session: Session::new(slurm.clone()).into(),
            slurm,
            settings,
            board: handles.board,
            journal: handles.journal,
            nodes: handles.nodes,
            queue: Mutex::default(),
            conditions: ArcSwap::default(),
            installation: ArcSwapOption::empty(),
            burst: Mutex::default(),
            node_log: tokio::sync::Mutex::default(),
            jobs_health: Mutex::default(),
            nodes_health: Mutex::default(),
            poll_jobs_soon: Notify::new(),
            poll_nodes_soon: Notify::new(),
            start_begun: Notify::new(),
            has_scheduler: AtomicBool::new(false),
        }
    }

    /// Waits until this replica is the active one.
    async fn term(&self) -> u64 {
        loop {
            if let Some(term) = self.journal.term() {
                return term;
            }
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// Waits for the next poll. Slurm gets at least as long a rest as the last poll took, even when it is wanted soon.
    async fn rest(&self, began: Instant, soon: &Notify) {
        let least = began.elapsed().min(self.settings.max_age.0 / 3);
        sleep(least).await;

        // Running out of time is the usual end of the rest.
        let _ = timeout(
            self.settings.poll_interval.0.saturating_sub(least),
            soon.notified(),
        )
        .await;
    }

    fn is_managed(&self, job: &Job) -> bool {
        self.conditions.load().is_managed(&job.request.partitions)
    }
}

#[async_trait]
impl Backend for SlurmBackend {
    fn owner(&self) -> Owner {
        Owner::Slurm
    }

    fn health(&self) -> Health {
        let jobs = lock(&self.jobs_health).clone();
        let nodes = lock(&self.nodes_health).clone();
        Health {
            answered_at: jobs.answered_at.min(nodes.answered_at),
            problem: nodes.problem.or(jobs.problem),
        }
    }

    async fn run(self: Arc<Self>) {
        // Each has a task of its own, since reading a large reply keeps its task busy. Dropping the set ends them.
        let mut loops = tokio::task::JoinSet::new();
        loops.spawn(self.clone().poll_nodes());
        loops.spawn(self.clone().poll_jobs());
        loops.spawn(self.confirm_starts());
        loops.join_all().await;
    }

    async fn command(&self, order: &mut Order<'_>) -> Result<(), JobError> {
        self.carry_out(order).await
    }

    async fn forecast(
        &self,
        job: &Job,
        not_before: Option<UnixSeconds>,
        nodes: Option<Hostlist>,
    ) -> Result<Forecast, JobError> {
        let mut excluded = sorted_names(&job.request.excluded_nodes);
        if let Some(offered) = nodes.map(|nodes| nodes.sorted()) {
            let snapshot = self.nodes.snapshot();
            let names = snapshot
                .nodes()
                .filter(|node| self.runs_jobs_on(node))
                .map(|node| &node.name);
            excluded.extend(
                names
                    .filter(|name| offered.binary_search(name).is_err())
                    .cloned(),
            );
        }

        let delay = not_before
            .max(job.not_before)
            .map_or(0, |time| time.seconds_since(now()));
        Ok(self.slurm.forecast(job, &fold(excluded), delay).await?)
    }

    async fn command_nodes(
        &self,
        cause: Cause,
        names: Vec<Name>,
        command: NodeCommand,
    ) -> Result<Outcome> {
        self.pass_to_slurm(cause, names, command).await
    }

    fn note_scheduler(&self) {
        self.has_scheduler.store(true, Ordering::Relaxed);
    }
}

async fn within<T>(
    patience: Duration,
    work: impl Future<Output = slurm::Result<T>>,
) -> slurm::Result<T> {
    timeout(patience, work)
        .await
        .unwrap_or_else(|_| Err(slurm::Error::no_reply()))
}

impl From<slurm::Error> for Error {
    fn from(error: slurm::Error) -> Self {
        match error {
            slurm::Error::Refused(_) => Self::Conflict(error.to_string()),
            slurm::Error::Away(_) | slurm::Error::Unreadable { .. } => {
                Self::Unavailable(error.to_string())
            }
        }
    }
}

impl From<slurm::Error> for JobError {
    fn from(error: slurm::Error) -> Self {
        Error::from(error).into()
    }
}
