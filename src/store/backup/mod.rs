//! A backup is JSON lines: a header, the inventory, the rows of the other tables, and a hash of
//! all that. It is a store format.

mod queue;
mod restore;
mod revocations;
mod save;

use std::io;

pub use restore::VerifiedBackup;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sqlx::{Row, any::AnyRow};
use tempfile::SpooledTempFile;

use self::queue::QueueHead;
use super::{Error, Store, attempts, history, table::Table};

/// Format 2 has batches of deltas and packed history entries. Format 3 adds the jobs.
const FORMAT: u32 = 3;
const SPOOL_MEMORY_BYTES: usize = 4 << 20;

/// The tables that a backup copies row by row, apart from the history. Tables that describe running
/// programs, such as the leases, are left out, and a restore leaves them alone.
const TABLES: &[Table] = &[
    Table::replaced("tokens", "name, hash, role, created_at, created_by"),
    Table::merged("revoked_tokens", "hash"),
    Table::replaced("starts", "job, start"),
    Table::replaced("secrets", "name, secret"),
    Table::replaced("invitations", "hash, nodes, created_at, expires_at"),
    Table::replaced("agents", "name, identity, node_key, address, enrolled_at"),
    attempts::TABLE,
];

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("this is not a wikigate backup")]
    NotABackup,
    #[error("the backup is from a newer release of wikigate")]
    NewerRelease,
    #[error("line {0} of the backup is damaged")]
    DamagedLine(usize),
    #[error("line {0} of the backup names a table that this release does not have")]
    UnknownTable(usize),
    #[error("the backup ends in a hash that does not match: the file is damaged")]
    WrongHash,
    #[error("the backup is cut short")]
    CutShort,
    #[error("the backup cannot be read: {0}")]
    Upload(io::Error),
    #[error("the database was restored while this backup was being made: make another")]
    Overtaken,
    #[error("the backup cannot be held in the state folder: {0}")]
    Spool(#[from] io::Error),
    #[error(transparent)]
    Database(#[from] Error),
}

impl From<sqlx::Error> for BackupError {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error.into())
    }
}

impl From<serde_json::Error> for BackupError {
    fn from(error: serde_json::Error) -> Self {
        Self::Database(error.into())
    }
}

type Result<T, E = BackupError> = std::result::Result<T, E>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    WikigateBackup {
        format: u32,
        revision: i64,
    },
    /// One delta of the inventory, in format 1.
    Nodes(Box<RawValue>),
    /// A batch of deltas, as the database holds it.
    Batch(Box<RawValue>),
    Row(String, Vec<Cell>),
    /// It comes before any row of jobs or of their records.
    Queue(QueueHead),
    /// The hash of the lines before, without their line ends.
    End {
        blake3: String,
    },
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
enum Cell {
    Number(Option<i64>),
    Text(String),
}

fn cells(row: &AnyRow) -> sqlx::Result<Vec<Cell>> {
    let cell = |column| match row.try_get(column) {
        Ok(text) => Ok(Cell::Text(text)),
        Err(_) => row.try_get(column).map(Cell::Number),
    };
    (0..row.len()).map(cell).collect()
}

impl Store {
    /// A file without a name, which stays in memory while it is small.
    fn spool(&self) -> SpooledTempFile {
        tempfile::spooled_tempfile_in(SPOOL_MEMORY_BYTES, &self.spool_folder)
    }
}
