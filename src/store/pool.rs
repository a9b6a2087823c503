//! Connections that are lent out one at a time.
//!
//! sqlx's own pool pings a connection that is given back, with no time limit, so a silent link
//! would take its places for good. Here no statement outlasts its link, and a connection is used
//! again only if its last statement ended well.

use std::{
    fmt,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use async_fn_stream::try_fn_stream;
use futures_util::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture, stream::BoxStream};
use sqlx::{
    Any, Describe, Execute, Executor, SqlStr,
    any::{AnyRow, AnyStatement, AnyTypeInfo},
};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};
use tracing::debug;

use super::connector::{BackendId, Connection, Connector, Step};
use wikigate_host::lock;

/// How long a caller waits for its turn.
const TURN_WITHIN: Duration = Duration::from_secs(15);
/// A connection to PostgreSQL that has rested for longer is tried before it is lent.
const TRUSTED_REST: Duration = Duration::from_secs(1);

/// `&Pool` runs one statement on any free connection.
#[derive(Clone)]
pub(super) struct Pool {
    connector: Arc<Connector>,
    turns: Arc<Semaphore>,
    idle: Arc<Mutex<Vec<Link>>>,
}

/// A borrowed connection. `&mut Session` runs statements on it.
#[derive(Clone)]
pub(super) struct Session(Arc<Loan>);

struct Loan {
    /// Empty while a statement runs, and for good once one has failed or was dropped half done.
    link: tokio::sync::Mutex<Option<Link>>,
    pool: Pool,
    _turn: OwnedSemaphorePermit,
}

struct Link {
    connection: Connection,
    backend: Option<BackendId>,
    generation: u64,
    used_at: Instant,
}

impl Pool {
    pub fn new(connector: Arc<Connector>, size: usize) -> Self {
        Self {
            connector,
            turns: Arc::new(Semaphore::new(size)),
            idle: Arc::default(),
        }
    }

    /// Callers get their turns in the order in which they asked.
    pub async fn acquire(&self) -> sqlx::Result<Session> {
        let turn = timeout(TURN_WITHIN, self.turns.clone().acquire_owned())
            .await
            .map_err(|_| sqlx::Error::PoolTimedOut)?
            .map_err(|_| sqlx::Error::PoolClosed)?;

        let link = match self.take_idle().await {
            Some(link) => link,
            None => self.open().await?,
        };

        Ok(Session(Arc::new(Loan {
            link: Some(link).into(),
            pool: self.clone(),
            _turn: turn,
        })))
    }

    async fn take_idle(&self) -> Option<Link> {
        loop {
            let mut link = lock(&self.idle).pop()?;
            if link.generation != self.connector.generation() {
                continue;
            }
            if link.backend.is_none() || link.used_at.elapsed() < TRUSTED_REST {
                return Some(link);
            }

            let ping = link.connection.ping();
            match self
                .connector
                .await_answer(link.backend.as_ref(), ping)
                .await
            {
                Ok(()) => return Some(link),
                Err(error) => debug!(%error, "an idle connection to the database had broken"),
            }
        }
    }

    async fn open(&self) -> sqlx::Result<Link> {
        let generation = self.connector.generation();
        let (connection, backend) = self.connector.connect().await?;
        Ok(Link {
            connection,
            backend,
            generation,
            used_at: Instant::now(),
        })
    }

    pub async fn close(&self) {
        self.turns.close();

        let idle = std::mem::take(&mut *lock(&self.idle));
        for link in idle {
            if let Err(error) = link.connection.close().await {
                debug!(%error, "a connection to the database did not close cleanly");
            }
        }
    }
}

impl Session {
    /// Closes the connection, which undoes a transaction that is open on it.
    pub fn discard(&self) {
        if let Ok(mut link) = self.0.link.try_lock() {
            *link = None;
        }
    }

    fn run<'q>(self, query: impl Execute<'q, Any> + 'q) -> BoxStream<'q, sqlx::Result<Step>> {
        let steps = try_fn_stream(|emitter| async move {
            let connector = &self.0.pool.connector;
            let mut place = self.0.link.lock().await;
            let mut link = place.take().ok_or_else(broken_session)?;

            let backend = link.backend.as_ref();
            let mut steps = link.connection.run(query);
            while let Some(step) = connector.await_answer(backend, steps.try_next()).await? {
                emitter.emit(step).await;
            }
            drop(steps);

            link.used_at = Instant::now();
            *place = Some(link);
            Ok(())
        });
        steps.boxed()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        lock(&self.pool.idle).extend(self.link.get_mut().take());
    }
}

fn broken_session() -> sqlx::Error {
    sqlx::Error::Protocol("the connection was lost in the middle of a transaction".into())
}

/// The store runs statements, and never asks about one in advance.
fn unsupported<'e, T: Send + 'e>() -> BoxFuture<'e, sqlx::Result<T>> {
    let error = sqlx::Error::Protocol("statements are prepared as they run".into());
    std::future::ready(Err(error)).boxed()
}

/// Implements sqlx's `Executor`, given the expression that makes the stream of a query's results.
macro_rules! executor {
    ($executor:ty, |$this:ident, $query:ident| $steps:expr) => {
        impl<'c> Executor<'c> for $executor {
            type Database = Any;

            fn fetch_many<'e, 'q: 'e, E>(self, $query: E) -> BoxStream<'e, sqlx::Result<Step>>
            where
                'c: 'e,
                E: 'q + Execute<'q, Any>,
            {
                let $this = self.clone();
                $steps
            }

            /// Reads the answer to its end, so that the connection can be used again.
            fn fetch_optional<'e, 'q: 'e, E>(
                self,
                query: E,
            ) -> BoxFuture<'e, sqlx::Result<Option<AnyRow>>>
            where
                'c: 'e,
                E: 'q + Execute<'q, Any>,
            {
                let rows = self.fetch_all(query);
                async { Ok(rows.await?.into_iter().next()) }.boxed()
            }

            fn prepare_with<'e>(
                self,
                _: SqlStr,
                _: &'e [AnyTypeInfo],
            ) -> BoxFuture<'e, sqlx::Result<AnyStatement>>
            where
                'c: 'e,
            {
                unsupported()
            }

            fn describe<'e>(self, _: SqlStr) -> BoxFuture<'e, sqlx::Result<Describe<Any>>>
            where
                'c: 'e,
            {
                unsupported()
            }
        }
    };
}

executor!(&'c mut Session, |session, query| session.run(query));

executor!(&'c Pool, |pool, query| {
    let steps = async move { Ok::<_, sqlx::Error>(pool.acquire().await?.run(query)) };
    futures_util::stream::once(steps).try_flatten().boxed()
});

impl fmt::Debug for Pool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Pool")
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Session")
    }
}
