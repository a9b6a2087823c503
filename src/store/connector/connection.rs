//! One connection, to either kind of database.
//!
//! sqlx's own type for that takes nothing but a URL, and so cannot be told to leave out a start-up
//! parameter that PgBouncer refuses.

use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use sqlx::{
    Any, ConnectOptions, Either, Execute, PgConnection, SqliteConnection,
    any::{AnyQueryResult, AnyRow},
    migrate::{MigrateError, Migrator},
    postgres::PgConnectOptions,
    sqlite::SqliteConnectOptions,
};
use sqlx_core::any::AnyConnectionBackend;

pub(in crate::store) type Step = Either<AnyQueryResult, AnyRow>;

pub(in crate::store) enum Options {
    Sqlite(SqliteConnectOptions),
    Postgres(PgConnectOptions),
}

pub(in crate::store) enum Connection {
    Sqlite(SqliteConnection),
    Postgres(PgConnection),
}

impl Options {
    pub fn sqlite(options: SqliteConnectOptions) -> Self {
        Self::Sqlite(options.disable_statement_logging())
    }

    pub fn postgres(url: &str) -> sqlx::Result<Self> {
        let options: PgConnectOptions = url.parse()?;
        let options = options.extra_float_digits(None);
        Ok(Self::Postgres(options.disable_statement_logging()))
    }

    pub async fn connect(&self) -> sqlx::Result<Connection> {
        Ok(match self {
            Self::Sqlite(options) => Connection::Sqlite(options.connect().await?),
            Self::Postgres(options) => Connection::Postgres(options.connect().await?),
        })
    }
}

impl Connection {
    fn backend(&mut self) -> &mut dyn AnyConnectionBackend {
        match self {
            Self::Sqlite(connection) => connection,
            Self::Postgres(connection) => connection,
        }
    }

    pub fn run<'q>(
        &mut self,
        mut query: impl Execute<'q, Any>,
    ) -> BoxStream<'_, sqlx::Result<Step>> {
        let is_persistent = query.persistent();
        match query.take_arguments() {
            Ok(arguments) => self
                .backend()
                .fetch_many(query.sql(), is_persistent, arguments),
            Err(error) => futures_util::stream::iter([Err(sqlx::Error::Encode(error))]).boxed(),
        }
    }

    /// Runs a statement to its end, and gives its last row.
    pub async fn last_row<'q>(
        &mut self,
        query: impl Execute<'q, Any>,
    ) -> sqlx::Result<Option<AnyRow>> {
        let keep_row = async |last, step: Step| Ok(step.right().or(last));
        self.run(query).try_fold(None, keep_row).await
    }

    pub async fn ping(&mut self) -> sqlx::Result<()> {
        self.backend().ping().await
    }

    pub async fn migrate(&mut self, migrator: &Migrator) -> Result<(), MigrateError> {
        match self {
            Self::Sqlite(connection) => migrator.run_direct(None, connection, false).await,
            Self::Postgres(connection) => migrator.run_direct(None, connection, false).await,
        }
    }

    pub async fn close(self) -> sqlx::Result<()> {
        match self {
            Self::Sqlite(connection) => sqlx::Connection::close(connection).await,
            Self::Postgres(connection) => sqlx::Connection::close(connection).await,
        }
    }
}
