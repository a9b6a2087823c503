use serde::{Deserialize, Serialize};

use super::{Error, Result, Store, Writing, promptly};
use wikigate_core::job::{JobId, Shape};

/// What is needed to finish or undo a start. It is kept for as long as Slurm knows the job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub stage: Stage,
    /// The user's own fields.
    pub shape: Shape,
    /// These tell the job from a later one that is given its id.
    pub submitted_at: i64,
    pub restarts: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// The job may be altered, released or running.
    Starting,
    Started,
    /// It is pending again, with the user's fields.
    Restored,
}

impl Store {
    pub async fn starts(&self) -> Result<Vec<(JobId, Start)>> {
        let start = |(job, text): (String, String)| {
            Ok((
                job.parse()
                    .map_err(|error| Error::Refused(format!("{error}")))?,
                serde_json::from_str(&text)?,
            ))
        };
        let query = sqlx::query_as("SELECT job, start FROM starts");
        promptly(async {
            query
                .fetch_all(&self.pool)
                .await?
                .into_iter()
                .map(start)
                .collect()
        })
        .await
    }
}

impl Writing {
    pub async fn put_start(&mut self, job: JobId, start: &Start) -> Result<()> {
        let write = sqlx::query(
            "INSERT INTO starts (job, start) VALUES ($1, $2) ON CONFLICT (job) DO UPDATE SET start = $2",
        );
        write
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
}
