//! The trusted time, the test for room on the disk, and SQLite's log.

use sqlx::Row;
use wikigate_core::time::UnixSeconds;

use super::{Dialect, Result, Store};

/// A disk that takes less than this still counts as full.
const BALLAST_BYTES: usize = 1 << 20;

impl Store {
    /// Replaces the trusted time with what `advance` makes of it, and returns that. A database that
    /// has none yet starts from its newest entry, or from `now` if that is earlier.
    pub async fn advance_trusted_time(
        &self,
        now: UnixSeconds,
        advance: impl FnOnce(UnixSeconds) -> UnixSeconds,
    ) -> Result<UnixSeconds> {
        let mut writing = self.write().await?;
        let (stored, newest_entry): (i64, i64) = sqlx::query_as(
            "SELECT trusted_time, COALESCE((SELECT at FROM history ORDER BY id DESC LIMIT 1), $1) \
             FROM housekeeping",
        )
        .bind(now.0)
        .fetch_one(&mut *writing.transaction)
        .await?;

        let before = if stored == 0 {
            newest_entry.min(now.0)
        } else {
            stored
        };
        let after = advance(UnixSeconds(before));

        sqlx::query("UPDATE housekeeping SET trusted_time = $1")
            .bind(after.0)
            .execute(&mut *writing.transaction)
            .await?;
        writing.commit().await?;
        Ok(after)
    }

    /// Empties SQLite's write-ahead log, which still holds what has been deleted. Returns false if
    /// a reader or a writer is in the way, since to wait for one would hold up all writes.
    pub async fn empty_log(&self) -> Result<bool> {
        if self.connector.dialect != Dialect::Sqlite {
            return Ok(true);
        }

        let (mut connection, _) = self.connector.connect().await?;
        connection.last_row("PRAGMA busy_timeout = 0").await?;
        let row = connection
            .last_row("PRAGMA wal_checkpoint(TRUNCATE)")
            .await?;
        let busy: i64 = row.ok_or(sqlx::Error::RowNotFound)?.try_get(0)?;

        connection.close().await?;
        Ok(busy == 0)
    }

    /// Why the database cannot be written, from such a failure until `retry_storage` succeeds.
    pub fn storage_failure(&self) -> Option<String> {
        self.connector.storage_failure()
    }

    /// Stores a megabyte and removes it again. If that works, the storage failure is over.
    pub async fn retry_storage(&self) -> Result<()> {
        // PostgreSQL would compress a regular text to nothing.
        let mut noise = vec![0; BALLAST_BYTES / 2];
        blake3::Hasher::new().finalize_xof().fill(&mut noise);

        for ballast in [hex::encode(noise), String::new()] {
            sqlx::query("UPDATE housekeeping SET ballast = $1")
                .bind(ballast)
                .execute(&self.writer)
                .await?;
        }

        self.connector.clear_storage_failure();
        Ok(())
    }
}
