use std::io;

use wikigate_core::{hostlist::TooManyRuns, inventory::UnreadableBatch};

/// SQLite's primary result codes for a read-only file, a failed write and a full disk.
const SQLITE_CANNOT_WRITE: [u32; 3] = [8, 10, 13];
/// PostgreSQL's codes for a full disk, a failed write and a read-only server.
const POSTGRES_CANNOT_WRITE: [&str; 3] = ["53100", "58030", "25006"];
const POSTGRES_LOCK_TIMEOUT: &str = "55P03";

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the database failed: {}", message(.0))]
    Sql(sqlx::Error),
    #[error("the database did not answer in time")]
    Timeout,
    #[error("{0}; that was during the commit, so the change may have taken effect")]
    CommitUnconfirmed(Box<Error>),
    #[error("the database is busy with other work, such as a restore; nothing was changed")]
    Busy,
    #[error("the request ended before its write was committed; nothing was changed")]
    Abandoned,
    #[error("a newer release of wikigate has upgraded the database: run that one")]
    NewerRelease,
    #[error("the database holds a record that cannot be read: {0}")]
    Record(#[from] serde_json::Error),
    #[error("the database holds nodes that cannot be read: {0}")]
    Nodes(#[from] UnreadableBatch),
    #[error("the database holds an agent that cannot be read")]
    UnreadableAgent,
    #[error(transparent)]
    ScatteredSearch(#[from] TooManyRuns),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match &error {
            sqlx::Error::Io(cause) if cause.kind() == io::ErrorKind::TimedOut => Self::Timeout,
            sqlx::Error::PoolTimedOut => Self::Busy,
            _ if code(&error).as_deref() == Some(POSTGRES_LOCK_TIMEOUT) => Self::Busy,
            _ => Self::Sql(error),
        }
    }
}

/// Whether the database answers, but cannot store anything.
pub(super) fn is_storage_failure(error: &sqlx::Error, is_postgres: bool) -> bool {
    let Some(code) = code(error) else {
        return false;
    };
    if is_postgres {
        return POSTGRES_CANNOT_WRITE.contains(&code.as_str());
    }

    // The low byte of SQLite's extended result code is the primary one.
    code.parse::<u32>()
        .is_ok_and(|code| SQLITE_CANNOT_WRITE.contains(&(code & 0xff)))
}

/// The database's own words, without the driver's framing.
pub(super) fn message(error: &sqlx::Error) -> String {
    match error.as_database_error() {
        Some(error) => error.message().to_owned(),
        None => error.to_string(),
    }
}

fn code(error: &sqlx::Error) -> Option<String> {
    Some(error.as_database_error()?.code()?.into_owned())
}
