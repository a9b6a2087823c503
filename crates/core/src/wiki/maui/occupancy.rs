//! Nodes that a job has left behind Maui's back.
//!
//! Maui keeps an expected state for each node, and starts nothing on one that it expects to be full. It corrects that when
//! it sees a job end there, or when the node is empty. It does not when a job is requeued, is suspended by somebody else or
//! fails to start. The CPUs of such a job would stay idle beside its neighbours, so their nodes' records must reset it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    hostlist::Name,
    job::{JobId, JobList, JobState, TaskList},
    wiki::Ledger,
};

/// The jobs that ran when Maui last asked for the nodes, or that it has started since, with each of their nodes.
///
/// Its JSON form is a store format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Occupancy(Vec<(JobId, Name)>);

impl Occupancy {
    /// It is empty for a client that knows of no job, and so expects nothing.
    pub fn of(jobs: &JobList, ledger: &Ledger) -> Self {
        if ledger.count() == 0 {
            return Self::default();
        }

        let running = jobs.active().filter(|job| job.state() == JobState::Running);
        let places =
            running.flat_map(|job| job.allocation.nodes().map(|node| (job.id, node.clone())));
        Self(places.collect())
    }

    /// Maui has been told that its start was accepted.
    pub fn note_start(&mut self, id: JobId, tasks: &TaskList) {
        self.0.extend(tasks.nodes().map(|node| (id, node.clone())));
    }

    /// Goes on to a new poll. Returns the nodes on which a job no longer runs, unless Maui is told of that job's end.
    /// A node that `is_withheld` from this poll's reply is kept for a later one.
    pub fn advance(
        &self,
        jobs: &JobList,
        ledger: &Ledger,
        is_withheld: impl Fn(&Name) -> bool,
    ) -> (Self, BTreeSet<Name>) {
        let has_left = |(id, node): &&(JobId, Name)| match jobs.all.get(id) {
            Some(job) if !job.phase.is_over() => {
                job.state() != JobState::Running || !job.allocation.has(node)
            }
            _ => ledger.get(*id).is_none(),
        };

        let mut next = Self::of(jobs, ledger);
        let mut vacated = BTreeSet::new();
        for (id, node) in self.0.iter().filter(has_left).cloned() {
            match is_withheld(&node) {
                true => next.0.push((id, node)),
                false => drop(vacated.insert(node)),
            }
        }
        (next, vacated)
    }
}
