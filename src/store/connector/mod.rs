//! Opens connections, and tells a slow statement from a link that has gone silent.

mod connection;

use std::{io, sync::Mutex, time::Duration};

pub(super) use connection::{Connection, Options, Step};
use sqlx::Row;
use tokio::{sync::watch, time::timeout};
use tracing::{debug, error, warn};

use super::error::{is_storage_failure, message};
use wikigate_host::lock;

const CONNECT_WITHIN: Duration = Duration::from_secs(5);
/// After this long without an answer, PostgreSQL is asked whether it is working on the statement.
const SILENCE: Duration = Duration::from_secs(3);

const SQLITE_SETUP: &str = "\
    PRAGMA busy_timeout = 15000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; \
    PRAGMA journal_size_limit = 67108864; PRAGMA secure_delete = ON";

/// The first two time-outs free the locks of a replica that is frozen or cut off. The last two
/// settings keep the planner on the indexes, even before it has statistics.
const POSTGRES_SETUP: &str = "\
    SET idle_in_transaction_session_timeout = '8s'; SET tcp_user_timeout = '8s'; \
    SET lock_timeout = '15s'; SET synchronous_commit = on; SET client_min_messages = warning; \
    SET enable_sort = off; SET jit = off";

/// A process id alone could be given to another connection.
const IDENTIFY: &str = "\
    SELECT pid || ' ' || extract(epoch FROM backend_start) FROM pg_stat_activity \
    WHERE pid = pg_backend_pid()";

/// Ends the connection if it has been waiting for its client, and gives no row if it is gone.
const END_IF_WAITING: &str = "\
    SELECT CASE WHEN wait_event_type = 'Client' AND state_change < now() - interval '2 s' \
        THEN pg_terminate_backend(pid) ELSE false END \
    FROM pg_stat_activity WHERE pid || ' ' || extract(epoch FROM backend_start) = $1";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    Sqlite,
    Postgres,
}

pub(super) struct Connector {
    pub dialect: Dialect,
    pub options: Options,
    /// Rises when a connection breaks. Those that were opened before have probably broken too.
    generation: watch::Sender<u64>,
    /// Why the database cannot store anything, if it cannot.
    storage_failure: Mutex<Option<String>>,
}

/// PostgreSQL's process for one connection.
pub(super) struct BackendId(String);

impl Connector {
    pub fn new(options: Options) -> Self {
        let dialect = match options {
            Options::Sqlite(_) => Dialect::Sqlite,
            Options::Postgres(_) => Dialect::Postgres,
        };

        Self {
            dialect,
            options,
            generation: watch::Sender::default(),
            storage_failure: Mutex::default(),
        }
    }

    pub async fn connect(&self) -> sqlx::Result<(Connection, Option<BackendId>)> {
        within(CONNECT_WITHIN, async {
            let mut connection = self.options.connect().await?;
            if self.dialect == Dialect::Sqlite {
                connection.last_row(SQLITE_SETUP).await?;
                return Ok((connection, None));
            }

            connection.last_row(POSTGRES_SETUP).await?;
            let row = connection.last_row(IDENTIFY).await?;
            let backend = row.ok_or(sqlx::Error::RowNotFound)?.try_get(0)?;
            Ok((connection, Some(BackendId(backend))))
        })
        .await
    }

    /// Waits for `answer` for as long as the database is working on it.
    pub async fn await_answer<T>(
        &self,
        backend: Option<&BackendId>,
        answer: impl Future<Output = sqlx::Result<T>>,
    ) -> sqlx::Result<T> {
        let outcome = match backend {
            None => answer.await,
            Some(backend) => tokio::select! {
                biased;
                outcome = answer => outcome,
                () = self.silence(backend) => Err(timed_out()),
            },
        };

        outcome.inspect_err(|error| self.note_failure(error))
    }

    /// Returns once the link is found to be silent. If the server can be reached, the connection
    /// has been ended by then: its locks are free, and no commit of it can arrive later.
    async fn silence(&self, backend: &BackendId) {
        loop {
            tokio::time::sleep(SILENCE).await;

            // The box keeps this rare work out of every statement's future.
            let inquiry = Box::pin(within(CONNECT_WITHIN, self.end_if_waiting(backend)));
            match inquiry.await {
                Ok(Some(false)) => {}
                Ok(_) => return warn!("a connection to the database went silent, and is given up"),
                Err(error) => return debug!(%error, "the database cannot be reached"),
            }
        }
    }

    async fn end_if_waiting(&self, backend: &BackendId) -> sqlx::Result<Option<bool>> {
        let mut connection = self.options.connect().await?;
        let query = sqlx::query(END_IF_WAITING).bind(&backend.0);
        let row = connection.last_row(query).await?;
        row.map(|row| row.try_get(0)).transpose()
    }

    fn note_failure(&self, error: &sqlx::Error) {
        if matches!(error, sqlx::Error::Io(_)) {
            self.generation.send_modify(|generation| *generation += 1);
        }

        if is_storage_failure(error, self.dialect == Dialect::Postgres) {
            let failure = format!("the database cannot be written: {}", message(error));
            let earlier = lock(&self.storage_failure).replace(failure.clone());
            if earlier.is_none() {
                error!("{failure}");
            }
        }
    }

    pub fn storage_failure(&self) -> Option<String> {
        lock(&self.storage_failure).clone()
    }

    pub fn clear_storage_failure(&self) {
        *lock(&self.storage_failure) = None;
    }

    pub fn generation(&self) -> u64 {
        *self.generation.borrow()
    }

    pub fn generations(&self) -> watch::Receiver<u64> {
        self.generation.subscribe()
    }
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = sqlx::Result<T>>,
) -> sqlx::Result<T> {
    timeout(limit, work).await.map_err(|_| timed_out())?
}

fn timed_out() -> sqlx::Error {
    sqlx::Error::Io(io::ErrorKind::TimedOut.into())
}
