//! The gateway's side of node agents. One replica at a time hears their reports.
//!
//! | Module | Job |
//! |---|---|
//! | `listener`, `dispatch` | Take agents' connections, and hand each request to its part |
//! | `trust` | The certificate authority, and the gateway's own TLS |
//! | `enrolment` | Invite, enrol, check in and revoke |
//! | `roster` | Who is enrolled, heard or overdue, and where each reports to, without I/O |
//! | `reports` | Drive the roster, and carry what it has heard into the inventory |
//! | `node` | What a report, a silence and a revocation do to one node |
//! | `permits` | Tickets for a broadcast |

mod dispatch;
mod enrolment;
mod error;
pub mod listener;
mod node;
mod permits;
mod reports;
mod roster;
mod trust;

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use arc_swap::ArcSwapOption;
pub use dispatch::{ApiCall, JobCall};
pub use error::FleetError;
use foldhash::HashMap;
use tokio::sync::mpsc;
use wikigate_core::{hostlist::Name, route::Topology};
use wikigate_host::lock;
use wikigate_wire::{Connection, Endpoint, Generation, NodeKey, link::Controllers};

use self::{roster::Roster, trust::Trust};
use super::{Result, database::Database, inventory::Inventory, lease::Lease, metrics::Metrics};
use crate::{config::Settings, files::read_topology};

pub struct Fleet {
    settings: Arc<Settings>,
    database: Arc<Database>,
    inventory: Arc<Inventory>,
    metrics: Arc<Metrics>,
    lease: Arc<Lease>,
    /// Where the connections go that are for the gateway's own queue, if it has one.
    api_calls: OnceLock<mpsc::Sender<ApiCall>>,
    job_calls: OnceLock<mpsc::Sender<(Connection, JobCall)>>,
    topology: Topology,
    topology_text: Option<String>,
    /// Set when the listener starts.
    trust: ArcSwapOption<Trust>,
    roster: Mutex<Roster>,
    /// What each agent that runs jobs has last said it can enforce.
    controllers: Mutex<HashMap<Name, Controllers>>,
    /// Held from a change of the stored agents until the roster has it, and while the roster is
    /// loaded, so that a load undoes no change. It is taken before the store's write lock.
    stored_agents: tokio::sync::Mutex<()>,
}

impl Fleet {
    pub(super) fn new(
        settings: Arc<Settings>,
        database: Arc<Database>,
        inventory: Arc<Inventory>,
        metrics: Arc<Metrics>,
    ) -> Result<Arc<Self>> {
        let topology_file = settings.topology.as_deref().map(read_topology);
        let topology_file = topology_file.transpose().map_err(FleetError::Topology)?;
        let (topology, topology_text) = topology_file.unzip();

        let contends = settings.agents.is_some();
        let lease = Lease::new("agents", contends, &settings, &database.store)?;
        let roster = Roster::new(settings.report_interval.0, settings.tree_width);

        Ok(Arc::new(Self {
            settings,
            database,
            inventory,
            metrics,
            lease: Arc::new(lease),
            api_calls: OnceLock::new(),
            job_calls: OnceLock::new(),
            topology: topology.unwrap_or_default(),
            topology_text,
            trust: ArcSwapOption::empty(),
            roster: Mutex::new(roster),
            controllers: Mutex::default(),
            stored_agents: tokio::sync::Mutex::default(),
        }))
    }

    pub(super) async fn run(self: Arc<Self>) {
        if self.settings.agents.is_none() {
            return;
        }

        let Database { store, replica, .. } = &*self.database;
        tokio::join!(
            self.lease.run(store, replica, || None),
            self.follow_reports(),
            self.watch_for_silence(),
        );
    }

    /// Lets another replica hear the agents at once.
    pub(super) async fn close(&self) {
        self.lease.give_up(&self.database.store).await;
    }

    /// Set while this replica hears the agents. It differs after each interruption.
    pub fn term(&self) -> Option<u64> {
        self.roster().ok().and_then(|roster| roster.term())
    }

    /// The lease of the replica that hears the agents.
    pub fn lease(&self) -> Arc<Lease> {
        self.lease.clone()
    }

    /// Where an agent listens, and the key that seals its tickets.
    pub fn member(&self, name: &Name) -> Result<(Endpoint, NodeKey), FleetError> {
        let roster = self.roster()?;
        let member = roster.member(name);
        let member = member.ok_or_else(|| FleetError::NoAgent(name.clone()))?;

        Ok((member.endpoint.clone(), member.key))
    }

    /// The generation of the membership certificates that agents are given now.
    pub fn generation(&self) -> Generation {
        lock(&self.roster).generation()
    }

    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// The roster, if it was loaded in the present term of this replica's lease.
    fn roster(&self) -> Result<MutexGuard<'_, Roster>, FleetError> {
        let term = self.lease.term().ok_or(FleetError::NotActive)?;
        let roster = lock(&self.roster);

        if roster.term() != Some(term) {
            return Err(FleetError::NotActive);
        }

        Ok(roster)
    }
}
