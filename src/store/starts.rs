//! The records of starts, and what each scheduler has been told. Their owners decide what is in them.

use serde::{Serialize, de::DeserializeOwned};
use wikigate_core::{job::JobId, time::UnixSeconds};

use super::{Result, Store, Writing};

impl Store {
    pub async fn starts<T: DeserializeOwned>(&self) -> Result<Vec<(JobId, T)>> {
        let query = sqlx::query_as::<_, (String, String)>("SELECT job, start FROM starts");
        let rows = query.fetch_all(&self.reserved).await?;

        let mut starts = Vec::with_capacity(rows.len());
        for (job, start) in rows {
            starts.push((
                serde_json::from_value(job.into())?,
                serde_json::from_str(&start)?,
            ));
        }
        Ok(starts)
    }

    pub async fn scheduler<T: DeserializeOwned>(&self, client: &str) -> Result<Option<T>> {
        let query =
            sqlx::query_scalar::<_, String>("SELECT scheduler FROM schedulers WHERE client = $1");
        let text = query.bind(client).fetch_optional(&self.reserved).await?;

        Ok(text.as_deref().map(serde_json::from_str).transpose()?)
    }
}

impl Writing {
    pub async fn put_start(&mut self, job: JobId, start: &(impl Serialize + Sync)) -> Result<()> {
        sqlx::query("INSERT INTO starts (job, start) VALUES ($1, $2) ON CONFLICT (job) DO UPDATE SET start = $2")
            .bind(job.to_string())
            .bind(serde_json::to_string(start)?)
            .execute(&mut *self.transaction)
            .await?;
        Ok(())
    }

    pub async fn remove_start(&mut self, job: JobId) -> Result<()> {
        sqlx::query("DELETE FROM starts WHERE job = $1")
            .bind(job.to_string())
            .execute(&mut *self.transaction)
            .await?;
        Ok(())
    }

    pub async fn put_scheduler(
        &mut self,
        client: &str,
        scheduler: &(impl Serialize + Sync),
        now: UnixSeconds,
    ) -> Result<()> {
        let statement = "INSERT INTO schedulers (client, scheduler, changed_at) VALUES ($1, $2, $3) \
            ON CONFLICT (client) DO UPDATE SET scheduler = $2, changed_at = $3";
        sqlx::query(statement)
            .bind(client)
            .bind(serde_json::to_string(scheduler)?)
            .bind(now.0)
            .execute(&mut *self.transaction)
            .await?;
        Ok(())
    }

    pub async fn keep_latest_schedulers(&mut self, count: usize) -> Result<()> {
        let statement = "DELETE FROM schedulers WHERE client NOT IN \
            (SELECT client FROM schedulers ORDER BY changed_at DESC LIMIT $1)";
        sqlx::query(statement)
            .bind(count as i64)
            .execute(&mut *self.transaction)
            .await?;
        Ok(())
    }
}
