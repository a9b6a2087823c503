use super::{Result, Store, Writing, promptly};
use crate::api::Entry;

/// An empty text matches everything.
#[derive(Debug, Clone)]
pub struct HistoryFilter {
    pub before: i64,
    pub since: i64,
    pub until: i64,
    pub actor: String,
    pub action: String,
    pub job: String,
}

impl Store {
    /// Newest first.
    pub async fn history(&self, filter: &HistoryFilter, limit: i64) -> Result<Vec<Entry>> {
        let query = sqlx::query_scalar::<_, String>(
            "SELECT entry FROM history WHERE id < $1 AND at >= $2 AND at <= $3 \
             AND $4 IN ('', actor) AND $5 IN ('', action) AND $6 IN ('', job) ORDER BY id DESC LIMIT $7",
        );
        let query = query
            .bind(filter.before)
            .bind(filter.since)
            .bind(filter.until);
        let query = query
            .bind(&filter.actor)
            .bind(&filter.action)
            .bind(&filter.job)
            .bind(limit);
        promptly(async {
            query
                .fetch_all(&self.pool)
                .await?
                .iter()
                .map(|text| Ok(serde_json::from_str(text)?))
                .collect()
        })
        .await
    }

    pub async fn forget_history(&self, before: i64) -> Result<()> {
        sqlx::query("DELETE FROM history WHERE at < $1")
            .bind(before)
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}

impl Writing {
    /// Gives the entry its id.
    pub async fn record(&mut self, mut entry: Entry) -> Result<()> {
        let next =
            sqlx::query_scalar("UPDATE head SET history_id = history_id + 1 RETURNING history_id");
        entry.id = next.fetch_one(&mut *self.transaction).await?;
        let insert = sqlx::query(
            "INSERT INTO history (id, at, actor, action, job, entry) VALUES ($1, $2, $3, $4, $5, $6)",
        );
        let insert = insert
            .bind(entry.id)
            .bind(entry.at.as_second())
            .bind(&entry.actor)
            .bind(&entry.action);
        let insert = insert
            .bind(entry.job.as_deref().unwrap_or_default())
            .bind(serde_json::to_string(&entry)?);
        insert.execute(&mut *self.transaction).await?;
        Ok(())
    }
}
