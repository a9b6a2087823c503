//! PostgreSQL's `NOTIFY`, which tells the other replicas of a write at once.

use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions};
use tokio::sync::Notify;
use tracing::debug;

use super::{Store, connector::Options};

const CHANNEL: &str = "wikigate";
pub(super) const NOTIFY_AND_COMMIT: &str = "NOTIFY wikigate; COMMIT";
const RETRY_AFTER: Duration = Duration::from_millis(500);

impl Store {
    /// Signals `written` when any replica writes, and never returns. Signals can be lost, so only
    /// the head tells the truth.
    pub async fn relay_notifications(&self, written: &Notify) {
        let Options::Postgres(options) = &self.connector.options else {
            return std::future::pending().await;
        };

        loop {
            // A listener cannot notice a silent link, so it starts again when another link breaks.
            let mut generations = self.connector.generations();
            tokio::select! {
                Err(error) = listen(options, written) => debug!(%error, "notifications have stopped"),
                _ = generations.changed() => {}
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }
}

async fn listen(options: &PgConnectOptions, written: &Notify) -> sqlx::Result<()> {
    let pool = PgPoolOptions::new()
        .max_connections(1)
        .max_lifetime(None)
        .idle_timeout(None);
    let mut listener = PgListener::connect_with(&pool.connect_lazy_with(options.clone())).await?;
    listener.ignore_pool_close_event(true);
    listener.listen(CHANNEL).await?;

    loop {
        // The first signal covers whatever was written before the listening began.
        written.notify_one();
        listener.try_recv().await?;
    }
}
