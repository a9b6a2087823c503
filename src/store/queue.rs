//! The jobs of the gateway's own queue.

use futures_util::TryStreamExt;
use sqlx::AssertSqlSafe;
use wikigate_core::{job::JobId, time::UnixSeconds};
use wikigate_queue::{PastJob, Payload, Record, Stored, Witnesses};

use super::{
    Result, Store, Writing,
    rows::{ROWS_PER_STATEMENT, placeholders},
};

const VERSION: &str = "SELECT version FROM queue_head";
/// Slurm may have used a job's number too, so only its latest submission counts.
const LAST_ATTEMPTS: &str = "FROM job_attempts WHERE number = $1 AND is_requeued = 0 AND \
    submitted_at = (SELECT MAX(submitted_at) FROM job_attempts WHERE number = $1)";
/// No array of the queue has more.
const MAX_PAST_TASKS: u32 = 10_000;

/// The two columns that a job's id is stored in.
pub(super) fn key(id: JobId) -> (i64, i64) {
    (id.number.into(), id.task.map_or(-1, i64::from))
}

fn past_job((submitted_at, started_at, status): (i64, i64, i64)) -> PastJob {
    PastJob {
        submitted_at: UnixSeconds(submitted_at),
        started_at: UnixSeconds(started_at),
        status: status.unsigned_abs(),
    }
}

impl Store {
    /// The JSON of a job's [`Payload`]. A parser's message about it could quote a secret.
    pub async fn payload_json(&self, number: u32) -> Result<Option<String>> {
        let query = sqlx::query_scalar("SELECT payload FROM queue_payloads WHERE id = $1");
        Ok(query
            .bind(i64::from(number))
            .fetch_optional(&self.reserved)
            .await?)
    }

    /// How a job has ended, or those tasks of an array that have, taken together.
    pub async fn past_job(&self, id: JobId) -> Result<Option<PastJob>> {
        let (number, task) = key(id);
        let statement = format!(
            "SELECT submitted_at, MAX(COALESCE(started_at, ended_at)), MAX(COALESCE(exit_code, 1)) \
             {LAST_ATTEMPTS} AND task BETWEEN $2 AND $3 GROUP BY submitted_at"
        );

        let query = sqlx::query_as(AssertSqlSafe(statement))
            .bind(number)
            .bind(task);
        let last_task = id.task.map_or(i64::MAX, i64::from);
        let row = query.bind(last_task).fetch_optional(&self.pool).await?;
        Ok(row.map(past_job))
    }

    /// How each task of an array has ended, if it has.
    pub async fn past_tasks(&self, number: u32) -> Result<Vec<(JobId, PastJob)>> {
        let statement = format!(
            "SELECT task, submitted_at, COALESCE(started_at, ended_at), COALESCE(exit_code, 1) \
             {LAST_ATTEMPTS} AND task >= 0 LIMIT {MAX_PAST_TASKS}"
        );
        let query = sqlx::query_as(AssertSqlSafe(statement)).bind(i64::from(number));
        let rows: Vec<(i64, i64, i64, i64)> = query.fetch_all(&self.pool).await?;

        let tasks = rows
            .into_iter()
            .map(|(task, submitted_at, started_at, status)| {
                let task = task.try_into().ok();
                (
                    JobId { number, task },
                    past_job((submitted_at, started_at, status)),
                )
            });
        Ok(tasks.collect())
    }

    /// It rises with each write to the queue, and with each restore.
    pub async fn queue_version(&self) -> Result<i64> {
        Ok(sqlx::query_scalar(VERSION)
            .fetch_one(&self.reserved)
            .await?)
    }
}

impl Writing {
    /// As [`Store::queue_version`], but after any commit that was still under way.
    pub async fn queue_version(&mut self) -> Result<i64> {
        Ok(sqlx::query_scalar(VERSION)
            .fetch_one(&mut *self.transaction)
            .await?)
    }

    pub async fn queue(&mut self) -> Result<Stored> {
        let (last_id, witnesses): (i64, String) =
            sqlx::query_as("SELECT last_id, witnesses FROM queue_head")
                .fetch_one(&mut *self.transaction)
                .await?;

        let mut records = Vec::new();
        let mut rows = sqlx::query_scalar::<_, String>("SELECT record FROM queue_tasks")
            .fetch(&mut *self.transaction);
        while let Some(json) = rows.try_next().await? {
            let record: Record = serde_json::from_str(&json)?;
            records.push(record.without_oversized_gres());
        }

        Ok(Stored {
            records,
            last_number: last_id.try_into().unwrap_or(u32::MAX),
            witnesses: serde_json::from_str(&witnesses)?,
        })
    }

    /// Returns false, and changes nothing, unless the queue is still at this version.
    pub async fn advance_queue(
        &mut self,
        version: i64,
        last_number: u32,
        witnesses: &Witnesses,
    ) -> Result<bool> {
        let done = sqlx::query("UPDATE queue_head SET version = $1 + 1, last_id = $2, witnesses = $3 WHERE version = $1")
            .bind(version)
            .bind(i64::from(last_number))
            .bind(serde_json::to_string(witnesses)?)
            .execute(&mut *self.transaction)
            .await?;
        Ok(done.rows_affected() == 1)
    }

    pub async fn put_jobs(&mut self, records: &[&Record]) -> Result<()> {
        for chunk in records.chunks(ROWS_PER_STATEMENT) {
            let mut statement = sqlx::query(AssertSqlSafe(format!(
                "INSERT INTO queue_tasks (number, task, record) VALUES {} \
                 ON CONFLICT (number, task) DO UPDATE SET record = excluded.record",
                placeholders(chunk.len(), 3)
            )));

            for record in chunk {
                let (number, task) = key(record.id());
                let json = serde_json::to_string(record)?;
                statement = statement.bind(number).bind(task).bind(json);
            }
            statement.execute(&mut *self.transaction).await?;
        }
        Ok(())
    }

    pub async fn remove_job(&mut self, id: JobId) -> Result<()> {
        let (number, task) = key(id);
        let statement =
            format!("DELETE FROM queue_tasks WHERE number = {number} AND task = {task}");
        self.defer(statement).await
    }

    pub async fn put_payload(&mut self, number: u32, payload: &Payload) -> Result<()> {
        sqlx::query("INSERT INTO queue_payloads (id, payload) VALUES ($1, $2)")
            .bind(i64::from(number))
            .bind(serde_json::to_string(payload)?)
            .execute(&mut *self.transaction)
            .await?;
        Ok(())
    }

    pub async fn remove_payload(&mut self, number: u32) -> Result<()> {
        let statement = format!("DELETE FROM queue_payloads WHERE id = {number}");
        self.defer(statement).await
    }
}
