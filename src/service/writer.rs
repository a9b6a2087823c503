//! Validate, commit, publish.

use std::sync::Arc;

use tokio::task::block_in_place;

use super::{Error, Published, Result, Service, detached, eventually, now};
use crate::{
    api::{self, Entry, Outcome},
    hostlist::fold,
    inventory::{Base, Delta, Info, Plan, Planner, Pool, Snapshot, Step, flag},
};

const CHANGES_PER_ENTRY: usize = 1000;
/// What reading one stored delta costs, in nodes.
const DELTA_COST: usize = 10;
/// A checkpoint is due once replaying the changes costs this much more than reading a checkpoint.
const SPARE_BACKLOG: usize = 100_000;

pub(super) const SLURM: &str = "(slurm)";

#[derive(Debug, Default)]
pub(super) struct Writer {
    pub pool: Pool,
    pub checkpoint_revision: i64,
    /// The cost of replaying the changes since the checkpoint.
    pub backlog: usize,
}

/// Who makes a change, and why.
#[derive(Debug, Clone, Default)]
pub(super) struct Cause {
    pub actor: String,
    pub action: &'static str,
    pub reason: Option<String>,
    pub dry_run: bool,
}

impl Cause {
    pub fn new(actor: &str, action: &'static str) -> Self {
        Self { actor: actor.to_owned(), action, ..Self::default() }
    }

    pub fn entry(&self) -> Entry {
        let (actor, action, reason) = (self.actor.clone(), self.action.into(), self.reason.clone());
        Entry { at: api::timestamp(now()), actor, action, reason, ..Entry::default() }
    }
}

pub(super) fn replay_cost(deltas: &[Delta]) -> usize {
    deltas.iter().map(|delta| delta.count() + DELTA_COST).sum()
}

impl Service {
    /// Makes a change. `plan` runs again if another replica writes first.
    pub(super) async fn change(
        self: &Arc<Self>,
        cause: Cause,
        plan: impl Fn(&mut Planner<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Outcome> {
        let service = self.clone();
        detached(async move {
            service.require_database()?;
            let mut writer = service.writer.lock().await;
            service.require_database()?;
            eventually(service.commit(&mut writer, &cause, &plan)).await
        })
        .await
    }

    pub fn require_database(&self) -> Result<()> {
        self.database_problem().map_or(Ok(()), |problem| Err(Error::Unavailable(problem)))
    }

    async fn commit(
        &self,
        writer: &mut Writer,
        cause: &Cause,
        make: &(impl Fn(&mut Planner<'_>) -> Result<()> + Sync),
    ) -> Result<Outcome> {
        let draft = |writer: &mut Writer| {
            let snapshot = self.snapshot();
            let mut planner = Planner::new(&snapshot, &mut writer.pool, now());
            block_in_place(|| make(&mut planner))?;
            Ok::<_, Error>((planner.finish()?, snapshot))
        };
        self.catch_up(writer, &self.store.head().await?).await?;
        let (mut plan, mut snapshot) = draft(writer)?;
        let mut writing = None;
        if !cause.dry_run && plan.stored().next().is_some() {
            let head = &writing.insert(self.store.write().await?).head;
            if head.revision != snapshot.revision {
                self.catch_up(writer, head).await?;
                (plan, snapshot) = draft(writer)?;
            }
        }
        let matters = |step: &Step| cause.actor != SLURM || !is_job_traffic(step);
        let (changes, deltas) = block_in_place(|| (api::changes(plan.stored(), matters), plan.deltas()));
        let mut revision = snapshot.revision;
        if let Some(mut writing) = writing.filter(|_| !deltas.is_empty()) {
            revision += 1;
            let next = block_in_place(|| snapshot.after(&plan.steps, revision));
            writing.append(&deltas).await?;
            for changes in changes.chunks(CHANGES_PER_ENTRY) {
                let nodes = Some(union(changes));
                writing
                    .record(Entry { revision: Some(revision), nodes, changes: changes.to_vec(), ..cause.entry() })
                    .await?;
            }
            let mut backlog = writer.backlog + replay_cost(&deltas);
            if backlog > next.count() + SPARE_BACKLOG {
                writing.checkpoint(&block_in_place(|| Delta::of_snapshot(&next))).await?;
                backlog = 0;
            }
            let checkpoint_revision = writing.head.checkpoint_revision;
            writing.commit().await?;
            (writer.backlog, writer.checkpoint_revision) = (backlog, checkpoint_revision);
            self.publish(next, &plan);
            self.events.push(revision, &deltas);
        } else if !cause.dry_run && !plan.steps.is_empty() {
            self.publish(block_in_place(|| snapshot.after(&plan.steps, revision)), &plan);
        }
        let count = |before, after| {
            plan.stored().filter(|step| (step.before.is_some(), step.after.is_some()) == (before, after)).count()
        };
        let changes = changes.into_iter().take(CHANGES_PER_ENTRY).collect();
        Ok(Outcome {
            revision,
            added: count(false, true),
            changed: count(true, true),
            removed: count(true, false),
            changes,
            notes: Vec::new(),
        })
    }

    /// The times are those of publishing, not of committing: a client that asked in between has not seen the change.
    pub(super) fn publish(&self, snapshot: Snapshot, plan: &Plan) {
        let (changed, resized) = (plan.stored().next().is_some(), plan.stored().any(Step::resizes));
        self.replies.fit(snapshot.count());
        let (last, now) = (self.published.load(), now());
        self.published.store(Arc::new(Published {
            snapshot: Arc::new(snapshot),
            changed_at: if changed { now.max(last.changed_at) } else { last.changed_at },
            resized_at: if resized { now.max(last.resized_at) } else { last.resized_at },
        }));
    }

    /// Records something that changes no node.
    pub(super) async fn record(&self, entry: Entry) -> Result<()> {
        let mut writing = self.store.write().await?;
        writing.record(entry).await?;
        Ok(writing.commit().await?)
    }
}

fn union(changes: &[api::Change]) -> String {
    match changes {
        [only] => only.nodes.clone(),
        _ => {
            let joined = changes.iter().map(|change| &*change.nodes).collect::<Vec<_>>().join(",");
            joined.parse::<crate::hostlist::Hostlist>().map_or(joined, |names| fold(names.sorted()))
        }
    }
}

/// Jobs coming and going change nodes all the time, and would bury all else in the history.
fn is_job_traffic(step: &Step) -> bool {
    let at_rest = |info: &Info| {
        let base = if info.base == Base::Running { Base::Idle } else { info.base };
        let mut info =
            Info { base, cpus_allocated: None, memory_allocated_mb: None, gres_allocated: None, ..info.clone() };
        [flag::COMPLETING, "PLANNED"].into_iter().for_each(|flag| info.set_flag(flag, false));
        info
    };
    step.before.as_deref().map(at_rest) == step.after.as_deref().map(at_rest)
}
