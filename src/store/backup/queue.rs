//! The queue's part of a backup, and whether a restore takes it.

use serde::{Deserialize, Serialize};
use sqlx::AssertSqlSafe;

use super::{Result, Table, attempts};
use crate::store::{Session, Writing};

pub(super) const TABLES: &[Table] = &[
    Table::replaced("queue_tasks", "number, task, record"),
    Table::replaced("queue_payloads", "id, payload"),
];

#[derive(Serialize, Deserialize)]
pub(super) struct QueueHead {
    /// It is the same for a database and for all that have been restored from it.
    lineage: String,
    last_id: i64,
    witnesses: String,
}

impl QueueHead {
    pub async fn read(session: &mut Session) -> Result<Self> {
        let (lineage, last_id, witnesses) = sqlx::query_as(
            "SELECT COALESCE(NULLIF(lineage, ''), instance), last_id, witnesses FROM queue_head, head",
        )
        .fetch_one(session)
        .await?;
        Ok(Self {
            lineage,
            last_id,
            witnesses,
        })
    }

    /// Makes room for the backup's jobs, and returns true, unless the database has a later state of
    /// the same queue. To go back from that would kill new jobs and run ended ones again.
    pub async fn restore(self, writing: &mut Writing) -> Result<bool> {
        let own = Self::read(&mut writing.transaction).await?;
        if own.lineage == self.lineage && own.last_id >= self.last_id {
            return Ok(false);
        }
        serde_json::from_str::<wikigate_queue::Witnesses>(&self.witnesses)?;

        // Another queue's records would mix with those that have the same ids here.
        let foreign_records = (own.lineage != self.lineage).then_some(&attempts::TABLE);
        for table in TABLES.iter().chain(foreign_records) {
            sqlx::raw_sql(AssertSqlSafe(format!("DELETE FROM {}", table.name)))
                .execute(&mut *writing.transaction)
                .await?;
        }

        sqlx::query("UPDATE queue_head SET lineage = $1, last_id = $2, witnesses = $3, version = version + 1")
            .bind(self.lineage)
            .bind(self.last_id.max(own.last_id))
            .bind(self.witnesses)
            .execute(&mut *writing.transaction)
            .await?;
        Ok(true)
    }
}
