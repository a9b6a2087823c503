//! The history: entries in the order of their ids, and the indexes that find them.

mod encoding;
mod index;
mod newest_ids;
mod node_keys;
mod search;

use index::IndexRow;
pub use search::HistoryQuery;
use sqlx::AssertSqlSafe;
use wikigate_core::time::UnixSeconds;

use super::{
    Result, Store, Writing,
    rows::{ROWS_PER_STATEMENT, placeholders},
    table::Table,
};
use crate::api::Entry;

pub(super) const TABLE: Table = Table::replaced("history", "id, at, actor, action, job, entry");
pub(super) const DERIVED_TABLES: [&str; 2] = ["history_nodes", "history_blocks"];

/// How many entries one write removes. Other writers get their turns in between.
const FORGOTTEN_AT_ONCE: usize = 200;

impl Writing {
    /// Adds an entry to the history, and gives it its id.
    pub async fn record(&mut self, entry: Entry) -> Result<()> {
        self.record_all(vec![entry]).await
    }

    pub async fn record_all(&mut self, entries: Vec<Entry>) -> Result<()> {
        let mut index_rows = Vec::with_capacity(entries.len());
        let mut entries = entries.into_iter();

        while let count @ 1.. = entries.len().min(ROWS_PER_STATEMENT) {
            let values = placeholders(count, 6);
            let mut statement = sqlx::query(AssertSqlSafe(format!(
                "INSERT INTO history (id, at, actor, action, job, entry) VALUES {values}"
            )));

            for mut entry in entries.by_ref().take(count) {
                self.head.history_id += 1;
                entry.id = self.head.history_id;

                let at = entry.at.as_second();
                index_rows.push(IndexRow::new(entry.id, at, entry.nodes.as_deref()));
                statement = statement
                    .bind(entry.id)
                    .bind(at)
                    .bind(entry.actor.clone())
                    .bind(entry.action.clone())
                    .bind(entry.job.clone().unwrap_or_default())
                    .bind(encoding::encode(entry)?);
            }
            statement.execute(&mut *self.transaction).await?;
        }

        if !index_rows.is_empty() {
            let last_id = self.head.history_id;
            self.defer(format!("UPDATE head SET history_id = {last_id}"))
                .await?;
        }
        self.index_history(&index_rows).await
    }
}

impl Store {
    /// Removes the entries from before `cutoff`, and returns how many there were.
    pub async fn forget_history(&self, cutoff: UnixSeconds) -> Result<usize> {
        let mut forgotten = 0;
        loop {
            let mut writing = self.write().await?;
            let count = writing.forget_oldest(cutoff).await?;
            writing.commit().await?;

            forgotten += count;
            if count < FORGOTTEN_AT_ONCE {
                return Ok(forgotten);
            }
        }
    }
}

impl Writing {
    async fn forget_oldest(&mut self, cutoff: UnixSeconds) -> Result<usize> {
        let deleted = sqlx::query_as(
            "DELETE FROM history \
             WHERE id IN (SELECT id FROM history WHERE at < $1 ORDER BY at LIMIT $2) \
             RETURNING id, at, entry",
        )
        .bind(cutoff.0)
        .bind(FORGOTTEN_AT_ONCE as i64)
        .fetch_all(&mut *self.transaction)
        .await?;

        let rows = IndexRow::of_stored(deleted)?;
        self.unindex_nodes(&rows).await?;

        if rows.len() < FORGOTTEN_AT_ONCE {
            sqlx::query("DELETE FROM history_blocks WHERE latest < $1")
                .bind(cutoff.0)
                .execute(&mut *self.transaction)
                .await?;
        }
        Ok(rows.len())
    }
}
