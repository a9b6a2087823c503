use std::{
    fs::{File, TryLockError},
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use reqwest::Url;
use sqlx::{migrate::MigrateError, sqlite::SqliteConnectOptions};

use super::{Connector, Dialect, Error, Pool, Store, connector::Options};

const READER_CONNECTIONS: usize = 4;
const RESERVED_CONNECTIONS: usize = 4;

/// The parameters of a PostgreSQL URL that the driver reads. It would log any other with its value.
const URL_PARAMETERS: [&str; 19] = [
    "application_name",
    "dbname",
    "host",
    "hostaddr",
    "options",
    "password",
    "port",
    "ssl-ca",
    "ssl-cert",
    "ssl-key",
    "ssl-mode",
    "ssl-root-cert",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "statement-cache-capacity",
    "user",
    "options[NAME]",
];

/// No message quotes the URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("the database must be postgres://... or sqlite:FILE")]
    UnknownKind,
    #[error("the database setting is not a URL; write special characters in a password as %XX")]
    MalformedUrl,
    #[error(
        "parameter {position} of the database URL is unknown; the known ones are {}",
        URL_PARAMETERS.join(", ")
    )]
    UnknownParameter { position: usize },
    #[error("cannot open {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("another wikigate is serving from {}", .0.display())]
    InUse(PathBuf),
    #[error("the database was written by a newer release of wikigate: run that one")]
    NewerRelease,
    #[error("the database cannot be brought up to date: {0}")]
    Migration(MigrateError),
    #[error(transparent)]
    Database(#[from] Error),
}

/// Where a database is.
struct Location {
    options: Options,
    lock: Option<File>,
}

impl Store {
    /// Opens `url`, or else the SQLite file in the state folder, and brings its tables up to date.
    /// A new database is given `new_instance` as its name.
    pub async fn open(
        url: Option<&str>,
        state_dir: &Path,
        new_instance: &str,
    ) -> Result<Self, OpenError> {
        let Location { options, lock } = locate(url, state_dir)?;
        let connector = Arc::new(Connector::new(options));
        migrate(&connector).await?;

        let store = Self {
            pool: Pool::new(connector.clone(), READER_CONNECTIONS),
            reserved: Pool::new(connector.clone(), RESERVED_CONNECTIONS),
            writer: Pool::new(connector.clone(), 1),
            connector,
            spool_folder: state_dir.to_owned(),
            backups: tokio::sync::Mutex::default(),
            _lock: lock,
        };

        sqlx::query("UPDATE head SET instance = $1 WHERE instance = ''")
            .bind(new_instance)
            .execute(&store.writer)
            .await
            .map_err(Error::from)?;
        store.index_old_history().await?;
        Ok(store)
    }
}

fn locate(url: Option<&str>, state_dir: &Path) -> Result<Location, OpenError> {
    let Some(url) = url else {
        return lock_sqlite(&state_dir.join("wikigate.db"));
    };

    match url.split_once(':') {
        Some(("postgres" | "postgresql", _)) => {
            check_postgres_url(url)?;
            Ok(Location {
                options: Options::postgres(url).map_err(Error::from)?,
                lock: None,
            })
        }
        Some(("sqlite", rest)) if !rest.contains(":memory:") => {
            let rest = rest.strip_prefix("//").unwrap_or(rest);
            let path = rest.split_once('?').map_or(rest, |(path, _)| path);
            lock_sqlite(Path::new(path))
        }
        _ => Err(OpenError::UnknownKind),
    }
}

fn check_postgres_url(url: &str) -> Result<(), OpenError> {
    let url = Url::parse(url).map_err(|_| OpenError::MalformedUrl)?;

    // A password with a bare '/' or '#' spills out of its place, and the server would quote it.
    if url.path().contains('@') || url.fragment().is_some() {
        return Err(OpenError::MalformedUrl);
    }

    // Not even the name is quoted: it may be the end of a password that has a bare '&'.
    let is_known = |name: &str| {
        URL_PARAMETERS.contains(&name) || (name.starts_with("options[") && name.ends_with(']'))
    };
    match url.query_pairs().position(|(name, _)| !is_known(&name)) {
        Some(index) => Err(OpenError::UnknownParameter {
            position: index + 1,
        }),
        None => Ok(()),
    }
}

/// Creates the file for its owner alone, and locks other servers out.
fn lock_sqlite(path: &Path) -> Result<Location, OpenError> {
    let cannot_open = |cause| OpenError::File {
        path: path.to_owned(),
        cause,
    };

    create_private(path).map_err(cannot_open)?;
    let path = path.canonicalize().map_err(cannot_open)?;

    let lock = create_private(&path.with_added_extension("lock")).map_err(cannot_open)?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => OpenError::InUse(path.clone()),
        TryLockError::Error(cause) => cannot_open(cause),
    })?;

    Ok(Location {
        options: Options::sqlite(SqliteConnectOptions::new().filename(path)),
        lock: Some(lock),
    })
}

fn create_private(path: &Path) -> io::Result<File> {
    File::options()
        .create(true)
        .append(true)
        .mode(0o600)
        .open(path)
}

async fn migrate(connector: &Connector) -> Result<(), OpenError> {
    let (mut connection, _) = connector.connect().await.map_err(Error::from)?;

    // Another replica may be migrating, and indexing a long history takes minutes.
    if connector.dialect == Dialect::Postgres {
        let set = connection.last_row("SET lock_timeout = 0").await;
        set.map_err(Error::from)?;
    }

    let migrated = connection.migrate(&sqlx::migrate!()).await;
    migrated.map_err(|error| match error {
        MigrateError::VersionMissing(_) => OpenError::NewerRelease,
        other => OpenError::Migration(other),
    })?;

    Ok(connection.close().await.map_err(Error::from)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misplaced_password_is_refused_and_not_quoted() {
        for url in [
            "postgres://gate@db/wikigate?pasword=hunter2",
            "postgres://gate@db/wikigate?password=first&hunter2",
            "postgres://gate:12/hunter2@db/wikigate",
            "postgres://gate:hunter2#1@db/wikigate",
        ] {
            let message = check_postgres_url(url).unwrap_err().to_string();
            assert!(!message.contains("hunter2"), "{message}");
        }
    }

    #[test]
    fn the_drivers_own_parameters_are_taken() {
        let url = "postgres://gate:p%2Fw@db/wikigate?sslmode=verify-full&options[search_path]=a";
        assert!(check_postgres_url(url).is_ok());
    }
}
