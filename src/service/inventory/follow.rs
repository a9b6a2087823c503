//! Reads what other replicas have written, and what was stored before a start.

use std::sync::Arc;

use tokio::task::block_in_place;
use wikigate_core::inventory::{Delta, Plan, Pool, Snapshot};
use wikigate_host::now;

use super::{
    Inventory, InventoryError, Published,
    writer::{Writer, replay_cost},
};
use crate::{
    service::Result,
    store::{Head, Revision, Stored},
};

impl Inventory {
    /// Brings the snapshot up to the revision of a head that was just read.
    pub async fn follow(&self, head: &Head) -> Result<()> {
        if head.revision <= self.snapshot().revision {
            return Ok(());
        }

        // The writer that held the lock may have gone past this head.
        let mut writer = self.writer.lock().await;
        if head.revision > self.snapshot().revision {
            self.catch_up(&mut writer, head).await?;
        }
        Ok(())
    }

    /// Reads the revisions that the snapshot lacks, or everything if they are no longer kept.
    pub(super) async fn catch_up(&self, writer: &mut Writer, head: &Head) -> Result<()> {
        let snapshot = self.snapshot();
        self.database.require_continuous(head, self.shown())?;
        if head.revision == snapshot.revision {
            return Ok(());
        }

        let revisions = self
            .database
            .store
            .revisions_after(snapshot.revision)
            .await?;
        let latest = snapshot.revision + revisions.len() as i64;
        let (first, last) = match (revisions.first(), revisions.last()) {
            (Some(first), Some(last)) if last.number == latest => (first, last),
            _ => return self.reload(writer).await,
        };
        if first.previous_stamp != self.stamp() {
            return Err(self.database.note_lost_writes());
        }

        block_in_place(|| {
            let deltas = revisions.iter().flat_map(|revision| &revision.deltas);
            let plan = replay(&snapshot, &mut writer.pool, deltas)?;
            self.publish(snapshot.after(&plan.steps, latest), last.stamp, &plan);
            self.announce(writer, head, &revisions);
            Ok(())
        })
    }

    /// Replaces the snapshot with all that is stored.
    pub(super) async fn reload(&self, writer: &mut Writer) -> Result<()> {
        let Stored {
            head,
            checkpoint,
            revisions,
        } = self.database.store.load().await?;

        block_in_place(|| {
            let empty = Snapshot::default();
            let plan = replay(&empty, &mut writer.pool, &checkpoint)?;
            drop(checkpoint);
            let at_checkpoint = empty.after(&plan.steps, head.checkpoint_revision);
            drop(plan);

            let later = revisions
                .iter()
                .filter(|revision| revision.number > head.checkpoint_revision);
            let plan = replay(
                &at_checkpoint,
                &mut writer.pool,
                later.flat_map(|revision| &revision.deltas),
            )?;
            let snapshot = Arc::new(at_checkpoint.after(&plan.steps, head.revision));

            self.replies.fit(snapshot.count());
            self.published.store(Arc::new(Published {
                snapshot,
                stamp: head.stamp,
                changed_at: now(),
                resized_at: now(),
            }));

            writer.backlog = 0;
            self.events.restart(
                revisions
                    .first()
                    .map_or(head.revision, |first| first.number - 1),
            );
            self.announce(writer, &head, &revisions);
            Ok(())
        })
    }

    /// Tells the event streams of revisions that were read, and counts them towards the next checkpoint.
    fn announce(&self, writer: &mut Writer, head: &Head, revisions: &[Revision]) {
        if head.checkpoint_revision > writer.checkpoint_revision {
            writer.checkpoint_revision = head.checkpoint_revision;
            writer.backlog = 0;
        }

        for revision in revisions {
            if revision.number > writer.checkpoint_revision {
                writer.backlog += replay_cost(&revision.deltas);
            }
            self.events.push(revision.number, &revision.deltas);
        }
    }
}

fn replay<'a>(
    snapshot: &Snapshot,
    pool: &mut Pool,
    deltas: impl IntoIterator<Item = &'a Delta>,
) -> Result<Plan, InventoryError> {
    Plan::replay(snapshot, pool, deltas).map_err(InventoryError::UnreadableHostlist)
}
