//! What Moab has been told, in a form whose size does not grow with a long queue.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    job::JobId,
    wiki::{JobQuery, Ledger, ledger::END_REPORTS},
};

/// How often a job has come back to the queue: by a requeue, and by a start that was undone.
pub(super) type Returns = (u64, u32);

/// Its JSON form is a store format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Knowledge {
    /// The jobs that had not ended, as runs of ids: the first of each, and how many there are.
    unfinished: Vec<(JobId, u32)>,
    /// The jobs that left the list before Moab saw them end, and how many replies have said so.
    vanished: BTreeMap<JobId, u8>,
    /// The waiting jobs whose return to the queue has been reported.
    returns: BTreeMap<JobId, Returns>,
}

impl Knowledge {
    pub(super) fn has_heard_of(&self, id: JobId, returns: Returns) -> bool {
        self.returns.get(&id) == Some(&returns)
    }

    pub(super) fn vanished(&self) -> impl Iterator<Item = JobId> {
        self.vanished.keys().copied()
    }

    /// What Moab knows after the reply to a query, which has told it of these returns.
    pub(super) fn after(
        &self,
        query: &JobQuery<'_>,
        ledger: &Ledger,
        mut returns: BTreeMap<JobId, Returns>,
    ) -> Self {
        // Only a full list shows which jobs no longer wait.
        if query.is_brief || query.ids.is_some() {
            let mut all = self.returns.clone();
            all.append(&mut returns);
            returns = all;
        }
        if query.ids.is_some() {
            return Self {
                returns,
                ..self.clone()
            };
        }

        let unfinished = query.selected().filter(|entry| !entry.state.is_over());
        Self {
            unfinished: runs(unfinished.map(|entry| entry.id)),
            vanished: self.vanished_after(query, ledger),
            returns,
        }
    }

    fn vanished_after(&self, query: &JobQuery<'_>, ledger: &Ledger) -> BTreeMap<JobId, u8> {
        // Both are in the order of ids.
        let mut listed = query.selected().map(|entry| entry.id).peekable();
        let known = self.unfinished.iter();
        let known =
            known.flat_map(|&(first, count)| (0..count).map(move |step| later(first, step)));
        let missing = known.filter(|id| {
            while listed.next_if(|other| other < id).is_some() {}
            listed.peek() != Some(id)
        });

        let reported = self.vanished.iter().map(|(id, reports)| (*id, *reports));
        let others = reported.chain(ledger.known().map(|id| (id, 0)));
        let others = others.filter(|(id, _)| query.jobs.all.get(id).is_none());

        let all = missing.map(|id| (id, 0)).chain(others);
        all.filter(|(_, reports)| *reports < END_REPORTS)
            .map(|(id, reports)| (id, reports + 1))
            .collect()
    }
}

fn runs(ids: impl Iterator<Item = JobId>) -> Vec<(JobId, u32)> {
    let mut runs: Vec<(JobId, u32)> = Vec::new();
    for id in ids {
        match runs.last_mut() {
            Some((first, count)) if later(*first, *count) == id => *count += 1,
            _ => runs.push((id, 1)),
        }
    }
    runs
}

/// A later task of the same array, or else a later job.
fn later(id: JobId, steps: u32) -> JobId {
    match id.task {
        Some(task) => JobId {
            task: Some(task.saturating_add(steps)),
            ..id
        },
        None => id.number.saturating_add(steps).into(),
    }
}
