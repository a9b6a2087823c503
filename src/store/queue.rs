//! The jobs of the gateway's own queue.

use wikigate_queue::{Payload, Record};

use super::{Result, Store, Writing};

impl Store {
    /// The JSON of a job's [`Payload`]. A parser's message about it could quote a secret.
    pub async fn payload_json(&self, job: u32) -> Result<Option<String>> {
        let query = sqlx::query_scalar("SELECT payload FROM queue_payloads WHERE id = $1");
        Ok(query
            .bind(i64::from(job))
            .fetch_optional(&self.reserved)
            .await?)
    }
}

impl Writing {
    /// All jobs, and the last id that was given. It is a write, so that it comes after any commit
    /// of an earlier active replica.
    pub async fn queue(&mut self) -> Result<(Vec<Record>, u32)> {
        let last_id: i64 = sqlx::query_scalar("SELECT last_id FROM queue_head")
            .fetch_one(&mut *self.transaction)
            .await?;
        let rows: Vec<String> = sqlx::query_scalar("SELECT record FROM queue_jobs")
            .fetch_all(&mut *self.transaction)
            .await?;

        let records = rows.iter().map(|json| serde_json::from_str(json));
        Ok((
            records.collect::<Result<_, _>>()?,
            last_id.try_into().unwrap_or(u32::MAX),
        ))
    }

    pub async fn set_last_job_id(&mut self, id: u32) -> Result<()> {
        sqlx::query("UPDATE queue_head SET last_id = $1")
            .bind(i64::from(id))
            .execute(&mut *self.transaction)
            .await?;
        Ok(())
    }

    pub async fn put_job(&mut self, record: &Record) -> Result<()> {
        sqlx::query(
            "INSERT INTO queue_jobs (id, record) VALUES ($1, $2) \
             ON CONFLICT (id) DO UPDATE SET record = $2",
        )
        .bind(i64::from(record.id))
        .bind(serde_json::to_string(record)?)
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }

    pub async fn remove_job(&mut self, job: u32) -> Result<()> {
        self.delete("DELETE FROM queue_jobs WHERE id = $1", job)
            .await
    }

    pub async fn put_payload(&mut self, job: u32, payload: &Payload) -> Result<()> {
        sqlx::query("INSERT INTO queue_payloads (id, payload) VALUES ($1, $2)")
            .bind(i64::from(job))
            .bind(serde_json::to_string(payload)?)
            .execute(&mut *self.transaction)
            .await?;
        Ok(())
    }

    pub async fn remove_payload(&mut self, job: u32) -> Result<()> {
        self.delete("DELETE FROM queue_payloads WHERE id = $1", job)
            .await
    }

    async fn delete(&mut self, statement: &'static str, job: u32) -> Result<()> {
        sqlx::query(statement)
            .bind(i64::from(job))
            .execute(&mut *self.transaction)
            .await?;
        Ok(())
    }
}
