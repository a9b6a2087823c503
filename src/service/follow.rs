//! Keeps this replica level with the database.

use std::{
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use tokio::sync::Notify;
use wikigate_host::lock;

use super::{Error, Result, Services, database::eventually};

/// How often the head is read without a notification.
const POLL: Duration = Duration::from_millis(250);

impl Services {
    pub(super) async fn follow(self) {
        let store = &self.database.store;
        let changed = Notify::new();
        let follow = async {
            loop {
                let _ = tokio::time::timeout(
                    if store.is_shared() { POLL } else { 4 * POLL },
                    changed.notified(),
                )
                .await;
                let _ = self.follow_once().await;
            }
        };
        tokio::join!(follow, store.relay_notifications(&changed));
    }

    pub(super) async fn follow_once(&self) -> Result<()> {
        let started = Instant::now();
        let outcome = eventually(async {
            let shown = self.inventory.snapshot().revision;
            let head = self.database.store.head().await?;
            if head.instance != self.database.instance || head.revision < shown {
                let why = "the database was replaced or rolled back under this server: restart it";
                return Err(Error::Unavailable(why.into()));
            }

            self.inventory.follow(&head).await?;
            self.database
                .access_revision
                .fetch_max(head.access_revision, Ordering::Relaxed);
            self.access.refresh(head.access_revision).await
        })
        .await;
        lock(&self.database.health).note("the database", started, &outcome);
        outcome
    }
}
