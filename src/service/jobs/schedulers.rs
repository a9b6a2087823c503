//! What each scheduler has said about itself and has been told. It is stored, so a restart or a takeover loses none of it.

use std::{
    fmt,
    net::IpAddr,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use wikigate_core::wiki::{HostFormat, Ledger, maui::Occupancy, moab::Knowledge};
use wikigate_host::lock;

use crate::service::{Error, Result, database::Database};

/// The `AUTH` name of `wikigate wiki`.
pub const CLI_AUTH: &str = "wikigate";

const MAX_CLIENTS: usize = 256;
/// A request does not wait longer for the store.
const STORE_TIMEOUT: Duration = Duration::from_secs(1);
/// Another replica may have heard from a client, so what is remembered is read again after this long.
const REREAD_AFTER: Duration = Duration::from_secs(5);
const PAUSE_BETWEEN_WRITES: Duration = Duration::from_millis(500);

/// A client of the Wiki socket is known by its address and its `AUTH` name.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Client {
    pub auth: String,
    pub address: IpAddr,
}

impl Client {
    /// Whether it is a program that acts on what it is told, and not a person who looks.
    pub fn is_scheduler(&self) -> bool {
        !self.auth.is_empty() && self.auth != CLI_AUTH
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.auth, self.address)
    }
}

/// Its JSON form is a store format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scheduler {
    /// It has done something that Maui never does.
    pub is_moab: bool,
    pub host_format: Option<HostFormat>,
    /// Where it wants its events.
    pub event_port: Option<u16>,
    /// What it has been told as Maui.
    pub ledger: Arc<Ledger>,
    /// Where, as Maui, it takes jobs to be running.
    pub occupancy: Arc<Occupancy>,
    /// What it has been told as Moab.
    pub knowledge: Arc<Knowledge>,
}

pub struct Schedulers {
    database: Arc<Database>,
    known: Mutex<HashMap<Client, Known>>,
    changed: Notify,
}

struct Known {
    scheduler: Scheduler,
    /// When it was last read from the store or changed here.
    touched_at: Instant,
    /// The changes made here, and how many of them are stored.
    version: u64,
    stored_version: u64,
}

impl Schedulers {
    pub(super) fn new(database: Arc<Database>) -> Self {
        Self {
            database,
            known: Mutex::default(),
            changed: Notify::new(),
        }
    }

    /// While the database is away, what this replica remembers has to do.
    pub async fn get(&self, client: &Client) -> Scheduler {
        let needs_reading = lock(&self.known).get(client).is_none_or(|known| {
            let may_be_outdated =
                self.database.store.is_shared() && known.touched_at.elapsed() > REREAD_AFTER;
            may_be_outdated && known.is_stored()
        });
        if needs_reading
            && client.is_scheduler()
            && self.database.problem().is_none()
            && let Err(error) = self.read(client).await
        {
            tracing::warn!("what {client} was last told cannot be read: {error}");
        }

        let known = lock(&self.known);
        known
            .get(client)
            .map(|known| known.scheduler.clone())
            .unwrap_or_default()
    }

    /// Changes what is known of a client, which is stored a moment later.
    pub fn update(&self, client: &Client, change: impl FnOnce(&mut Scheduler)) {
        let mut all = lock(&self.known);
        let known = entry(&mut all, client);

        let before = known.scheduler.clone();
        change(&mut known.scheduler);
        if known.scheduler != before {
            known.version += 1;
            known.touched_at = Instant::now();
            self.changed.notify_one();
        }
    }

    /// The address and port of the scheduler that was last heard of among those that want events.
    pub fn event_listener(&self) -> Option<(IpAddr, u16)> {
        let all = lock(&self.known);
        let listening = all
            .iter()
            .filter(|(_, known)| known.scheduler.event_port.is_some());
        let (client, known) = listening.max_by_key(|(_, known)| known.touched_at)?;
        Some((client.address, known.scheduler.event_port?))
    }

    pub(super) async fn store_changes(&self) {
        loop {
            self.changed.notified().await;
            self.store_now().await;
            sleep(PAUSE_BETWEEN_WRITES).await;
        }
    }

    /// After a failure, the background task tries again.
    pub async fn store_now(&self) {
        let written = self.write().await;
        if let Err(error) = written {
            tracing::debug!("what the schedulers were told is not stored yet: {error}");
            self.changed.notify_one();
        }
    }

    async fn read(&self, client: &Client) -> Result<()> {
        let name = client.to_string();
        let stored = timeout(STORE_TIMEOUT, self.database.store.scheduler(&name)).await;
        let stored =
            stored.map_err(|_| Error::Unavailable("the database is slow".to_owned()))??;

        let mut all = lock(&self.known);
        let known = entry(&mut all, client);
        if known.is_stored() {
            known.scheduler = stored.unwrap_or_default();
            known.touched_at = Instant::now();
        }
        Ok(())
    }

    async fn write(&self) -> Result<()> {
        let changed: Vec<_> = lock(&self.known)
            .iter()
            .filter(|(client, known)| client.is_scheduler() && !known.is_stored())
            .map(|(client, known)| (client.clone(), known.scheduler.clone(), known.version))
            .collect();
        if changed.is_empty() {
            return Ok(());
        }

        self.database.require_up()?;
        let mut writing = self.database.store.write().await?;
        for (client, scheduler, _) in &changed {
            writing
                .put_scheduler(&client.to_string(), scheduler, wikigate_host::now())
                .await?;
        }
        writing.keep_latest_schedulers(MAX_CLIENTS).await?;
        writing.commit().await?;

        let mut all = lock(&self.known);
        for (client, _, version) in changed {
            all.entry(client)
                .and_modify(|known| known.stored_version = version);
        }
        Ok(())
    }
}

impl Known {
    fn is_stored(&self) -> bool {
        self.stored_version == self.version
    }
}

/// Makes room for a new client by forgetting the one that has been quiet the longest.
fn entry<'a>(all: &'a mut HashMap<Client, Known>, client: &Client) -> &'a mut Known {
    if all.len() >= MAX_CLIENTS && !all.contains_key(client) {
        let oldest = all.values().map(|known| known.touched_at).min();
        all.retain(|_, known| Some(known.touched_at) != oldest);
    }

    all.entry(client.clone()).or_insert_with(|| Known {
        scheduler: Scheduler::default(),
        touched_at: Instant::now(),
        version: 0,
        stored_version: 0,
    })
}
