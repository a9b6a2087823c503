//! The records of jobs: one row for each attempt that has ended.

mod filter;
mod row;

use std::{collections::BTreeMap, ops::ControlFlow, slice, sync::LazyLock};

use sqlx::{AssertSqlSafe, Row, query::Query};
use wikigate_core::{
    job::{EndedAttempt, JobId},
    time::UnixSeconds,
};

pub use self::filter::AttemptFilter;
use self::row::COLUMNS;
use super::{
    Result, Store, Writing,
    queue::key,
    rows::{ROWS_PER_STATEMENT, placeholders},
    table::Table,
};

pub(super) const TABLE: Table = Table::merged("job_attempts", COLUMNS);

/// How many rows one write removes. Other writers get their turns in between.
const FORGOTTEN_AT_ONCE: i64 = 1000;
const SCANNED_AT_ONCE: usize = 2500;
/// The most attempts of one job that are read.
const MAX_ATTEMPTS: i64 = 1000;

/// What follows the values of an insert.
static ON_CONFLICT: LazyLock<String> = LazyLock::new(|| {
    let names: Vec<_> = COLUMNS.split(',').map(str::trim).collect();
    let update = |name: &&str| match *name {
        // A gateway that sees Slurm's job again after a restart has not seen its suspensions.
        "suspended_seconds" => {
            format!("{name} = COALESCE(NULLIF(excluded.{name}, 0), job_attempts.{name})")
        }
        _ => format!("{name} = excluded.{name}"),
    };
    let updates: Vec<_> = names.iter().map(update).collect();

    format!(
        "ON CONFLICT (number, task, attempt, submitted_at) DO UPDATE SET {}",
        updates.join(", ")
    )
});

impl Writing {
    /// Replaces any earlier record of the same attempt.
    pub async fn record_attempt(&mut self, attempt: &EndedAttempt) -> Result<()> {
        self.record_attempts(slice::from_ref(attempt)).await
    }

    pub async fn record_attempts(&mut self, attempts: &[EndedAttempt]) -> Result<()> {
        // PostgreSQL lets one statement write a row only once.
        let key = |it: &EndedAttempt| (it.job.id, it.job.restarts, it.job.submitted_at);
        let latest: BTreeMap<_, _> = attempts.iter().map(|it| (key(it), it)).collect();

        for chunk in Vec::from_iter(latest.into_values()).chunks(ROWS_PER_STATEMENT) {
            let values = placeholders(chunk.len(), COLUMNS.split(',').count());
            let text = format!(
                "INSERT INTO job_attempts ({COLUMNS}) VALUES {values} {}",
                *ON_CONFLICT
            );

            let empty = sqlx::query(AssertSqlSafe(text));
            let statement = chunk.iter().copied().try_fold(empty, row::bind)?;
            statement.execute(&mut *self.transaction).await?;
        }
        Ok(())
    }
}

impl Store {
    /// The attempts of every job that has had this id, with the latest first.
    pub async fn attempts_of(&self, id: JobId) -> Result<Vec<EndedAttempt>> {
        let (number, task) = key(id);
        let statement = format!(
            "SELECT {COLUMNS} FROM job_attempts WHERE number = $1 AND task = $2 \
             ORDER BY submitted_at DESC, attempt DESC LIMIT $3"
        );
        let query = sqlx::query(AssertSqlSafe(statement))
            .bind(number)
            .bind(task);
        let rows = query.bind(MAX_ATTEMPTS).fetch_all(&self.pool).await?;
        rows.iter().map(row::decode).collect()
    }

    /// Shows `visit` the attempts that pass the filter, with the latest end first.
    pub async fn scan_attempts(
        &self,
        filter: &AttemptFilter,
        mut visit: impl FnMut(EndedAttempt) -> ControlFlow<()>,
    ) -> Result<()> {
        const ORDER: [&str; 5] = ["ended_at", "number", "task", "attempt", "submitted_at"];

        // PostgreSQL sends all the rows of a statement, even to a reader that has had enough.
        let (condition, texts) = filter.condition(ORDER.len() + 2);
        let statement = format!(
            "SELECT {COLUMNS} FROM job_attempts \
             WHERE ended_at BETWEEN $6 AND $1 AND ({}) < ($1, $2, $3, $4, $5){condition} \
             ORDER BY {} DESC LIMIT {SCANNED_AT_ONCE}",
            ORDER.join(", "),
            ORDER.join(" DESC, "),
        );
        let since = filter.since.map_or(i64::MIN, |since| since.0);

        let mut position = [i64::MAX; ORDER.len()];
        loop {
            let query = sqlx::query(AssertSqlSafe(statement.as_str()));
            let query = position.into_iter().fold(query, Query::bind).bind(since);
            let query = texts.iter().cloned().fold(query, Query::bind);
            let rows = query.fetch_all(&self.pool).await?;

            for row in &rows {
                if visit(row::decode(row)?).is_break() {
                    return Ok(());
                }
            }

            let Some(last) = rows.get(SCANNED_AT_ONCE - 1) else {
                return Ok(());
            };
            for (value, column) in position.iter_mut().zip(ORDER) {
                *value = last.try_get(column)?;
            }
        }
    }

    /// Removes the attempts that ended before `cutoff`.
    pub async fn forget_attempts(&self, cutoff: UnixSeconds) -> Result<()> {
        loop {
            let mut writing = self.write().await?;
            let deleted = sqlx::query(
                "DELETE FROM job_attempts WHERE ended_at IN \
                 (SELECT ended_at FROM job_attempts WHERE ended_at < $1 ORDER BY ended_at LIMIT $2)",
            )
            .bind(cutoff.0)
            .bind(FORGOTTEN_AT_ONCE)
            .execute(&mut *writing.transaction)
            .await?;

            if deleted.rows_affected() == 0 {
                return Ok(());
            }
            writing.commit().await?;
        }
    }
}
