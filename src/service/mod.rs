//! The parts of the gateway that hold its state. Each part owns its own, and a front end uses the
//! parts that it needs.

pub mod access;
mod backup;
pub mod clusters;
pub mod database;
mod failure;
pub mod fleet;
mod follow;
pub mod history;
pub mod inventory;
pub mod job_reports;
pub mod jobs;
pub mod lease;
pub mod metrics;
mod operator;
mod selection;
mod status;
mod tasks;
mod trend;

use std::sync::Arc;

pub use backup::RestoreMode;
pub use failure::{Error, Result};
pub use tasks::{TaskDied, Tasks};

use self::{
    access::Access, clusters::Clusters, database::Database, fleet::Fleet, history::History,
    inventory::Inventory, jobs::Jobs, metrics::Metrics,
};
use crate::{config::Settings, store::Store};

/// Every part, wired together.
#[derive(Clone)]
pub struct Services {
    pub settings: Arc<Settings>,
    pub metrics: Arc<Metrics>,
    pub database: Arc<Database>,
    pub inventory: Arc<Inventory>,
    pub access: Arc<Access>,
    pub history: Arc<History>,
    pub fleet: Arc<Fleet>,
    pub jobs: Arc<Jobs>,
    pub clusters: Arc<Clusters>,
}

impl Services {
    /// Loads what is stored. `admin_token` works on this replica beside the named tokens.
    pub async fn open(
        settings: Settings,
        store: Store,
        admin_token: &str,
        replica: String,
    ) -> Result<Self> {
        let settings = Arc::new(settings);
        let metrics = Arc::new(Metrics::default());
        let clusters = Arc::new(Clusters::new(&settings)?);
        let database = Arc::new(Database::open(store, replica, &settings).await?);

        let inventory = Inventory::open(&settings, database.clone()).await?;
        let access = Arc::new(Access::new(database.clone(), admin_token));
        let history = Arc::new(History::new(&settings, database.clone()));
        let fleet = Fleet::new(
            settings.clone(),
            database.clone(),
            inventory.clone(),
            metrics.clone(),
        )?;
        let jobs = Jobs::new(settings.clone(), database.clone(), inventory.clone())?;

        let services = Self {
            settings,
            metrics,
            database,
            inventory,
            access,
            history,
            fleet,
            jobs,
            clusters,
        };
        services.follow_once().await?;
        services.release_nodes_of_absent_slurm().await?;
        Ok(services)
    }

    /// Starts the background work.
    pub async fn run(&self) -> Result<Tasks> {
        // The imports at the start may have taken so long that the last contact counts as stale.
        self.follow_once().await?;

        let mut tasks = Tasks::default();
        tasks.spawn("follow the database", self.clone().follow());
        tasks.spawn("watch the disk", self.database.clone().watch_storage());
        tasks.spawn("age the history", self.history.clone().run());
        tasks.spawn("jobs", self.jobs.clone().run());
        tasks.spawn("agents", self.fleet.clone().run());
        tasks.spawn("check other clusters", self.clusters.clone().run());
        tasks.spawn("record the use", self.clone().record_trend());
        Ok(tasks)
    }

    /// Hands this replica's duties over, and closes the database.
    pub async fn close(&self) {
        self.jobs.close().await;
        self.fleet.close().await;
        self.database.store.close().await;
    }
}
