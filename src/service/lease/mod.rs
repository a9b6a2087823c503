//! A duty that one replica at a time has, such as following Slurm.

mod state;

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use state::{LeaseState, Part};
use tracing::{debug, info, warn};
use wikigate_host::{lock, random_hex};

use super::Result;
use crate::{
    config::Settings,
    store::{Store, Writing},
};

const STEPS_PER_TAKEOVER: u32 = 10;

pub struct Lease {
    duty: &'static str,
    /// Tells this run of this replica from every other.
    id: String,
    part: Part,
    /// Without other replicas there is no lease to win: a contender simply has the duty.
    is_shared: bool,
    step_every: Duration,
    state: Mutex<LeaseState>,
}

impl Lease {
    /// A replica that does not contend only watches who has the duty.
    pub fn new(
        duty: &'static str,
        contends: bool,
        settings: &Settings,
        store: &Store,
    ) -> Result<Self> {
        let id = random_hex(8)?;
        let part = if contends {
            Part::Contender
        } else {
            Part::Watcher
        };
        let takeover_after = settings.takeover_after.0;

        Ok(Self {
            state: Mutex::new(LeaseState::new(part, id.clone(), takeover_after)),
            duty,
            id,
            part,
            is_shared: store.is_shared(),
            step_every: takeover_after / STEPS_PER_TAKEOVER,
        })
    }

    /// The number of this replica's term, while it has the duty. What was learnt in an earlier term
    /// may be out of date, since another replica may have had the duty in between.
    pub fn term(&self) -> Option<u64> {
        if !self.is_shared {
            return (self.part == Part::Contender).then_some(0);
        }
        lock(&self.state).term(Instant::now())
    }

    pub fn is_mine(&self) -> bool {
        self.term().is_some()
    }

    /// Whether the database agrees that the duty is this replica's. If so, it stays so until the
    /// write ends.
    pub async fn confirm(&self, writing: &mut Writing) -> Result<bool> {
        Ok(writing.holds(self.duty, &self.id).await?)
    }

    /// The name of the replica that has the duty.
    pub fn holder(&self, this_replica: &str) -> Option<String> {
        if self.is_mine() {
            return Some(this_replica.to_owned());
        }
        lock(&self.state).holder(Instant::now()).map(str::to_owned)
    }

    /// How old the last holder's data is by now.
    pub fn holders_age(&self) -> Option<Duration> {
        lock(&self.state).holders_age(Instant::now())
    }

    /// Renews the lease, takes it over or watches it, for ever. `age` gives that of this replica's
    /// data, if it has any.
    pub async fn run(&self, store: &Store, replica: &str, age: impl Fn() -> Option<Duration>) {
        if !self.is_shared {
            return;
        }

        loop {
            // A lasting failure shows as a lease that runs out.
            if let Err(error) = self.step(store, replica, age()).await {
                debug!(%error, duty = self.duty, "the lease was not read or renewed");
            }
            tokio::time::sleep(self.step_every).await;
        }
    }

    async fn step(&self, store: &Store, replica: &str, age: Option<Duration>) -> Result<()> {
        let row = store.lease(self.duty).await?;
        let claim = lock(&self.state).read(row, replica, age, Instant::now());
        let Some(claim) = claim else { return Ok(()) };

        let sent_at = Instant::now();
        let is_written = store.advance_lease(self.duty, &claim).await?;
        if !is_written {
            return Ok(());
        }

        let is_new_term = lock(&self.state).written(claim, sent_at, Instant::now());
        if is_new_term {
            info!("this replica is now the active one for {}", self.duty);
        }
        Ok(())
    }

    /// Lets another replica take over at once.
    pub async fn give_up(&self, store: &Store) {
        if !self.is_shared || !self.is_mine() {
            return;
        }
        if let Err(error) = self.release(store).await {
            warn!(
                "the lease for {} was not given up, and will run out: {error}",
                self.duty
            );
        }
    }

    async fn release(&self, store: &Store) -> Result<()> {
        let row = store.lease(self.duty).await?;
        let released = lock(&self.state).give_up(row);
        if let Some(released) = released {
            store.advance_lease(self.duty, &released).await?;
        }
        Ok(())
    }
}
