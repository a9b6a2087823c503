//! A backup is JSON lines: a header, the inventory, the rows of the other tables, and a hash of all that.

use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sqlx::{AssertSqlSafe, Row};
use tokio::sync::mpsc;

use super::{Error, Result, Store, Writing, inventory::load};
use wikigate_core::{
    hostlist::Hostlist,
    inventory::{decode_batch, encode_batch},
};

const FORMAT: u32 = 2;
const DELTAS_PER_LINE: usize = 1000;
/// The tables that are copied as they are. Leases belong to running replicas, and are left out.
const TABLES: &[(&str, &str)] = &[
    ("history", "id, at, actor, action, job, entry"),
    ("tokens", "name, hash, role, created_at, created_by"),
    ("starts", "job, start"),
    ("secrets", "name, secret"),
    ("invitations", "hash, nodes, created_at, expires_at"),
    ("agents", "name, identity, node_key, address, enrolled_at"),
];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    WikigateBackup {
        format: u32,
        revision: i64,
    },
    /// One delta, in format 1.
    Nodes(Box<RawValue>),
    Batch(Box<RawValue>),
    Row(String, Vec<Cell>),
    End {
        blake3: String,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Cell {
    Number(i64),
    Text(String),
}

impl Store {
    /// Sends the lines of a backup of one moment. It stops early, without the last line, if nobody listens.
    pub async fn back_up(&self, lines: &mpsc::Sender<Result<String>>) -> Result<()> {
        let mut hasher = blake3::Hasher::new();
        let send = async |line: Line, hasher: &mut blake3::Hasher| {
            let text = serde_json::to_string(&line)?;
            hasher.update(text.as_bytes());
            lines
                .send(Ok(text + "\n"))
                .await
                .map_err(|_| Error::Refused("the backup's reader went away".into()))
        };
        let mut transaction = self.read().await?;
        let stored = load(&mut transaction).await?;
        send(
            Line::WikigateBackup {
                format: FORMAT,
                revision: stored.head.revision,
            },
            &mut hasher,
        )
        .await?;
        let later = stored
            .revisions
            .into_iter()
            .filter(|revision| revision.number > stored.head.checkpoint_revision);
        let deltas: Vec<_> = stored
            .checkpoint
            .into_iter()
            .chain(later.flat_map(|revision| revision.deltas))
            .collect();
        for deltas in deltas.chunks(DELTAS_PER_LINE) {
            send(
                Line::Batch(RawValue::from_string(encode_batch(deltas)?)?),
                &mut hasher,
            )
            .await?;
        }
        for (table, columns) in TABLES {
            let mut rows = sqlx::query(AssertSqlSafe(format!("SELECT {columns} FROM {table}")))
                .fetch(&mut *transaction);
            while let Some(row) = rows.try_next().await? {
                let cell = |at| {
                    row.try_get(at)
                        .map(Cell::Number)
                        .or_else(|_| row.try_get(at).map(Cell::Text))
                };
                let cells = (0..row.len()).map(cell).collect::<Result<_, _>>()?;
                send(Line::Row(table.to_string(), cells), &mut hasher).await?;
            }
        }
        send(
            Line::End {
                blake3: hasher.finalize().to_string(),
            },
            &mut hasher,
        )
        .await
    }
}

fn is_readable(batch: &str) -> bool {
    decode_batch(batch).is_ok_and(|deltas| {
        deltas
            .iter()
            .all(|delta| delta.nodes.parse::<Hostlist>().is_ok())
    })
}

/// A restore in progress. Nothing of it shows until its write is committed.
pub struct Restore {
    writing: Writing,
    hasher: blake3::Hasher,
    lines: i64,
    complete: bool,
}

impl Restore {
    pub async fn begin(mut writing: Writing) -> Result<Self> {
        for table in TABLES
            .iter()
            .map(|(table, _)| *table)
            .chain(["checkpoint", "changes"])
        {
            sqlx::query(AssertSqlSafe(format!("DELETE FROM {table}")))
                .execute(&mut *writing.transaction)
                .await?;
        }
        Ok(Self {
            writing,
            hasher: blake3::Hasher::new(),
            lines: 0,
            complete: false,
        })
    }

    pub async fn line(&mut self, text: &str) -> Result<()> {
        if text.trim().is_empty() {
            return Ok(());
        }
        self.lines += 1;
        let damaged =
            |why: &str| Error::Refused(format!("line {} of the backup {why}", self.lines));
        match serde_json::from_str(text) {
            Ok(Line::WikigateBackup {
                format: 1..=FORMAT,
                revision: revision @ 0..0x1_0000_0000_0000,
            }) if self.lines == 1 => {
                // The gap in the revisions makes every replica load afresh, and outdates every ETag and event id.
                let jump = sqlx::query("UPDATE head SET revision = $1, checkpoint_revision = $1");
                jump.bind(self.writing.head.revision.max(revision) + 1)
                    .execute(&mut *self.writing.transaction)
                    .await?;
            }
            Ok(Line::WikigateBackup { .. }) if self.lines == 1 => {
                return Err(damaged("is from a newer release of wikigate"));
            }
            _ if self.lines == 1 => {
                return Err(Error::Refused("this is not a wikigate backup".into()));
            }
            Ok(Line::Nodes(delta)) if !self.complete && is_readable(&format!("[{delta}]")) => {
                self.writing
                    .insert_checkpoint(self.lines, format!("[{delta}]"))
                    .await?;
            }
            Ok(Line::Batch(batch)) if !self.complete && is_readable(batch.get()) => {
                self.writing
                    .insert_checkpoint(self.lines, batch.to_string())
                    .await?;
            }
            Ok(Line::Row(table, cells)) if !self.complete => {
                let known = TABLES.iter().find(|(name, columns)| {
                    *name == table && columns.split(',').count() == cells.len()
                });
                let (table, columns) = known
                    .ok_or_else(|| damaged("names a table that this release does not have"))?;
                let places: Vec<_> = (1..=cells.len()).map(|place| format!("${place}")).collect();
                let mut insert = sqlx::query(AssertSqlSafe(format!(
                    "INSERT INTO {table} ({columns}) VALUES ({})",
                    places.join(", ")
                )));
                for cell in cells {
                    insert = match cell {
                        Cell::Number(number) => insert.bind(number),
                        Cell::Text(text) => insert.bind(text),
                    };
                }
                insert.execute(&mut *self.writing.transaction).await?;
            }
            Ok(Line::End { blake3 }) if blake3 == self.hasher.finalize().to_string() => {
                self.complete = true
            }
            Ok(Line::End { .. }) => {
                return Err(damaged(
                    "holds a hash that does not match: the file is damaged",
                ));
            }
            _ => return Err(damaged("is damaged")),
        }
        self.hasher.update(text.as_bytes());
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Writing> {
        if !self.complete {
            return Err(Error::Refused("the backup is cut short".into()));
        }
        let renumber =
            sqlx::query("UPDATE head SET history_id = (SELECT COALESCE(MAX(id), 0) FROM history)");
        renumber.execute(&mut *self.writing.transaction).await?;
        self.writing.change_access().await?;
        Ok(self.writing)
    }
}
