//! Makes a backup. However slowly it is read, it holds no transaction and no connection meanwhile.

use std::{
    io::{BufWriter, Read, Seek, Write},
    sync::Arc,
};

use async_fn_stream::try_fn_stream;
use futures_util::{Stream, TryStreamExt};
use serde_json::value::RawValue;
use sqlx::{AssertSqlSafe, Row};
use tempfile::SpooledTempFile;

use super::{BackupError, FORMAT, Line, QueueHead, Result, TABLES, Table, cells, history, queue};
use crate::store::{Session, Store, head};

const PIECE_BYTES: usize = 64 << 10;
const ENTRIES_PER_READ: i64 = 200;

/// The checkpoint, and then the changes since.
const INVENTORY: [&str; 2] = [
    "SELECT deltas FROM checkpoint ORDER BY part",
    "SELECT deltas FROM changes WHERE revision > (SELECT checkpointed_revision FROM head) \
     ORDER BY revision, part",
];

/// One moment of the database, apart from its history.
struct Moment {
    lines: SpooledTempFile,
    /// Entries never change, so this id fixes the history of that moment.
    history_id: i64,
    restores: i64,
}

#[derive(Default)]
struct LineWriter {
    hasher: blake3::Hasher,
}

impl Store {
    /// The bytes of a backup of the present moment.
    pub async fn back_up(self: Arc<Self>) -> Result<impl Stream<Item = Result<Vec<u8>>>> {
        let mut writer = LineWriter::default();
        let mut moment = self.spool_moment(&mut writer).await?;

        Ok(try_fn_stream(|emitter| async move {
            while let Some(piece) = next_piece(&mut moment.lines)? {
                emitter.emit(piece).await;
            }
            drop(moment.lines);

            let mut last_id = 0;
            while last_id < moment.history_id {
                let mut piece = Vec::new();
                last_id = self
                    .copy_history(last_id, moment.history_id, &mut writer, &mut piece)
                    .await?;
                emitter.emit(piece).await;
            }

            let last_line = self.last_line(writer, moment.restores).await?;
            emitter.emit(last_line).await;
            Ok(())
        }))
    }

    async fn spool_moment(&self, writer: &mut LineWriter) -> Result<Moment> {
        // Backups take turns, so that they leave connections for the other readers.
        let _turn = self.backups.lock().await;
        let mut transaction = self.read_on(&self.pool).await?;
        let mut out = BufWriter::new(self.spool());

        let head = head(&mut transaction).await?;
        let header = Line::WikigateBackup {
            format: FORMAT,
            revision: head.revision,
        };
        writer.line(&header, &mut out)?;

        for statement in INVENTORY {
            let mut batches = sqlx::query_scalar(statement).fetch(&mut *transaction);
            while let Some(batch) = batches.try_next().await? {
                writer.line(&Line::Batch(RawValue::from_string(batch)?), &mut out)?;
            }
        }

        let queue_head = QueueHead::read(&mut transaction).await?;
        writer.line(&Line::Queue(queue_head), &mut out)?;

        for table in TABLES.iter().chain(queue::TABLES) {
            let statement = format!("SELECT {} FROM {}", table.columns, table.name);
            let mut rows = sqlx::query(AssertSqlSafe(statement)).fetch(&mut *transaction);
            while let Some(row) = rows.try_next().await? {
                writer.row(table, &row, &mut out)?;
            }
        }

        let mut lines = out.into_inner().map_err(|error| error.into_error())?;
        lines.rewind()?;
        Ok(Moment {
            lines,
            history_id: head.history_id,
            restores: restores(&mut transaction).await?,
        })
    }

    /// Writes some of the entries above the id `after`, and returns the id to go on from.
    async fn copy_history(
        &self,
        after: i64,
        up_to: i64,
        writer: &mut LineWriter,
        out: &mut Vec<u8>,
    ) -> Result<i64> {
        let columns = history::TABLE.columns;
        let statement = format!(
            "SELECT {columns} FROM history WHERE id > $1 AND id <= $2 ORDER BY id LIMIT $3"
        );
        let rows = sqlx::query(AssertSqlSafe(statement))
            .bind(after)
            .bind(up_to)
            .bind(ENTRIES_PER_READ)
            .fetch_all(&self.pool)
            .await?;

        for row in &rows {
            writer.row(&history::TABLE, row, out)?;
        }
        match rows.last() {
            Some(last) => Ok(last.try_get("id")?),
            None => Ok(up_to),
        }
    }

    /// A restore replaces the history, so a backup that has read across one must not look whole.
    async fn last_line(&self, mut writer: LineWriter, restores_before: i64) -> Result<Vec<u8>> {
        let restores_now = restores(&mut self.pool.acquire().await?).await?;
        if restores_now != restores_before {
            return Err(BackupError::Overtaken);
        }

        let blake3 = writer.hasher.finalize().to_string();
        let mut piece = Vec::new();
        writer.line(&Line::End { blake3 }, &mut piece)?;
        Ok(piece)
    }
}

async fn restores(session: &mut Session) -> Result<i64> {
    let query = sqlx::query_scalar("SELECT restores FROM housekeeping");
    Ok(query.fetch_one(session).await?)
}

fn next_piece(file: &mut SpooledTempFile) -> Result<Option<Vec<u8>>> {
    let mut piece = Vec::with_capacity(PIECE_BYTES);
    file.take(PIECE_BYTES as u64).read_to_end(&mut piece)?;
    Ok((!piece.is_empty()).then_some(piece))
}

impl LineWriter {
    fn row(&mut self, table: &Table, row: &sqlx::any::AnyRow, out: &mut impl Write) -> Result<()> {
        self.line(&Line::Row(table.name.to_owned(), cells(row)?), out)
    }

    fn line(&mut self, line: &Line, out: &mut impl Write) -> Result<()> {
        let text = serde_json::to_string(line)?;
        self.hasher.update(text.as_bytes());
        Ok(writeln!(out, "{text}")?)
    }
}
