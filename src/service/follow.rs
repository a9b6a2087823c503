//! Keeps this replica level with the database.

use std::{
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use tokio::{sync::Notify, time::sleep};
use wikigate_host::lock;

use super::{Result, Services};
use crate::store::{self, Head};

/// How often the head is read without a notification.
const POLL: Duration = Duration::from_millis(250);

impl Services {
    pub(super) async fn follow(self) {
        let written = Notify::new();
        let follow = async {
            loop {
                tokio::select! {
                    () = written.notified() => {}
                    () = sleep(POLL) => {}
                }

                // The database's health has logged a failure, and keeps it for whoever asks.
                let _ = self.follow_once().await;
            }
        };

        tokio::join!(follow, self.database.store.relay_notifications(&written));
    }

    /// Reads whatever has been written, and notes the outcome in the database's health.
    pub(super) async fn follow_once(&self) -> Result<()> {
        let asked_at = Instant::now();
        let outcome = self.catch_up().await;
        lock(&self.database.health).note("the database", asked_at, &outcome);
        outcome
    }

    async fn catch_up(&self) -> Result<()> {
        let head = self.follow_access().await?;

        // The inventory may be busy for long, and a revocation must not wait for it.
        tokio::select! {
            outcome = self.inventory.follow(&head) => outcome,
            outcome = self.keep_following_access() => outcome,
        }
    }

    async fn keep_following_access(&self) -> Result<()> {
        loop {
            sleep(POLL).await;
            self.follow_access().await?;
        }
    }

    /// Reads the head, and the tokens if they have changed.
    async fn follow_access(&self) -> Result<Head> {
        let shown = self.inventory.shown();
        let known_access = self.database.access_revision();

        let head = self
            .database
            .store
            .head()
            .await
            .map_err(|error| match error {
                store::Error::NewerRelease => self.database.note_fatal(error.into()),
                _ => error.into(),
            })?;
        self.database.require_continuous(&head, shown)?;
        if head.access_revision < known_access {
            return Err(self.database.note_lost_writes());
        }

        self.database
            .access_revision
            .fetch_max(head.access_revision, Ordering::Relaxed);
        self.access.refresh(head.access_revision).await?;
        Ok(head)
    }
}
