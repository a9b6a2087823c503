//! The life of a write: plan, commit, publish.

use std::sync::Arc;

use tokio::task::block_in_place;
use wikigate_core::{
    actor::Actor,
    inventory::{Base, Changes, Delta, Info, Plan, Planner, Pool, Snapshot, Step, flag},
};
use wikigate_host::now;

use super::{Inventory, InventoryError, Published};
use crate::{
    api::{Entry, Outcome},
    service::{
        Result,
        database::{Cause, detached, with_time_limit},
    },
    store::Writing,
};

/// A larger change is recorded as several entries of the history. A reply has the first of them.
const CHANGES_PER_ENTRY: usize = 1000;
/// What reading one stored delta costs, in nodes.
const DELTA_COST: usize = 2;
/// A checkpoint is due once replaying the changes costs this much more than reading a checkpoint.
const SPARE_BACKLOG: usize = 100_000;

#[derive(Debug, Default)]
pub(super) struct Writer {
    pub pool: Pool,
    pub checkpoint_revision: i64,
    /// The cost of replaying the changes since the checkpoint.
    pub backlog: usize,
}

pub(super) fn replay_cost(deltas: &[Delta]) -> usize {
    deltas.iter().map(|delta| delta.count() + DELTA_COST).sum()
}

/// A plan, with the snapshot that it was made for.
struct Draft {
    snapshot: Arc<Snapshot>,
    plan: Plan,
}

