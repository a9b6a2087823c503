use futures_util::{Stream, StreamExt};
use tokio::sync::mpsc;

use wikigate_core::actor::Actor;

use super::{
    Error, Result, Services,
    database::{Cause, detached},
};
use crate::store::{self, Restore};

impl Services {
    /// The lines of a backup. Writes go on while it is read.
    pub fn back_up(&self) -> Result<impl Stream<Item = store::Result<String>> + use<>> {
        self.database.require_up()?;
        let (service, (sender, mut lines)) = (self.clone(), mpsc::channel(64));
        tokio::spawn(async move {
            if let Err(error) = service.database.store.back_up(&sender).await {
                let _ = sender.send(Err(error)).await;
            }
        });
        Ok(futures_util::stream::poll_fn(move |context| {
            lines.poll_recv(context)
        }))
    }

    /// Replaces all that the database holds, or nothing.
    pub async fn restore(
        &self,
        actor: &Actor,
        mut lines: impl Stream<Item = Result<String>> + Send + Unpin + 'static,
        replace: bool,
    ) -> Result<()> {
        let (service, cause) = (self.clone(), Cause::new(actor, "restore"));
        detached(async move {
            let writing = service.database.store.write().await?;
            if !replace && (writing.head.revision, writing.head.access_revision) != (0, 0) {
                return Err(Error::Conflict(
                    "the database is in use, and a restore replaces all of it: ask for that with --replace".into(),
                ));
            }
            let mut restore = Restore::begin(writing).await?;
            while let Some(line) = lines.next().await {
                restore.line(&line?).await?;
            }
            let mut writing = restore.finish().await?;
            writing.record(cause.entry()).await?;
            writing.commit().await?;
            service.follow_once().await
        })
        .await
    }
}
