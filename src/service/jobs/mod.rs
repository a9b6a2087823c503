//! A live Slurm behind the gateway.

mod board;
mod commands;
mod modify;
mod nodes;
mod poll;
mod start;

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use arc_swap::ArcSwap;
use board::Board;
pub use board::Stirring;
use foldhash::HashMap;
use tokio::sync::watch;

use wikigate_host::lock;

use super::{
    Error, Result,
    database::{Database, Health},
    inventory::Inventory,
    lease::Lease,
};
use crate::config::Settings;
use wikigate_core::{
    hostlist::Name,
    inventory::{Filter, Owner},
    job::JobTable,
};
use wikigate_slurm as slurm;
use wikigate_slurm::{Partitions, Slurm};

pub struct Jobs {
    /// Present with `--slurm`.
    pub cluster: Option<Cluster>,
    settings: Arc<Settings>,
    database: Arc<Database>,
    inventory: Arc<Inventory>,
    slurm_lease: Lease,
}

pub struct Cluster {
    slurm: Slurm,
    board: Board,
    partitions: ArcSwap<Partitions>,
    /// A poll that began before the time given for a node knows less about it than the snapshot does.
    refreshed: tokio::sync::Mutex<HashMap<Name, Instant>>,
    contact: Mutex<Health>,
    started: Instant,
    /// A scheduler with the key has asked for jobs.
    scheduled: AtomicBool,
}

/// Why a job command did not succeed.
#[derive(Debug, Clone, thiserror::Error)]
pub enum JobError {
    #[error("{0}")]
    Failed(String),
    #[error("{0}")]
    Unavailable(String),
}

impl From<slurm::Error> for JobError {
    fn from(error: slurm::Error) -> Self {
        Error::from(error).into()
    }
}

impl From<slurm::Error> for Error {
    fn from(error: slurm::Error) -> Self {
        match error {
            slurm::Error::Away(_) => Self::Unavailable(error.to_string()),
            slurm::Error::Failed(why) => Self::Conflict(format!("Slurm refused: {why}")),
        }
    }
}

impl From<Error> for JobError {
    fn from(error: Error) -> Self {
        match error {
            Error::Unavailable(why) => Self::Unavailable(why),
            other => Self::Failed(other.to_string()),
        }
    }
}

impl Cluster {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            slurm: Slurm::new(settings.slurm_bin.clone(), settings.slurm_conf.clone()),
            board: Board::new(settings.exclude_partitions.clone()),
            partitions: ArcSwap::default(),
            refreshed: tokio::sync::Mutex::default(),
            contact: Mutex::default(),
            started: Instant::now(),
            scheduled: AtomicBool::new(false),
        }
    }

    /// Changes when there is something that a scheduler should be told about.
    pub fn stirrings(&self) -> watch::Receiver<Stirring> {
        self.board.stirrings()
    }

    pub fn note_scheduler(&self) {
        self.scheduled.store(true, Ordering::Relaxed);
    }
}

impl Jobs {
    pub(super) fn new(
        settings: Arc<Settings>,
        database: Arc<Database>,
        inventory: Arc<Inventory>,
    ) -> Result<Arc<Self>> {
        let cluster = settings.slurm.then(|| Cluster::new(&settings));
        let slurm_lease = Lease::new("slurm", settings.slurm, &settings, &database.store)?;
        Ok(Arc::new(Self {
            cluster,
            settings,
            database,
            inventory,
            slurm_lease,
        }))
    }

    /// Lets another replica take over at once.
    pub(super) async fn close(&self) {
        self.slurm_lease.give_up(&self.database.store).await;
    }

    /// Whether this replica takes job commands.
    pub fn is_active(&self) -> bool {
        self.slurm_lease.is_mine()
    }

    pub fn register_metrics(&self, registry: &mut prometheus_client::registry::Registry) {
        let active =
            prometheus_client::metrics::gauge::ConstGauge::new(i64::from(self.is_active()));
        registry.register(
            "slurm_active",
            "Whether this replica follows Slurm and takes job commands",
            active,
        );
    }

    pub fn active_replica(&self) -> Option<String> {
        self.slurm_lease.holder(&self.database.replica)
    }

    /// Whether some replica follows Slurm, which makes Slurm's nodes read-only.
    pub(super) fn slurm_rules(&self) -> bool {
        self.cluster.is_some() || self.slurm_lease.holder(&self.database.replica).is_some()
    }

    /// Narrows a filter to what a scheduler may be offered: with Slurm, no job can start on a node that Slurm lacks.
    pub fn for_scheduler(&self, filter: Filter) -> Result<Filter> {
        self.require_fresh()?;
        Ok(Filter {
            owner: self.slurm_rules().then_some(Owner::Slurm),
            ..filter
        })
    }

    /// The age of what is known of Slurm, if anything is.
    fn slurm_age(&self) -> Option<Duration> {
        let own = self
            .cluster
            .as_ref()
            .and_then(|cluster| lock(&cluster.contact).answered_at)
            .map(|at| at.elapsed());
        [own, self.slurm_lease.holders_age()]
            .into_iter()
            .flatten()
            .min()
    }

    pub(super) fn freshness(&self) -> Option<(Duration, Option<String>)> {
        if !self.slurm_rules() {
            return None;
        }
        let own = self.cluster.as_ref().filter(|_| self.slurm_lease.is_mine());
        let problem = own.and_then(|cluster| lock(&cluster.contact).problem.clone());
        Some(match self.slurm_age() {
            Some(age) if age <= self.settings.max_age.0 => (age, problem),
            Some(age) => (
                age,
                problem.or_else(|| Some(format!("Slurm was last read {} s ago", age.as_secs()))),
            ),
            None => {
                let waited = self
                    .cluster
                    .as_ref()
                    .map(|cluster| cluster.started.elapsed())
                    .unwrap_or_default();
                (
                    waited,
                    problem.or_else(|| Some("Slurm has not been read yet".into())),
                )
            }
        })
    }

    /// Refuses when Slurm's state is too old for a scheduler to act on.
    pub fn require_fresh(&self) -> Result<()> {
        if self.slurm_rules()
            && self
                .slurm_age()
                .is_none_or(|age| age > self.settings.max_age.0)
        {
            return Err(Error::Unavailable(
                self.freshness()
                    .and_then(|(_, why)| why)
                    .unwrap_or_default(),
            ));
        }
        Ok(())
    }

    /// The last jobs that were read: none without Slurm. Only the active replica has them.
    pub fn jobs(&self) -> Result<Arc<JobTable>> {
        if self.slurm_rules() {
            Ok(self.active_cluster()?.board.jobs())
        } else {
            Ok(Arc::default())
        }
    }

    fn active_cluster(&self) -> Result<&Cluster> {
        let why = match (
            &self.cluster,
            self.slurm_lease.term(),
            self.slurm_lease.holder(&self.database.replica),
        ) {
            (Some(cluster), Some(term), _) if cluster.board.is_filled_for(term) => {
                return Ok(cluster);
            }
            (Some(cluster), Some(_), _) => lock(&cluster.contact)
                .problem
                .clone()
                .unwrap_or("Slurm has not been read yet".into()),
            (_, _, Some(replica)) => format!("this replica stands by; the active one is {replica}"),
            _ => "no replica is following Slurm at the moment".into(),
        };
        Err(Error::Unavailable(why))
    }
}
