//! All the SQL. The same statements run on SQLite and on PostgreSQL.

mod agents;
mod backup;
mod history;
mod inventory;
mod leases;
mod open;
mod starts;
mod tokens;

use std::{fs::File, time::Duration};

pub use agents::{Enrolled, Invited};
pub use backup::Restore;
pub use history::HistoryFilter;
pub use inventory::{Revision, Stored};
pub use leases::LeaseRow;
use sqlx::{Any, AnyConnection, AnyPool, postgres::PgListener};
pub use starts::{Stage, Start};
use tokio::sync::Notify;

const CHANNEL: &str = "wikigate";
/// A database that takes longer over a small statement counts as away.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the database failed: {}", .0.as_database_error().map_or(.0.to_string(), |error| error.message().into()))]
    Sql(sqlx::Error),
    #[error("the database did not answer in time")]
    Timeout,
    #[error("the database holds a record that cannot be read: {0}")]
    Record(serde_json::Error),
    #[error("the database holds nodes that cannot be read: {0}")]
    Nodes(#[from] wikigate_core::inventory::UnreadableBatch),
    #[error("{0}")]
    Refused(String),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        if matches!(error, sqlx::Error::PoolTimedOut) {
            Self::Timeout
        } else {
            Self::Sql(error)
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Record(error)
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub struct Store {
    pool: AnyPool,
    /// Set for PostgreSQL, which other replicas may share.
    shared_url: Option<String>,
    /// Held for as long as an SQLite file is open.
    _lock: Option<File>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Head {
    /// Tells this database from any other.
    pub instance: String,
    pub revision: i64,
    pub checkpoint_revision: i64,
    /// Rises when tokens or agents change.
    pub access_revision: i64,
}

/// The one write in progress. Dropping it undoes it.
pub struct Writing {
    transaction: sqlx::Transaction<'static, Any>,
    shared: bool,
    pub head: Head,
}

impl Store {
    pub fn is_shared(&self) -> bool {
        self.shared_url.is_some()
    }

    pub async fn head(&self) -> Result<Head> {
        promptly(async { head(&mut *self.pool.acquire().await?).await }).await
    }

    /// Waits for every other writer, on any replica.
    pub async fn write(&self) -> Result<Writing> {
        let begin = async {
            let mut transaction = self.pool.begin().await?;
            sqlx::query("UPDATE head SET revision = revision")
                .execute(&mut *transaction)
                .await?;
            Ok(Writing {
                head: head(&mut transaction).await?,
                transaction,
                shared: self.is_shared(),
            })
        };
        tokio::time::timeout(3 * PATIENCE, begin)
            .await
            .unwrap_or(Err(Error::Timeout))
    }

    /// A transaction in which every statement sees the same moment.
    async fn read(&self) -> Result<sqlx::Transaction<'static, Any>> {
        let statement = if self.is_shared() {
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        } else {
            "BEGIN"
        };
        Ok(self.pool.begin_with(statement).await?)
    }

    /// Wakes `changed` when another replica writes. Wake-ups can be lost, so only the head tells the truth.
    pub async fn relay_notifications(&self, changed: &Notify) {
        let Some(url) = &self.shared_url else { return };
        loop {
            if let Ok(mut listener) = PgListener::connect(url).await
                && listener.listen(CHANNEL).await.is_ok()
            {
                // Something may have been written just before the listening began.
                changed.notify_one();
                while listener.try_recv().await.is_ok() {
                    changed.notify_one();
                }
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    pub async fn close(&self) {
        let _ = tokio::time::timeout(Duration::from_secs(2), self.pool.close()).await;
    }
}

impl Writing {
    async fn change_access(&mut self) -> Result<()> {
        sqlx::query("UPDATE head SET access_revision = access_revision + 1")
            .execute(&mut *self.transaction)
            .await?;
        Ok(())
    }

    pub async fn commit(mut self) -> Result<()> {
        if self.shared {
            sqlx::raw_sql("NOTIFY wikigate")
                .execute(&mut *self.transaction)
                .await?;
        }
        Ok(self.transaction.commit().await?)
    }
}

async fn head(connection: &mut AnyConnection) -> Result<Head> {
    let query =
        sqlx::query_as("SELECT instance, revision, checkpoint_revision, access_revision FROM head");
    let (instance, revision, checkpoint_revision, access_revision) =
        query.fetch_one(connection).await?;
    Ok(Head {
        instance,
        revision,
        checkpoint_revision,
        access_revision,
    })
}

async fn promptly<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(PATIENCE, work)
        .await
        .unwrap_or(Err(Error::Timeout))
}
