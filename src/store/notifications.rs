//! PostgreSQL's `NOTIFY`, which tells the other replicas of a write at once.

use std::time::Duration;

use sqlx::postgres::PgListener;
use tokio::sync::Notify;
use tracing::debug;

use super::Store;

const CHANNEL: &str = "wikigate";
pub(super) const NOTIFY_AND_COMMIT: &str = "NOTIFY wikigate; COMMIT";
const RETRY_AFTER: Duration = Duration::from_millis(500);

impl Store {
    /// Signals `written` when any replica writes, and never returns. Signals can be lost, so only
    /// the head tells the truth.
    pub async fn relay_notifications(&self, written: &Notify) {
        let Some(url) = &self.shared_url else {
            return std::future::pending().await;
        };

        loop {
            // A listener cannot notice a silent link, so it starts again when another link breaks.
            let mut generations = self.connector.generations();
            tokio::select! {
                Err(error) = listen(url, written) => debug!(%error, "notifications have stopped"),
                _ = generations.changed() => {}
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }
}

async fn listen(url: &str, written: &Notify) -> sqlx::Result<()> {
    let mut listener = PgListener::connect(url).await?;
    listener.listen(CHANNEL).await?;

    loop {
        // The first signal covers whatever was written before the listening began.
        written.notify_one();
        listener.try_recv().await?;
    }
}
