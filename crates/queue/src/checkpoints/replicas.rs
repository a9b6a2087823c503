//! Which nodes must keep which checkpoints.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use wikigate_core::{hostlist::Name, job::JobId};
use wikigate_wire::checkpoint::CheckpointAccess;

use crate::Record;

type Copies = BTreeMap<Name, Vec<CheckpointAccess>>;

#[derive(Default)]
pub(crate) struct Replicas {
    by_job: HashMap<JobId, Copies>,
    by_node: HashMap<Name, BTreeSet<JobId>>,
}

impl Replicas {
    pub fn on(&self, node: &Name) -> Vec<CheckpointAccess> {
        let jobs = self.by_node.get(node).into_iter().flatten();
        let kept = jobs.filter_map(|id| self.by_job.get(id)?.get(node));
        kept.flatten().cloned().collect()
    }

    /// Follows a job's record. Returns the nodes for which something has changed.
    pub fn update(&mut self, id: JobId, record: Option<&Record>) -> Vec<Name> {
        let before = self.by_job.remove(&id).unwrap_or_default();
        let after = record.map(copies_of).unwrap_or_default();

        let nodes = before.keys().chain(after.keys());
        let changed: Vec<_> = nodes
            .filter(|node| before.get(*node) != after.get(*node))
            .cloned()
            .collect();
        for node in &changed {
            let jobs = self.by_node.entry(node.clone()).or_default();
            match after.contains_key(node) {
                true => jobs.insert(id),
                false => jobs.remove(&id),
            };
        }

        if !after.is_empty() {
            self.by_job.insert(id, after);
        }
        changed
    }
}

fn copies_of(record: &Record) -> Copies {
    let complete = record.checkpoints.complete.iter();
    let complete = complete.map(|checkpoint| (checkpoint.number, &checkpoint.layout));
    let begun = record.run().and_then(|run| run.checkpoints.open_round());
    let begun = begun.map(|latest| (latest.rounds.number, &latest.layout));

    let mut copies = Copies::new();
    for (number, layout) in complete.chain(begun) {
        let keepers = layout
            .members
            .iter()
            .flat_map(|member| [&member.node, &member.partner]);
        for node in keepers.collect::<BTreeSet<_>>() {
            let access = CheckpointAccess {
                user: record.user.clone(),
                ..layout.access(record.id(), number)
            };
            copies.entry(node.clone()).or_default().push(access);
        }
    }
    copies
}
