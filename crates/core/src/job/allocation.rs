//! Where a job runs, and what it holds there.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

use crate::{
    hostlist::{Name, fold},
    inventory::Gres,
};

/// An amount of each thing that jobs take.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    pub cpus: u64,
    pub memory_mb: u64,
    pub gres: Vec<Gres>,
}

impl Resources {
    pub fn gpus(&self) -> u64 {
        Gres::total(&self.gres, Gres::GPU, None)
    }

    pub fn add(&mut self, other: &Self) {
        self.cpus = self.cpus.saturating_add(other.cpus);
        self.memory_mb = self.memory_mb.saturating_add(other.memory_mb);
        self.add_gres(&other.gres, 1);
    }

    /// Adds each resource of a list a number of times.
    pub fn add_gres(&mut self, list: &[Gres], times: u64) {
        for added in list {
            let count = added.count.saturating_mul(times);
            let is_same = |gres: &&mut Gres| gres.name == added.name && gres.kind == added.kind;
            match self.gres.iter_mut().find(is_same) {
                Some(gres) => gres.count = gres.count.saturating_add(count),
                None if count > 0 => self.gres.push(Gres {
                    count,
                    ..added.clone()
                }),
                None => {}
            }
        }
    }
}

/// A job's part of one node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub node: Name,
    pub tasks: u64,
    pub resources: Resources,
}

/// A job's shares, one for each node, in natural order. Its JSON form is a store format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation(Vec<Share>);

impl Allocation {
    pub fn new(mut shares: Vec<Share>) -> Self {
        shares.sort_by(|left, right| left.node.cmp(&right.node));
        Self(shares)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Name> {
        self.0.iter().map(|share| &share.node)
    }

    pub fn has(&self, name: &Name) -> bool {
        self.0
            .binary_search_by(|share| share.node.cmp(name))
            .is_ok()
    }

    pub fn hostlist(&self) -> String {
        fold(self.nodes())
    }

    pub fn tasks(&self) -> u64 {
        let counts = self.0.iter().map(|share| share.tasks);
        counts.fold(0, u64::saturating_add)
    }

    pub fn resources(&self) -> Resources {
        let mut total = Resources::default();
        for share in &self.0 {
            total.add(&share.resources);
        }
        total
    }
}

impl Deref for Allocation {
    type Target = [Share];

    fn deref(&self) -> &[Share] {
        &self.0
    }
}

/// Where a scheduler puts a job: nodes in natural order, once each, with a count for each.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TaskList(Vec<(Name, u64)>);

impl TaskList {
    /// Adds up the counts of a node that is named more than once.
    pub fn new(mut parts: Vec<(Name, u64)>) -> Self {
        parts.sort();

        let mut merged: Vec<(Name, u64)> = Vec::with_capacity(parts.len());
        for (name, count) in parts {
            match merged.last_mut() {
                Some((last, sum)) if *last == name => *sum = sum.saturating_add(count),
                _ => merged.push((name, count)),
            }
        }
        Self(merged)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Name> {
        self.0.iter().map(|(name, _)| name)
    }

    pub fn has(&self, name: &Name) -> bool {
        self.0
            .binary_search_by(|(listed, _)| listed.cmp(name))
            .is_ok()
    }

    pub fn hostlist(&self) -> String {
        fold(self.nodes())
    }

    pub fn tasks(&self) -> u64 {
        let counts = self.0.iter().map(|(_, count)| *count);
        counts.fold(0, u64::saturating_add)
    }

    /// Whether all nodes have the same count.
    pub fn is_even(&self) -> bool {
        self.0.windows(2).all(|pair| pair[0].1 == pair[1].1)
    }
}

impl Deref for TaskList {
    type Target = [(Name, u64)];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
