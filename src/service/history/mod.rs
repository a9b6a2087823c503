//! Reads the history, and removes the entries and the jobs' records that are older than `history_days`.

mod trusted_time;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tracing::{debug, warn};
use wikigate_host::now;

use super::{Result, database::Database};
use crate::{api, config::Settings, store::HistoryQuery};

const AGE_EVERY: Duration = Duration::from_secs(60);
const SECONDS_PER_DAY: i64 = 86_400;

pub struct History {
    database: Arc<Database>,
    kept_seconds: i64,
}

impl History {
    pub(super) fn new(settings: &Settings, database: Arc<Database>) -> Self {
        Self {
            database,
            kept_seconds: i64::from(settings.history_days.get()) * SECONDS_PER_DAY,
        }
    }

    pub async fn page(&self, query: &HistoryQuery) -> Result<api::History> {
        Ok(self.database.store.history(query).await?)
    }

    pub(super) async fn run(self: Arc<Self>) {
        let mut counted_until = Instant::now();
        loop {
            let running_time = counted_until.elapsed();
            counted_until += running_time;

            match self.remove_old_entries(running_time).await {
                Ok(entries) => debug!(entries, "old history was removed"),
                Err(error) => warn!("old history was not removed: {error}"),
            }
            tokio::time::sleep(AGE_EVERY).await;
        }
    }

    async fn remove_old_entries(&self, running_time: Duration) -> Result<usize> {
        let store = &self.database.store;
        let clock = now();
        let advance = |trusted| trusted_time::advance(trusted, clock, running_time);
        let trusted = store.advance_trusted_time(clock, advance).await?;

        let cutoff = trusted.min(clock).plus_seconds(-self.kept_seconds);
        store.forget_attempts(cutoff).await?;
        Ok(store.forget_history(cutoff).await?)
    }
}
