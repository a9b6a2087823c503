//! Restores a backup. It is received and checked in full before any writer has to wait for it.

use std::{
    io::{self, BufRead, BufReader, BufWriter, Seek, Write},
    mem,
};

use futures_util::{Stream, TryStreamExt};
use sqlx::AssertSqlSafe;
use tempfile::SpooledTempFile;
use wikigate_core::{hostlist::Hostlist, inventory::decode_batch};

use super::{
    BackupError, Cell, FORMAT, Line, Result, TABLES, Table, history, queue,
    revocations::Revocations,
};
use crate::store::inventory::new_stamp;
use crate::store::{Store, Writing};

/// Leaves room to count revisions for ever, also in a client that has only floating point.
const MAX_REVISION: i64 = 1 << 48;
/// SQLite's time to prepare a statement grows with the square of its parameters.
const CELLS_PER_INSERT: usize = 300;
const BYTES_PER_INSERT: usize = 1 << 20;

/// A backup that is whole, and whose hash is right.
pub struct VerifiedBackup {
    revision: i64,
    /// The lines between the header and the hash.
    lines: SpooledTempFile,
}

/// Rows that one statement will insert.
struct PendingRows {
    table: &'static Table,
    /// One row after another.
    cells: Vec<Cell>,
    bytes: usize,
}

impl Store {
    pub async fn receive_backup(
        &self,
        lines: impl Stream<Item = io::Result<String>> + Unpin,
    ) -> Result<VerifiedBackup> {
        let mut lines = lines
            .map_err(BackupError::Upload)
            .try_filter(|line| std::future::ready(!line.trim().is_empty()));

        let header = lines.try_next().await?.ok_or(BackupError::NotABackup)?;
        let header = header.trim_start_matches('\u{feff}');
        let revision = read_header(header)?;

        let mut hasher = blake3::Hasher::new();
        hasher.update(header.as_bytes());

        // Each line is held back until the next one shows that it is not the last.
        let mut spool = BufWriter::new(self.spool());
        let mut latest = lines.try_next().await?.ok_or(BackupError::CutShort)?;
        while let Some(next) = lines.try_next().await? {
            hasher.update(latest.as_bytes());
            writeln!(spool, "{latest}")?;
            latest = next;
        }

        let Ok(Line::End { blake3 }) = serde_json::from_str(&latest) else {
            return Err(BackupError::CutShort);
        };
        if blake3 != hasher.finalize().to_string() {
            return Err(BackupError::WrongHash);
        }

        let mut lines = spool.into_inner().map_err(|error| error.into_error())?;
        lines.rewind()?;
        Ok(VerifiedBackup { revision, lines })
    }
}

fn read_header(text: &str) -> Result<i64> {
    match serde_json::from_str(text) {
        Ok(Line::WikigateBackup { format, .. }) if format > FORMAT => {
            Err(BackupError::NewerRelease)
        }
        Ok(Line::WikigateBackup {
            revision: revision @ 0..MAX_REVISION,
            ..
        }) => Ok(revision),
        _ => Err(BackupError::NotABackup),
    }
}

impl Writing {
    /// Replaces all that the database holds, except that what was revoked stays revoked, and that
    /// the queue never goes back to an earlier state of itself.
    pub async fn restore(&mut self, backup: VerifiedBackup) -> Result<()> {
        let revocations = Revocations::read(self).await?;
        self.empty_tables().await?;
        self.store_lines(backup.lines).await?;
        revocations.apply(self).await?;

        let mut has_more = true;
        while has_more {
            has_more = self.index_next_entries().await?;
        }

        // The gap in the revisions makes every replica load afresh, and outdates every ETag and
        // event id.
        self.head.revision = self.head.revision.max(backup.revision) + 1;
        self.head.checkpoint_revision = self.head.revision;
        self.head.stamp = new_stamp()?;
        self.head.history_id = sqlx::query_scalar(
            "UPDATE head SET revision = $1, checkpointed_revision = $1, stamp = $2, \
             history_id = (SELECT COALESCE(MAX(id), 0) FROM history) RETURNING history_id",
        )
        .bind(self.head.revision)
        .bind(self.head.stamp)
        .fetch_one(&mut *self.transaction)
        .await?;

        sqlx::query("UPDATE housekeeping SET restores = restores + 1")
            .execute(&mut *self.transaction)
            .await?;

        // The restore may have dropped agents that the others still accept.
        Ok(self.advance_generation().await?)
    }

