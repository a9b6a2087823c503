//! The samples behind the charts. They are not part of a backup.

use wikigate_core::time::UnixSeconds;

use super::{Result, Store};
use crate::api::Sample;

impl Store {
    /// Replaces what the slot held. Replicas need not hear of it, so it is not a `Writing`.
    pub async fn save_sample(&self, slot: i64, sample: &Sample) -> Result<()> {
        sqlx::query(
            "INSERT INTO samples (slot, at, sample) VALUES ($1, $2, $3) \
             ON CONFLICT (slot) DO UPDATE SET at = $2, sample = $3",
        )
        .bind(slot)
        .bind(sample.at.as_second())
        .bind(serde_json::to_string(sample)?)
        .execute(&self.writer)
        .await?;
        Ok(())
    }

    /// Oldest first.
    pub async fn samples(&self, from: UnixSeconds, to: UnixSeconds) -> Result<Vec<Sample>> {
        let rows: Vec<String> =
            sqlx::query_scalar("SELECT sample FROM samples WHERE at BETWEEN $1 AND $2 ORDER BY at")
                .bind(from.0)
                .bind(to.0)
                .fetch_all(&self.pool)
                .await?;

        rows.iter()
            .map(|text| Ok(serde_json::from_str(text)?))
            .collect()
    }
}
