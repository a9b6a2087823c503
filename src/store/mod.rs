//! All the SQL, for SQLite and for PostgreSQL.
//!
//! A statement runs in one of three places, so that readers never take what writers and leases
//! need: in a [`Writing`], on `Store::reserved`, or on `Store::pool`.

mod agents;
mod attempts;
mod backup;
mod commit_gate;
mod connector;
mod error;
mod history;
mod housekeeping;
mod inventory;
mod leases;
mod notifications;
mod open;
mod pool;
mod queue;
mod rows;
mod samples;
mod starts;
mod table;
mod tokens;
mod transaction;

use std::{
    fs::File,
    path::PathBuf,
    sync::{Arc, LazyLock},
    time::Duration,
};

pub use agents::{Enrolled, Invited};
pub use attempts::AttemptFilter;
pub use backup::{BackupError, VerifiedBackup};
pub use commit_gate::CommitGate;
use connector::{Connector, Dialect};
pub use error::{Error, Result};
pub use history::HistoryQuery;
pub use inventory::{Revision, Stored};
pub use leases::LeaseRow;
pub use open::OpenError;
use pool::{Pool, Session};
pub use samples::SampleRing;
use sqlx::AssertSqlSafe;
use tokio::time::timeout;
use transaction::Transaction;

const CLOSE_WITHIN: Duration = Duration::from_secs(2);

pub struct Store {
    connector: Arc<Connector>,
    /// For whatever a client can ask for as often as it likes.
    pool: Pool,
    /// For leases, and for the reads that keep this replica up to date.
    reserved: Pool,
    /// One connection, since there is one write at a time.
    writer: Pool,
    /// Where a large backup waits on its way in or out.
    spool_folder: PathBuf,
    /// Held while a backup has its transaction.
    backups: tokio::sync::Mutex<()>,
    /// Held for as long as an SQLite file is open.
    _lock: Option<File>,
}

/// The one row that says how far the database has come.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Head {
    /// Tells this database from any other.
    pub instance: String,
    pub revision: i64,
    /// Random. It tells the revision from one of the same number that the database has lost.
    pub stamp: i64,
    pub checkpoint_revision: i64,
    /// Rises when tokens or agents change.
    pub access_revision: i64,
    /// The id of the newest entry that the history was given.
    pub history_id: i64,
}

/// The head, and the number of the latest migration.
type HeadRow = (String, i64, i64, i64, i64, i64, i64);

macro_rules! head_columns {
    () => {
        "instance, revision, stamp, checkpointed_revision, access_revision, history_id, \
         (SELECT MAX(version) FROM _sqlx_migrations)"
    };
}

const MAX_DEFERRED_BYTES: usize = 16 << 10;

static LATEST_MIGRATION: LazyLock<Option<i64>> = LazyLock::new(|| {
    sqlx::migrate!()
        .iter()
        .map(|migration| migration.version)
        .max()
});

/// The one write in progress, on any replica. Dropping it undoes it.
pub struct Writing {
    transaction: Transaction,
    dialect: Dialect,
    /// Statements that have not run yet, each with a semicolon.
    deferred: String,
    pub head: Head,
}

impl Store {
    /// Whether other replicas may use the database too.
    pub fn is_shared(&self) -> bool {
        self.connector.dialect == Dialect::Postgres
    }

    pub async fn head(&self) -> Result<Head> {
        head(&mut self.reserved.acquire().await?).await
    }

    /// Waits for every other writer, on any replica.
    pub async fn write(&self) -> Result<Writing> {
        CommitGate::current().require_open()?;

        let dialect = self.connector.dialect;
        let mut transaction = Transaction::begin(&self.writer, dialect, "BEGIN").await?;

        // The update changes nothing, but it takes the lock that orders the writers.
        let row: HeadRow = sqlx::query_as(concat!(
            "UPDATE head SET revision = revision RETURNING ",
            head_columns!()
        ))
        .fetch_one(&mut *transaction)
        .await?;

        Ok(Writing {
            transaction,
            dialect,
            deferred: String::new(),
            head: row.try_into()?,
        })
    }

    /// A transaction in which every statement sees the same moment.
    async fn read(&self) -> Result<Transaction> {
        self.read_on(&self.reserved).await
    }

    async fn read_on(&self, pool: &Pool) -> Result<Transaction> {
        let dialect = self.connector.dialect;
        let statement = match dialect {
            Dialect::Sqlite => "BEGIN",
            Dialect::Postgres => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
        };
        Transaction::begin(pool, dialect, statement).await
    }

    pub async fn close(&self) {
        let pools = [&self.pool, &self.reserved, &self.writer];
        let closing = async {
            for pool in pools {
                pool.close().await;
            }
        };

        let closed = timeout(CLOSE_WITHIN, closing).await;
        if closed.is_err() {
            tracing::warn!("the connections to the database did not close in time");
        }
    }
}

impl Writing {
    /// Has every replica read the tokens and agents again.
    async fn change_access(&mut self) -> Result<()> {
        sqlx::query("UPDATE head SET access_revision = access_revision + 1")
            .execute(&mut *self.transaction)
            .await?;
        self.head.access_revision += 1;
        Ok(())
    }

    /// Runs a statement at the latest with the commit, so that several share one round trip. Its
    /// only values must be numbers, and no later statement may depend on it.
    async fn defer(&mut self, statement: String) -> Result<()> {
        self.deferred.extend([&statement, ";"]);
        if self.deferred.len() > MAX_DEFERRED_BYTES {
            self.run_deferred().await?;
        }
        Ok(())
    }

    async fn run_deferred(&mut self) -> Result<()> {
        if !self.deferred.is_empty() {
            let statements = AssertSqlSafe(std::mem::take(&mut self.deferred));
            sqlx::raw_sql(statements)
                .execute(&mut *self.transaction)
                .await?;
        }
        Ok(())
    }

    /// Fails, and changes nothing, if the request that asked for the write has timed out.
    pub async fn commit(mut self) -> Result<()> {
        if self.dialect == Dialect::Sqlite {
            CommitGate::current().pass()?;
            let statements = AssertSqlSafe(self.deferred + "COMMIT");
            return self.transaction.commit(statements).await;
        }

        self.run_deferred().await?;
        CommitGate::current().pass()?;

        // PostgreSQL may have committed, and only its answer have been lost.
        let committed = self
            .transaction
            .commit(notifications::NOTIFY_AND_COMMIT)
            .await;
        committed.map_err(|cause| Error::CommitUnconfirmed(cause.into()))
    }
}

async fn head(session: &mut Session) -> Result<Head> {
    let row: HeadRow = sqlx::query_as(concat!("SELECT ", head_columns!(), " FROM head"))
        .fetch_one(session)
        .await?;
    row.try_into()
}

impl TryFrom<HeadRow> for Head {
    type Error = Error;

    /// Every write begins by reading the head, so this keeps two releases from writing to one database.
    fn try_from(row: HeadRow) -> Result<Self> {
        let (
            instance,
            revision,
            stamp,
            checkpoint_revision,
            access_revision,
            history_id,
            migration,
        ) = row;
        if Some(migration) > *LATEST_MIGRATION {
            return Err(Error::NewerRelease);
        }

        Ok(Self {
            instance,
            revision,
            stamp,
            checkpoint_revision,
            access_revision,
            history_id,
        })
    }
}