impl Inventory {
    /// Makes a change, which is published before this returns. `make` runs again if another replica writes first.
    pub async fn change(
        self: &Arc<Self>,
        cause: Cause,
        make: impl Fn(&mut Planner<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Outcome> {
        self.database.require_up()?;
        let inventory = self.clone();

        detached(async move {
            let mut writer = inventory.writer.lock().await;
            // The database may have gone away while the writers ahead of this one waited for it.
            inventory.database.require_up()?;
            with_time_limit(inventory.write(&mut writer, &cause, make)).await
        })
        .await
    }

    /// Says what a change would do.
    pub(super) async fn dry_run(
        &self,
        cause: &Cause,
        make: impl Fn(&mut Planner<'_>) -> Result<()>,
    ) -> Result<Outcome> {
        self.database.require_up()?;
        self.follow(&self.database.store.head().await?).await?;

        let draft = self.draft(&mut *self.writer.lock().await, &make)?;
        let changes = block_in_place(|| notable_changes(&draft.plan, &cause.actor));
        Ok(outcome(&draft.plan, &changes, draft.snapshot.revision))
    }

    async fn write(
        &self,
        writer: &mut Writer,
        cause: &Cause,
        make: impl Fn(&mut Planner<'_>) -> Result<()> + Send + Sync,
    ) -> Result<Outcome> {
        let store = &self.database.store;
        self.catch_up(writer, &store.head().await?).await?;

        // The plan is made before the write lock is taken, since most polls and reports store nothing.
        let mut draft = self.draft(writer, &make)?;
        if draft.has_anything_to_store() {
            let writing = store.write().await?;
            if (writing.head.revision, writing.head.stamp) != self.shown() {
                self.catch_up(writer, &writing.head).await?;
                draft = self.draft(writer, &make)?;
            }

            if draft.has_anything_to_store() {
                // The plan is final, and `make` may hold a whole imported file.
                drop(make);
                return self.commit(writer, writing, cause, draft).await;
            }
        }

        // Only gauges have moved, if anything has.
        let Draft { snapshot, plan } = draft;
        if !plan.steps.is_empty() {
            block_in_place(|| {
                self.publish(
                    snapshot.after(&plan.steps, snapshot.revision),
                    self.stamp(),
                    &plan,
                )
            });
        }
        Ok(Outcome {
            revision: snapshot.revision,
            ..Outcome::default()
        })
    }

    fn draft(
        &self,
        writer: &mut Writer,
        make: &impl Fn(&mut Planner<'_>) -> Result<()>,
    ) -> Result<Draft> {
        let snapshot = self.snapshot();
        let mut planner = Planner::new(&snapshot, &mut writer.pool, now());
        block_in_place(|| make(&mut planner))?;

        let plan = planner.finish().map_err(InventoryError::from)?;
        Ok(Draft { snapshot, plan })
    }

    async fn commit(
        &self,
        writer: &mut Writer,
        mut writing: Writing,
        cause: &Cause,
        draft: Draft,
    ) -> Result<Outcome> {
        let Draft { snapshot, plan } = draft;
        let revision = snapshot.revision + 1;

        let changes = block_in_place(|| notable_changes(&plan, &cause.actor));
        let mut pages = changes.pages(CHANGES_PER_ENTRY);
        while let Some((nodes, changes)) = block_in_place(|| pages.next()) {
            let entry = Entry {
                revision: Some(revision),
                nodes: Some(nodes),
                changes,
                ..cause.entry()
            };
            writing.record(entry).await?;
        }

        let (deltas, next) =
            block_in_place(|| (plan.deltas(), snapshot.after(&plan.steps, revision)));
        writing.append(&deltas).await?;

        let mut backlog = writer.backlog + replay_cost(&deltas);
        if backlog > next.count() * (1 + DELTA_COST) + SPARE_BACKLOG {
            writing
                .checkpoint(&block_in_place(|| Delta::of_snapshot(&next)))
                .await?;
            backlog = 0;
        }

        let checkpoint_revision = writing.head.checkpoint_revision;
        let stamp = writing.head.stamp;
        writing.commit().await?;
        writer.backlog = backlog;
        writer.checkpoint_revision = checkpoint_revision;

        Ok(block_in_place(|| {
            self.publish(next, stamp, &plan);
            self.events.push(revision, &deltas);
            outcome(&plan, &changes, revision)
        }))
    }

    /// The times are those of publishing, not of committing: a client that asked in between has not seen the change.
    pub(super) fn publish(&self, snapshot: Snapshot, stamp: i64, plan: &Plan) {
        let snapshot = Arc::new(snapshot);
        self.replies.prepare(&self.snapshot(), &snapshot, plan);

        let mut published = Published {
            snapshot,
            stamp,
            ..*self.published()
        };
        if plan.stored().next().is_some() {
            published.changed_at = published.changed_at.max(now());
        }
        if plan.stored().any(Step::resizes) {
            published.resized_at = published.resized_at.max(now());
        }
        self.published.store(Arc::new(published));
    }
}

impl Draft {
    fn has_anything_to_store(&self) -> bool {
        self.plan.stored().next().is_some()
    }
}

fn outcome(plan: &Plan, changes: &Changes<'_>, revision: i64) -> Outcome {
    let mut outcome = Outcome {
        revision,
        ..Outcome::default()
    };
    for step in plan.stored() {
        match (&step.before, &step.after) {
            (None, _) => outcome.added += 1,
            (_, None) => outcome.removed += 1,
            _ => outcome.changed += 1,
        }
    }

    if let Some((_, first_page)) = changes.pages(CHANGES_PER_ENTRY).next() {
        outcome.changes = first_page;
    }
    outcome
}

/// Jobs that come and go change nodes all the time, and would bury all else in the history.
fn notable_changes<'a>(plan: &'a Plan, actor: &Actor) -> Changes<'a> {
    let follows_jobs = matches!(actor, Actor::Slurm | Actor::Gateway);
    Changes::of(plan.stored(), |step| {
        !follows_jobs
            || step.before.as_deref().map(without_jobs) != step.after.as_deref().map(without_jobs)
    })
}

fn without_jobs(info: &Info) -> Info {
    let mut info = Info {
        cpus_allocated: None,
        memory_allocated_mb: None,
        gres_allocated: None,
        ..info.clone()
    };
    if info.has_jobs() {
        info.base = Base::Idle;
    }

    info.set_flag(flag::COMPLETING, false);
    info.set_flag(flag::PLANNED, false);
    info
}
