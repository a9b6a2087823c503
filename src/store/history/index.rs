//! Keeps `history_nodes` and `history_blocks` in step with the history.

use std::collections::BTreeMap;

use sqlx::AssertSqlSafe;
use tracing::info;

use super::{encoding, node_keys};
use crate::store::{Result, Store, Writing};

pub(super) const IDS_PER_BLOCK: i64 = 1024;
const ENTRIES_PER_READ: i64 = 200;
/// A batch touches most pages of the index, so it pays to make it large.
const KEYS_PER_BATCH: usize = 1_000_000;
const KEYS_PER_STATEMENT: usize = 2000;

/// What the indexes hold for one entry.
pub(in crate::store) struct IndexRow {
    id: i64,
    at: i64,
    node_keys: Vec<i64>,
}

struct Block {
    earliest: i64,
    latest: i64,
    last_id: i64,
}

impl IndexRow {
    pub fn new(id: i64, at: i64, nodes: Option<&str>) -> Self {
        // Text that is no hostlist matches no search, so it needs no key.
        let nodes = nodes.and_then(|nodes| nodes.parse().ok());
        let node_keys = nodes.as_ref().map(node_keys::of_entry).unwrap_or_default();
        Self { id, at, node_keys }
    }

    /// Takes the columns `id`, `at` and `entry`.
    pub fn of_stored(rows: Vec<(i64, i64, String)>) -> Result<Vec<Self>> {
        rows.into_iter()
            .map(|(id, at, text)| Ok(Self::new(id, at, encoding::nodes(&text)?.as_deref())))
            .collect()
    }
}

impl Store {
    /// Indexes the entries that release 0.1 wrote. If it is cut short, the next start goes on.
    pub(in crate::store) async fn index_old_history(&self) -> Result<()> {
        let is_behind: i64 = sqlx::query_scalar(
            "SELECT CASE WHEN (SELECT COALESCE(MAX(id), 0) FROM history) \
                > (SELECT COALESCE(MAX(last_id), 0) FROM history_blocks) THEN 1 ELSE 0 END",
        )
        .fetch_one(&self.reserved)
        .await?;
        if is_behind == 0 {
            return Ok(());
        }

        info!("indexing the history; this happens once");
        loop {
            let mut writing = self.write().await?;
            let has_more = writing.index_next_entries().await?;
            writing.commit().await?;
            if !has_more {
                return Ok(());
            }
        }
    }
}

impl Writing {
    /// Indexes a batch of the entries that follow the last indexed one. Returns false if there
    /// were none.
    pub(in crate::store) async fn index_next_entries(&mut self) -> Result<bool> {
        let mut last_id: i64 =
            sqlx::query_scalar("SELECT COALESCE(MAX(last_id), 0) FROM history_blocks")
                .fetch_one(&mut *self.transaction)
                .await?;

        let mut rows = Vec::new();
        let mut size = 0;
        while size < KEYS_PER_BATCH {
            let stored = sqlx::query_as(
                "SELECT id, at, entry FROM history WHERE id > $1 ORDER BY id LIMIT $2",
            )
            .bind(last_id)
            .bind(ENTRIES_PER_READ)
            .fetch_all(&mut *self.transaction)
            .await?;

            let more = IndexRow::of_stored(stored)?;
            let Some(last) = more.last() else { break };
            last_id = last.id;
            size += more
                .iter()
                .map(|row| 1 + row.node_keys.len())
                .sum::<usize>();
            rows.extend(more);
        }

        self.index_history(&rows).await?;
        self.run_deferred().await?;
        Ok(!rows.is_empty())
    }

    /// `rows` are in the order of their ids.
    pub(super) async fn index_history(&mut self, rows: &[IndexRow]) -> Result<()> {
        for values in key_values(rows) {
            let statement = format!(
                "INSERT INTO history_nodes (node_key, id) VALUES {values} ON CONFLICT DO NOTHING"
            );
            self.defer(statement).await?;
        }

        for (number, block) in blocks(rows) {
            let Block {
                earliest,
                latest,
                last_id,
            } = block;
            let statement = format!(
                "INSERT INTO history_blocks AS old (block, earliest, latest, last_id) \
                 VALUES ({number}, {earliest}, {latest}, {last_id}) \
                 ON CONFLICT (block) DO UPDATE SET last_id = {last_id}, \
                 earliest = CASE WHEN {earliest} < old.earliest THEN {earliest} ELSE old.earliest END, \
                 latest = CASE WHEN {latest} > old.latest THEN {latest} ELSE old.latest END"
            );
            self.defer(statement).await?;
        }
        Ok(())
    }

    pub(super) async fn unindex_nodes(&mut self, rows: &[IndexRow]) -> Result<()> {
        for values in key_values(rows) {
            let statement = format!(
                "DELETE FROM history_nodes WHERE (node_key, id) IN \
                 (SELECT column1, column2 FROM (VALUES {values}) AS forgotten)"
            );
            sqlx::raw_sql(AssertSqlSafe(statement))
                .execute(&mut *self.transaction)
                .await?;
        }
        Ok(())
    }
}

/// The rows of `history_nodes` as lists for `VALUES`. Numbers need no binding.
fn key_values(rows: &[IndexRow]) -> impl Iterator<Item = String> + use<> {
    let mut pairs: Vec<(i64, i64)> = rows
        .iter()
        .flat_map(|row| row.node_keys.iter().map(|key| (*key, row.id)))
        .collect();
    pairs.sort_unstable();

    (0..pairs.len())
        .step_by(KEYS_PER_STATEMENT)
        .map(move |start| {
            let chunk = pairs[start..].iter().take(KEYS_PER_STATEMENT);
            let values: Vec<_> = chunk.map(|(key, id)| format!("({key},{id})")).collect();
            values.join(",")
        })
}

fn blocks(rows: &[IndexRow]) -> BTreeMap<i64, Block> {
    let mut blocks = BTreeMap::new();
    for row in rows {
        let block = blocks.entry(row.id / IDS_PER_BLOCK).or_insert(Block {
            earliest: row.at,
            latest: row.at,
            last_id: row.id,
        });
        block.earliest = block.earliest.min(row.at);
        block.latest = block.latest.max(row.at);
        block.last_id = row.id;
    }
    blocks
}
