//! A duty that one replica at a time has. No two machines' clocks are compared.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use wikigate_host::{lock, random_hex};

use super::Result;
use crate::{
    config::Settings,
    store::{LeaseRow, Store, Writing},
};

pub struct Lease {
    duty: &'static str,
    /// Whether this replica would do the duty, or only watches who does.
    contends: bool,
    shared: bool,
    id: String,
    takeover_after: Duration,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    row: LeaseRow,
    /// When the row was first seen as it is, or just before this replica wrote it.
    since: Option<Instant>,
    /// Rises each time that this replica comes into the duty.
    term: u64,
}

impl Lease {
    pub fn new(
        duty: &'static str,
        contends: bool,
        settings: &Settings,
        store: &Store,
    ) -> Result<Self> {
        let (shared, takeover_after) = (store.is_shared(), settings.takeover_after.0);
        Ok(Self {
            duty,
            contends,
            shared,
            id: random_hex(8)?,
            takeover_after,
            seen: Mutex::default(),
        })
    }

    /// The holder stops well before another may start.
    pub fn term(&self) -> Option<u64> {
        let seen = lock(&self.seen);
        let is_fresh = seen
            .since
            .is_some_and(|since| since.elapsed() < self.takeover_after.mul_f32(0.7));
        (self.contends && (!self.shared || (seen.row.holder == self.id && is_fresh)))
            .then_some(seen.term)
    }

    pub fn is_mine(&self) -> bool {
        self.term().is_some()
    }

    /// Whether it is still this replica's, as the database sees it.
    pub async fn confirm(&self, writing: &mut Writing) -> Result<bool> {
        Ok(writing.holds(self.duty, &self.id).await?)
    }

    /// The name of the replica that has the duty.
    pub fn holder(&self, this_replica: &str) -> Option<String> {
        if self.is_mine() {
            return Some(this_replica.to_owned());
        }
        let seen = lock(&self.seen);
        let is_live = seen
            .since
            .is_some_and(|since| since.elapsed() < self.takeover_after);
        (is_live && !seen.row.holder.is_empty() && seen.row.holder != self.id)
            .then(|| seen.row.replica.clone())
    }

    /// How old the last holder's data is by now.
    pub fn holders_age(&self) -> Option<Duration> {
        let seen = lock(&self.seen);
        let age = Duration::from_secs(seen.row.age.try_into().ok().filter(|_| seen.row.beat > 0)?);
        Some(age + seen.since?.elapsed())
    }

    /// Renews, takes over or watches, for ever. `age` is that of this replica's data, if it has any.
    pub async fn run(&self, store: &Store, replica: &str, age: impl Fn() -> Option<Duration>) {
        if !self.shared {
            return;
        }
        loop {
            // A failure shows as a lease that runs out.
            let _ = self.step(store, replica, age()).await;
            tokio::time::sleep(self.takeover_after / 10).await;
        }
    }

    async fn step(&self, store: &Store, replica: &str, age: Option<Duration>) -> Result<()> {
        let row = store.lease(self.duty).await?;
        let lapsed = {
            let mut seen = lock(&self.seen);
            if seen.row != row || seen.since.is_none() {
                // A row of ours that we did not see written is of unknown age.
                (seen.since, seen.row) = ((row.holder != self.id).then(Instant::now), row.clone());
            }
            seen.since
                .is_some_and(|since| since.elapsed() >= self.takeover_after)
        };
        if self.contends && (lapsed || row.holder.is_empty() || row.holder == self.id) {
            let age = age
                .or(self.holders_age())
                .map_or(-1, |age| age.as_secs() as i64);
            let next = LeaseRow {
                holder: self.id.clone(),
                replica: replica.to_owned(),
                beat: row.beat + 1,
                age,
            };
            let started = Instant::now();
            if store.advance_lease(self.duty, &next).await? {
                let is_new = !self.is_mine();
                if is_new {
                    tracing::info!("this replica is now the active one for {}", self.duty);
                }
                let mut seen = lock(&self.seen);
                *seen = Seen {
                    row: next,
                    since: Some(started),
                    term: seen.term + u64::from(is_new),
                };
            }
        }
        Ok(())
    }

    /// Lets another replica take over at once.
    pub async fn give_up(&self, store: &Store) {
        if self.shared
            && self.is_mine()
            && let Ok(row) = store.lease(self.duty).await
            && row.holder == self.id
        {
            let _ = store
                .advance_lease(
                    self.duty,
                    &LeaseRow {
                        holder: String::new(),
                        beat: row.beat + 1,
                        ..row
                    },
                )
                .await;
        }
    }
}
