//! The gateway's side of node agents. One replica at a time hears their reports.

mod enrolment;
mod permits;
mod reports;
mod roster;

use std::sync::{Arc, Mutex};

pub use enrolment::Application;
pub use roster::Place;

use super::{Error, Result, Service, lease::Lease};
use crate::{
    config::{self, Settings},
    import::slurm_conf::read_topology,
    report::Report,
    route::Topology,
    store::Store,
    trust::Authority,
};

const AUTHORITY: &str = "authority";

pub(super) struct Agents {
    pub lease: Lease,
    topology: Topology,
    topology_text: Option<String>,
    roster: Mutex<roster::Roster>,
    /// Reports that were heard and are not yet applied.
    inbox: Mutex<Vec<Report>>,
}

impl Agents {
    pub fn new(settings: &Settings, store: &Store) -> Result<Self> {
        let read = |path: &std::path::Path| {
            let text = config::read_text(path).map_err(|error| Error::Invalid(format!("{error:#}")))?;
            let topology = read_topology(&text)
                .map_err(|error| Error::Invalid(error.in_file(&path.to_string_lossy()).to_string()))?;
            Ok::<_, Error>((topology, text))
        };
        let (topology, topology_text) = settings.topology.as_deref().map(read).transpose()?.unzip();
        let lease = Lease::new("agents", settings.agents.is_some(), settings, store)?;
        Ok(Self {
            lease,
            topology: topology.unwrap_or_default(),
            topology_text,
            roster: Mutex::default(),
            inbox: Mutex::default(),
        })
    }
}

impl Service {
    /// It is made when it is first needed.
    pub async fn authority(&self) -> Result<Authority> {
        if self.store.secret(AUTHORITY).await?.is_none() {
            let made = Authority::generate().and_then(|authority| Ok(serde_json::to_string(&authority)?));
            self.store.offer_secret(AUTHORITY, &made.map_err(certificates)?).await?;
        }
        serde_json::from_str(&self.store.secret(AUTHORITY).await?.unwrap_or_default())
            .map_err(|error| certificates(error.into()))
    }

    pub(super) async fn follow_agents(self: Arc<Self>) {
        if self.settings.agents.is_some() {
            tokio::join!(self.agents.lease.run(&self.store, &self.replica, || None), self.take_reports());
        }
    }
}

fn certificates(error: anyhow::Error) -> Error {
    Error::Unavailable(format!("the agents' certificates cannot be made: {error}"))
}

fn microseconds() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}
