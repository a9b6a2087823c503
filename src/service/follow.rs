//! Keeps this replica level with the database.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{sync::Notify, task::block_in_place};

use super::{
    Error, Published, Result, Service, eventually, lock, now,
    writer::{Writer, replay_cost},
};
use crate::{
    inventory::{Delta, Plan, Snapshot},
    store::{Head, Revision},
};

/// How often the head is read without a notification.
const POLL: Duration = Duration::from_millis(250);

impl Service {
    pub(super) async fn follow(self: Arc<Self>) {
        let changed = Notify::new();
        let follow = async {
            loop {
                let _ = tokio::time::timeout(if self.store.is_shared() { POLL } else { 4 * POLL }, changed.notified())
                    .await;
                let _ = self.follow_once().await;
            }
        };
        tokio::join!(follow, self.store.relay_notifications(&changed));
    }

    pub(super) async fn follow_once(&self) -> Result<()> {
        let started = Instant::now();
        let outcome = eventually(async {
            let (shown, head) = (self.snapshot().revision, self.store.head().await?);
            if head.instance != self.instance || head.revision < shown {
                let why = "the database was replaced or rolled back under this server: restart it";
                return Err(Error::Unavailable(why.into()));
            }
            if head.revision > shown {
                self.catch_up(&mut *self.writer.lock().await, &head).await?;
            }
            self.tokens.refresh(&self.store, head.access_revision).await
        })
        .await;
        lock(&self.database).note("the database", started, &outcome);
        outcome
    }

    /// Reads the difference between the snapshot and the database, or everything if that is no longer kept.
    pub(super) async fn catch_up(&self, writer: &mut Writer, head: &Head) -> Result<()> {
        let snapshot = self.snapshot();
        if head.revision <= snapshot.revision {
            return Ok(());
        }
        let revisions = self.store.revisions_after(snapshot.revision).await?;
        let Some(last) = revisions.last().filter(|last| last.number - snapshot.revision == revisions.len() as i64)
        else {
            return self.reload(writer).await;
        };
        block_in_place(|| {
            let plan =
                Plan::replay(&snapshot, &mut writer.pool, revisions.iter().flat_map(|revision| &revision.deltas));
            let plan = plan.map_err(unreadable)?;
            self.publish(snapshot.after(&plan.steps, last.number), &plan);
            self.pass(writer, head, &revisions);
            Ok(())
        })
    }

    pub(super) async fn reload(&self, writer: &mut Writer) -> Result<()> {
        let stored = self.store.load().await?;
        block_in_place(|| {
            let later = stored.revisions.iter().filter(|revision| revision.number > stored.head.checkpoint_revision);
            let mut snapshot = Snapshot::default();
            for deltas in [
                stored.checkpoint.iter().collect::<Vec<&Delta>>(),
                later.flat_map(|revision| &revision.deltas).collect(),
            ] {
                let plan = Plan::replay(&snapshot, &mut writer.pool, deltas).map_err(unreadable)?;
                snapshot = snapshot.after(&plan.steps, stored.head.revision);
            }
            self.replies.fit(snapshot.count());
            self.published.store(Arc::new(Published {
                snapshot: Arc::new(snapshot),
                changed_at: now(),
                resized_at: now(),
            }));
            writer.backlog = 0;
            self.events.restart(stored.revisions.first().map_or(stored.head.revision, |first| first.number - 1));
            self.pass(writer, &stored.head, &stored.revisions);
            Ok(())
        })
    }

    /// Counts revisions that were read towards the next checkpoint, and tells the event streams.
    fn pass(&self, writer: &mut Writer, head: &Head, revisions: &[Revision]) {
        if head.checkpoint_revision > writer.checkpoint_revision {
            (writer.checkpoint_revision, writer.backlog) = (head.checkpoint_revision, 0);
        }
        for revision in revisions {
            if revision.number > writer.checkpoint_revision {
                writer.backlog += replay_cost(&revision.deltas);
            }
            self.events.push(revision.number, &revision.deltas);
        }
    }
}

fn unreadable(error: crate::inventory::Invalid) -> Error {
    Error::Unavailable(format!("the database holds a hostlist that cannot be read: {error}"))
}
