//! The gateway's side of node agents. One replica at a time hears their reports.

mod enrolment;
pub mod listener;
mod permits;
mod reports;
mod roster;

use std::sync::{Arc, Mutex};

use wikigate_core::{import::slurm_conf::read_topology, route::Topology};
use wikigate_wire::{report::Report, trust::Authority};

use super::{
    Error, Result, database::Database, inventory::Inventory, lease::Lease, metrics::Metrics,
};
use crate::config::Settings;

const AUTHORITY: &str = "authority";

pub struct Fleet {
    settings: Arc<Settings>,
    database: Arc<Database>,
    inventory: Arc<Inventory>,
    metrics: Arc<Metrics>,
    /// Held while an agent enrols, and while the roster is read.
    enrolling: tokio::sync::Mutex<()>,
    lease: Lease,
    topology: Topology,
    topology_text: Option<String>,
    roster: Mutex<roster::Roster>,
    /// Reports that were heard and are not yet applied.
    inbox: Mutex<Vec<Report>>,
}

impl Fleet {
    pub(super) fn new(
        settings: Arc<Settings>,
        database: Arc<Database>,
        inventory: Arc<Inventory>,
        metrics: Arc<Metrics>,
    ) -> Result<Arc<Self>> {
        let read = |path: &std::path::Path| {
            let text = wikigate_host::files::read_text(path)
                .map_err(|error| Error::Invalid(format!("{error:#}")))?;
            let topology = read_topology(&text).map_err(|error| {
                Error::Invalid(error.in_file(&path.to_string_lossy()).to_string())
            })?;
            Ok::<_, Error>((topology, text))
        };
        let (topology, topology_text) = settings.topology.as_deref().map(read).transpose()?.unzip();
        let lease = Lease::new(
            "agents",
            settings.agents.is_some(),
            &settings,
            &database.store,
        )?;
        Ok(Arc::new(Self {
            settings,
            database,
            inventory,
            metrics,
            enrolling: tokio::sync::Mutex::default(),
            lease,
            topology: topology.unwrap_or_default(),
            topology_text,
            roster: Mutex::default(),
            inbox: Mutex::default(),
        }))
    }

    /// Lets another replica hear the agents at once.
    pub(super) async fn close(&self) {
        self.lease.give_up(&self.database.store).await;
    }

    /// It is made when it is first needed.
    pub async fn authority(&self) -> Result<Authority> {
        if self.database.store.secret(AUTHORITY).await?.is_none() {
            let made =
                Authority::generate().and_then(|authority| Ok(serde_json::to_string(&authority)?));
            self.database
                .store
                .offer_secret(AUTHORITY, &made.map_err(certificates)?)
                .await?;
        }
        serde_json::from_str(
            &self
                .database
                .store
                .secret(AUTHORITY)
                .await?
                .unwrap_or_default(),
        )
        .map_err(|error| certificates(error.into()))
    }

    pub(super) async fn run(self: Arc<Self>) {
        if self.settings.agents.is_some() {
            tokio::join!(
                self.lease
                    .run(&self.database.store, &self.database.replica, || None),
                self.take_reports()
            );
        }
    }
}

fn certificates(error: anyhow::Error) -> Error {
    Error::Unavailable(format!("the agents' certificates cannot be made: {error}"))
}

fn microseconds() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}
