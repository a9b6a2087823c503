use std::{
    fs::{File, TryLockError},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use sqlx::{ConnectOptions, any::AnyPoolOptions, migrate::MigrateError};

use super::{Error, Result, Store};

const SQLITE_SETUP: &str =
    "PRAGMA busy_timeout = 15000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL";
/// A replica that freezes in the middle of a write must not hold the others up for ever.
const POSTGRES_SETUP: &str = "SET idle_in_transaction_session_timeout = '60s'; SET synchronous_commit = on; SET client_min_messages = warning";

impl Store {
    /// Opens `url`, or else the SQLite file in the state folder, and brings its tables up to date.
    pub async fn open(url: Option<&str>, state_dir: &Path, new_instance: &str) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let (url, lock) = match url.map(|url| {
            url.split_once(':')
                .map(|(scheme, rest)| (url, scheme, rest))
        }) {
            Some(Some((url, "postgres" | "postgresql", _))) => (url.to_owned(), None),
            Some(Some((_, "sqlite", path))) if !path.contains(":memory:") => {
                let path = path.strip_prefix("//").unwrap_or(path);
                lock_sqlite(Path::new(
                    path.split_once('?').map_or(path, |(path, _)| path),
                ))?
            }
            Some(_) => {
                return Err(Error::Refused(
                    "the database must be postgres://... or sqlite:FILE".into(),
                ));
            }
            None => lock_sqlite(&state_dir.join("wikigate.db"))?,
        };
        let setup = if lock.is_some() {
            SQLITE_SETUP
        } else {
            POSTGRES_SETUP
        };
        let options = url
            .parse::<sqlx::any::AnyConnectOptions>()?
            .disable_statement_logging();
        // A pool hides the cause of a failure to connect behind its own time-out.
        super::promptly(async { Ok(options.connect().await?) }).await?;
        let pool = AnyPoolOptions::new()
            .max_connections(8)
            .acquire_timeout(Duration::from_secs(2))
            .after_connect(move |connection, _| {
                Box::pin(async move { sqlx::raw_sql(setup).execute(connection).await.map(drop) })
            })
            .connect_with(options)
            .await?;
        sqlx::migrate!().run(&pool).await.map_err(|error| {
            Error::Refused(match error {
                MigrateError::VersionMissing(_) => {
                    "the database was written by a newer release of wikigate: run that one".into()
                }
                other => format!("the database cannot be brought up to date: {other}"),
            })
        })?;
        sqlx::query("UPDATE head SET instance = $1 WHERE instance = ''")
            .bind(new_instance)
            .execute(&pool)
            .await?;
        Ok(Self {
            pool,
            shared_url: lock.is_none().then_some(url),
            _lock: lock,
        })
    }
}

/// Creates the file for its owner alone, and locks out other servers. Gives its URL and the lock.
fn lock_sqlite(path: &Path) -> Result<(String, Option<File>)> {
    let cannot =
        |error: std::io::Error| Error::Refused(format!("cannot open {}: {error}", path.display()));
    let create = |path: &Path| {
        File::options()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(path)
            .map_err(cannot)
    };
    create(path)?;
    let path = path.canonicalize().map_err(cannot)?;
    let lock = create(&PathBuf::from(format!("{}.lock", path.display())))?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Error::Refused(format!(
            "another wikigate is serving from {}",
            path.display()
        )),
        TryLockError::Error(error) => cannot(error),
    })?;
    let escaped = path
        .to_string_lossy()
        .replace('%', "%25")
        .replace('?', "%3F")
        .replace('#', "%23");
    Ok((format!("sqlite://{escaped}"), Some(lock)))
}
