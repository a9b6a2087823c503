use std::{
    ops::{Deref, DerefMut},
    time::Duration,
};

use sqlx::SqlSafeStr;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::debug;

use super::{
    Result,
    connector::Dialect,
    pool::{Pool, Session},
};

/// PostgreSQL ends a transaction that is silent for 8 s. This keeps that from happening to one
/// whose owner is only busy computing.
const HEARTBEAT: Duration = Duration::from_secs(2);

/// Dropping it undoes it. After a statement has failed, every later one fails too.
pub(super) struct Transaction {
    session: Session,
    is_open: bool,
    _heartbeat: Option<DropGuard>,
}

impl Transaction {
    pub async fn begin(pool: &Pool, dialect: Dialect, statement: &'static str) -> Result<Self> {
        let mut session = pool.acquire().await?;
        sqlx::raw_sql(statement).execute(&mut session).await?;

        let heartbeat = (dialect == Dialect::Postgres).then(|| start_heartbeat(session.clone()));
        Ok(Self {
            session,
            is_open: true,
            _heartbeat: heartbeat,
        })
    }

    pub async fn commit(mut self, statement: impl SqlSafeStr) -> Result<()> {
        sqlx::raw_sql(statement).execute(&mut self.session).await?;
        self.is_open = false;
        Ok(())
    }
}

fn start_heartbeat(mut session: Session) -> DropGuard {
    let ended = CancellationToken::new();
    let guard = ended.clone().drop_guard();

    tokio::spawn(async move {
        loop {
            tokio::select! {
                () = ended.cancelled() => return,
                () = tokio::time::sleep(HEARTBEAT) => {}
            }
            if let Err(error) = sqlx::raw_sql("SELECT 1").execute(&mut session).await {
                return debug!(%error, "a transaction was lost; its next statement will fail");
            }
        }
    });
    guard
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if !self.is_open {
            return;
        }
        let Ok(runtime) = tokio::runtime::Handle::try_current() else {
            return self.session.discard();
        };

        // The connection goes back to its pool only when this task has finished with it.
        let mut session = self.session.clone();
        runtime.spawn(async move {
            if let Err(error) = sqlx::raw_sql("ROLLBACK").execute(&mut session).await {
                debug!(%error, "a transaction was undone by closing its connection");
            }
        });
    }
}

impl Deref for Transaction {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl DerefMut for Transaction {
    fn deref_mut(&mut self) -> &mut Session {
        &mut self.session
    }
}
