//! The only writer. It follows Slurm and the other replicas, and publishes what the front ends read.

mod agents;
mod backup;
mod cluster;
mod events;
mod follow;
mod history;
mod lease;
mod metrics;
mod nodes;
mod replies;
mod tokens;
mod writer;

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

pub use agents::{Application, Place};
use arc_swap::ArcSwap;
pub use cluster::{Cluster, JobError, Stirring};
pub use events::{Events, Next};
pub use history::HistoryQuery;
pub use metrics::Metrics;
pub use nodes::ImportOptions;
pub use replies::{Listing, Piece, Replies, View, Whole};
pub use tokens::random_hex;
use tokio::task::JoinSet;

use crate::{
    api::Status,
    config::Settings,
    inventory::{Invalid, Snapshot},
    slurm,
    store::{self, Store},
};

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Unavailable(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl From<Invalid> for Error {
    fn from(error: Invalid) -> Self {
        Self::Invalid(error.0)
    }
}

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        match error {
            store::Error::Refused(why) => Self::Invalid(why),
            other => Self::Unavailable(other.to_string()),
        }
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

/// The current snapshot, and when this replica last showed a change.
#[derive(Debug, Clone, Default)]
pub struct Published {
    pub snapshot: Arc<Snapshot>,
    pub changed_at: i64,
    pub resized_at: i64,
}

pub struct Service {
    pub settings: Settings,
    pub replies: Replies,
    pub events: Events,
    pub metrics: Metrics,
    /// Present with `--slurm`.
    pub cluster: Option<Cluster>,
    instance: String,
    replica: String,
    store: Store,
    published: ArcSwap<Published>,
    writer: tokio::sync::Mutex<writer::Writer>,
    tokens: tokens::Tokens,
    database: Mutex<Contact>,
    slurm_lease: lease::Lease,
    agents: agents::Agents,
}

/// When a source last answered, and what has gone wrong since.
#[derive(Debug, Clone, Default)]
struct Contact {
    at: Option<Instant>,
    problem: Option<String>,
}

impl Contact {
    /// Logs only changes, so that an outage is two lines.
    fn note<T>(&mut self, source: &str, at: Instant, outcome: &Result<T>) {
        match (outcome, &self.problem) {
            (Ok(_), Some(_)) => tracing::info!("{source} answers again"),
            (Err(error), None) => tracing::warn!("{error}"),
            _ => {}
        }
        self.problem = outcome.as_ref().err().map(Error::to_string);
        self.at = if outcome.is_ok() { Some(at) } else { self.at };
    }
}

impl Service {
    /// Loads the inventory. `admin_token` works on this replica beside the named tokens.
    pub async fn open(settings: Settings, store: Store, admin_token: &str, replica: String) -> Result<Arc<Self>> {
        let service = Arc::new(Self {
            replies: Replies::new(settings.hide_partition_nodes.clone()),
            events: Events::default(),
            metrics: Metrics::default(),
            cluster: settings.slurm.then(|| Cluster::new(&settings)),
            instance: store.head().await?.instance,
            published: ArcSwap::default(),
            writer: tokio::sync::Mutex::default(),
            tokens: tokens::Tokens::new(admin_token),
            database: Mutex::default(),
            slurm_lease: lease::Lease::new("slurm", settings.slurm, &settings, &store)?,
            agents: agents::Agents::new(&settings, &store)?,
            replica,
            store,
            settings,
        });
        service.reload(&mut *service.writer.lock().await).await?;
        service.follow_once().await?;
        Ok(service)
    }

    /// Starts the background work, which ends when the set is dropped.
    pub fn run(self: &Arc<Self>) -> JoinSet<()> {
        let mut tasks = JoinSet::new();
        tasks.spawn(self.clone().follow());
        tasks.spawn(self.clone().forget_old_history());
        tasks.spawn(self.clone().follow_slurm());
        tasks.spawn(self.clone().follow_agents());
        tasks
    }

    /// Hands this replica's duties over, and closes the database.
    pub async fn close(&self) {
        self.slurm_lease.give_up(&self.store).await;
        self.agents.lease.give_up(&self.store).await;
        self.store.close().await;
    }

    pub fn published(&self) -> Arc<Published> {
        self.published.load_full()
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.published.load().snapshot.clone()
    }

    /// The same on every replica of one database, and on no other.
    pub fn instance(&self) -> &str {
        &self.instance
    }

    pub fn database_problem(&self) -> Option<String> {
        lock(&self.database).problem.clone()
    }

    /// How long ago the snapshot was known to be true, and why it may no longer be.
    pub fn freshness(&self) -> (Duration, Option<String>) {
        let Contact { at, problem } = lock(&self.database).clone();
        let age = at.map(|at| at.elapsed()).unwrap_or_default();
        match self.slurm_freshness() {
            Some((slurm_age, slurm_problem)) => (age.max(slurm_age), problem.or(slurm_problem)),
            None => (age, problem),
        }
    }

    pub fn status(&self) -> Status {
        let (snapshot, (age, stale)) = (self.snapshot(), self.freshness());
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            replica: self.replica.clone(),
            revision: snapshot.revision,
            nodes: snapshot.count(),
            age_seconds: age.as_secs(),
            stale,
            slurm_replica: self.slurm_lease.holder(&self.replica),
            caller: None,
        }
    }
}

pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// Nothing kept under these locks is left half changed by a panic, so poison is ignored.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs work to its end even if the caller goes away, so that nothing is committed and left unpublished.
async fn detached<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    tokio::spawn(work).await.unwrap_or_else(|error| Err(Error::Unavailable(format!("the work was cut off: {error}"))))
}

/// Gives up on a database that has stopped answering in the middle of something long.
async fn eventually<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(Duration::from_secs(120), work).await.unwrap_or_else(|_| Err(store::Error::Timeout.into()))
}
