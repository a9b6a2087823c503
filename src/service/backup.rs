//! Backups and restores, which span every part.

use std::io;

use futures_util::Stream;
use wikigate_core::actor::Actor;

use super::{
    Error, Result, Services,
    database::{Cause, detached},
};
use crate::store::{BackupError, Head, VerifiedBackup};

/// Whether a restore may go ahead on a database that is in use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RestoreMode {
    OnlyIfNew,
    Replace,
}

impl Services {
    /// The bytes of a backup. Writes go on while it is read.
    pub async fn back_up(
        &self,
    ) -> Result<impl Stream<Item = Result<Vec<u8>, BackupError>> + use<>> {
        self.database.require_up()?;
        Ok(self.database.store.clone().back_up().await?)
    }

    /// Replaces all that the database holds, or nothing.
    pub async fn restore(
        &self,
        actor: &Actor,
        lines: impl Stream<Item = io::Result<String>> + Unpin,
        mode: RestoreMode,
    ) -> Result<()> {
        let store = &self.database.store;
        mode.check(&store.head().await?)?;
        let backup = store.receive_backup(lines).await?;

        let services = self.clone();
        let cause = Cause::new(actor, "restore");
        detached(async move { services.apply_backup(backup, cause, mode).await }).await
    }

    async fn apply_backup(
        &self,
        backup: VerifiedBackup,
        cause: Cause,
        mode: RestoreMode,
    ) -> Result<()> {
        let mut writing = self.database.store.write().await?;
        mode.check(&writing.head)?;

        writing.restore(backup).await?;
        writing.record(cause.entry()).await?;
        writing.commit().await?;

        // The backup is stored whatever happens now, and the follower tries again.
        if let Err(error) = self.follow_once().await {
            tracing::warn!("the restored database has not been read yet: {error}");
        }
        Ok(())
    }
}

impl RestoreMode {
    fn check(self, head: &Head) -> Result<()> {
        let is_new = head.revision == 0 && head.access_revision == 0;
        if is_new || self == Self::Replace {
            return Ok(());
        }

        let why =
            "the database is in use, and a restore replaces all of it: ask for that with --replace";
        Err(Error::Conflict(why.into()))
    }
}

impl From<BackupError> for Error {
    fn from(error: BackupError) -> Self {
        match error {
            BackupError::Database(error) => error.into(),
            BackupError::Spool(_) | BackupError::Overtaken => Self::Unavailable(error.to_string()),
            _ => Self::Invalid(error.to_string()),
        }
    }
}