    async fn empty_tables(&mut self) -> Result<()> {
        let mut names = vec!["checkpoint", "changes", history::TABLE.name];
        names.extend(history::DERIVED_TABLES);
        names.extend(
            TABLES
                .iter()
                .filter(|table| !table.is_merged)
                .map(|table| table.name),
        );

        for name in names {
            sqlx::raw_sql(AssertSqlSafe(format!("DELETE FROM {name}")))
                .execute(&mut *self.transaction)
                .await?;
        }
        Ok(())
    }

    async fn store_lines(&mut self, lines: SpooledTempFile) -> Result<()> {
        let mut rows = PendingRows::new(&history::TABLE);

        let mut takes_jobs = false;

        // The header was line 1.
        for (number, text) in (2..).zip(BufReader::new(lines).lines()) {
            let text = text?;
            match serde_json::from_str(&text) {
                Ok(Line::Nodes(delta)) => self.store_batch(number, format!("[{delta}]")).await?,
                Ok(Line::Batch(batch)) => self.store_batch(number, batch.to_string()).await?,
                Ok(Line::Queue(head)) => takes_jobs = head.restore(self).await?,
                Ok(Line::Row(name, cells)) => {
                    let table =
                        find_table(&name, &cells).ok_or(BackupError::UnknownTable(number))?;
                    if queue::TABLES.contains(table) && !takes_jobs {
                        continue;
                    }
                    if !rows.has_room_for(table) {
                        self.insert_rows(mem::replace(&mut rows, PendingRows::new(table)))
                            .await?;
                    }
                    rows.cells.extend(cells);
                    rows.bytes += text.len();
                }
                _ => return Err(BackupError::DamagedLine(number)),
            }
        }

        self.insert_rows(rows).await
    }

    /// A batch that cannot be read would keep every replica from starting.
    async fn store_batch(&mut self, line: usize, batch: String) -> Result<()> {
        let is_readable = decode_batch(&batch).is_ok_and(|deltas| {
            deltas
                .iter()
                .all(|delta| delta.nodes.parse::<Hostlist>().is_ok())
        });
        if !is_readable {
            return Err(BackupError::DamagedLine(line));
        }
        Ok(self.insert_checkpoint(line as i64, batch).await?)
    }

    async fn insert_rows(&mut self, rows: PendingRows) -> Result<()> {
        let PendingRows { table, cells, .. } = rows;
        if cells.is_empty() {
            return Ok(());
        }

        let parameters: Vec<_> = (1..=cells.len())
            .map(|number| format!("${number}"))
            .collect();
        let rows: Vec<_> = parameters
            .chunks(table.width())
            .map(|row| row.join(","))
            .collect();
        let statement = format!(
            "INSERT INTO {} ({}) VALUES ({}) {}",
            table.name,
            table.columns,
            rows.join("),("),
            if table.is_merged {
                "ON CONFLICT DO NOTHING"
            } else {
                ""
            },
        );

        let mut insert = sqlx::query(AssertSqlSafe(statement));
        for cell in cells {
            insert = match cell {
                Cell::Number(number) => insert.bind(number),
                Cell::Text(text) => insert.bind(text),
            };
        }
        insert.execute(&mut *self.transaction).await?;
        Ok(())
    }
}

fn find_table(name: &str, row: &[Cell]) -> Option<&'static Table> {
    let mut tables = TABLES.iter().chain(queue::TABLES).chain([&history::TABLE]);
    tables.find(|table| table.name == name && table.width() == row.len())
}

impl PendingRows {
    fn new(table: &'static Table) -> Self {
        Self {
            table,
            cells: Vec::new(),
            bytes: 0,
        }
    }

    fn has_room_for(&self, table: &Table) -> bool {
        self.table == table && self.cells.len() < CELLS_PER_INSERT && self.bytes < BYTES_PER_INSERT
    }
}
