use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{Base, Gauges, Info, Invalid, Node, Pool, Snapshot, snapshot::Place};
use crate::hostlist::{Folder, Hostlist, MAX_NODES, Name};

/// What happens to one node. `before` is `None` for a new node, and `after` for a removed one.
#[derive(Debug, Clone)]
pub struct Step {
    pub name: Name,
    pub before: Option<Arc<Info>>,
    pub after: Option<Arc<Info>>,
    /// `None` keeps the gauges.
    pub gauges: Option<Gauges>,
    pub updated_at: i64,
}

impl Step {
    /// False where only gauges move.
    pub fn is_stored(&self) -> bool {
        address(self.before.as_ref()) != address(self.after.as_ref())
    }

    /// Whether a scheduler that asks only for what changed needs this node's size.
    pub fn resizes(&self) -> bool {
        let size = |info: &Info| (info.cpus, info.memory_mb, info.disk_mb, info.base == Base::Future);
        match (&self.before, &self.after) {
            (Some(before), Some(after)) => size(before) != size(after) || before.partitions != after.partitions,
            (None, after) => after.is_some(),
            (_, None) => false,
        }
    }
}

fn address(info: Option<&Arc<Info>>) -> usize {
    info.map_or(0, |info| Arc::as_ptr(info).addr())
}

/// The stored form of a change: these nodes now have this description or, without one, are gone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Delta {
    pub nodes: String,
    pub info: Option<Arc<Info>>,
    pub updated_at: i64,
}

impl Delta {
    /// Folds nodes that have the same description and time.
    pub fn fold<'a>(nodes: impl Iterator<Item = (&'a Name, Option<&'a Arc<Info>>, i64)>) -> Vec<Self> {
        let mut places = HashMap::default();
        let mut folds: Vec<(Folder, _, _)> = Vec::new();
        for (name, info, updated_at) in nodes {
            let place = *places.entry((address(info), updated_at)).or_insert(folds.len());
            if place == folds.len() {
                folds.push((Folder::default(), info.cloned(), updated_at));
            }
            folds[place].0.push(name);
        }
        folds.into_iter().map(|(names, info, updated_at)| Self { nodes: names.finish(), info, updated_at }).collect()
    }

    pub fn count(&self) -> usize {
        self.nodes.parse::<Hostlist>().map_or(0, |nodes| nodes.count())
    }

    /// A whole inventory.
    pub fn of_snapshot(snapshot: &Snapshot) -> Vec<Self> {
        Self::fold(snapshot.nodes().map(|node| (&node.name, Some(&node.info), node.updated_at)))
    }
}

/// A change to a snapshot, worked out in full but not yet made. Steps are in natural order.
#[derive(Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
}

impl Plan {
    pub fn stored(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| step.is_stored())
    }

    pub fn deltas(&self) -> Vec<Delta> {
        Delta::fold(self.stored().map(|step| (&step.name, step.after.as_ref(), step.updated_at)))
    }

    /// Reads stored deltas back, oldest first.
    pub fn replay<'a>(
        snapshot: &Snapshot,
        pool: &mut Pool,
        deltas: impl IntoIterator<Item = &'a Delta>,
    ) -> Result<Self, Invalid> {
        let mut steps = Vec::new();
        for delta in deltas {
            let after = delta.info.as_deref().map(|info| pool.share(info.clone()));
            let step =
                |name| Step { name, before: None, after: after.clone(), gauges: None, updated_at: delta.updated_at };
            steps.extend(delta.nodes.parse::<Hostlist>()?.names().into_iter().map(step));
        }
        steps.sort_by(|a, b| a.name.cmp(&b.name));
        steps.dedup_by(|later, earlier| {
            let repeated = later.name == earlier.name;
            if repeated {
                std::mem::swap(later, earlier);
            }
            repeated
        });
        let mut cursor = (0, 0);
        for step in &mut steps {
            step.before = snapshot.find(&step.name, &mut cursor).map(|(_, node)| node.info.clone());
        }
        Ok(Self { steps })
    }
}

/// Builds a [`Plan`], doing the work for each distinct description once.
pub struct Planner<'a> {
    snapshot: &'a Snapshot,
    pool: &'a mut Pool,
    now: i64,
    cursor: Place,
    results: HashMap<(usize, usize), Arc<Info>>,
    steps: Vec<Step>,
}

impl<'a> Planner<'a> {
    pub fn new(snapshot: &'a Snapshot, pool: &'a mut Pool, now: i64) -> Self {
        Self { snapshot, pool, now, cursor: (0, 0), results: HashMap::default(), steps: Vec::new() }
    }

    pub fn snapshot(&self) -> &'a Snapshot {
        self.snapshot
    }

    pub fn now(&self) -> i64 {
        self.now
    }

    /// Creates or changes a node, at most once in a plan. `change` is told whether the node is new.
    /// Calls with the same `rule` must make the same change, since its results are reused.
    pub fn set(&mut self, name: &Name, gauges: Option<Gauges>, rule: usize, change: impl FnOnce(&mut Info, bool)) {
        let node = self.snapshot.find(name, &mut self.cursor).map(|(_, node)| node);
        let before = node.map(|node| &node.info);
        let after = self.results.entry((rule, address(before))).or_insert_with(|| {
            let mut info = before.map(|info| Info::clone(info)).unwrap_or_default();
            change(&mut info, before.is_none());
            before.filter(|before| ***before == info).cloned().unwrap_or_else(|| self.pool.share(info))
        });
        let unchanged = node.filter(|node| Arc::ptr_eq(&node.info, after));
        if unchanged.is_none_or(|node| gauges.is_some_and(|gauges| gauges != node.gauges)) {
            let updated_at = unchanged.map_or(self.now, |node| node.updated_at);
            let (before, after) = (before.cloned(), Some(after.clone()));
            self.steps.push(Step { name: name.clone(), before, after, gauges, updated_at });
        }
    }

    pub fn remove(&mut self, node: &Node) {
        let (name, before) = (node.name.clone(), Some(node.info.clone()));
        self.steps.push(Step { name, before, after: None, gauges: None, updated_at: self.now });
    }

    /// Removes each node that is not among the sorted `names` and for which `may_go` holds.
    pub fn prune<'n>(&mut self, names: impl Iterator<Item = &'n Name>, may_go: impl Fn(&Node) -> bool) {
        let mut names = names.peekable();
        for node in self.snapshot.nodes() {
            while names.next_if(|name| **name != node.name && **name < node.name).is_some() {}
            if names.next_if(|name| **name == node.name).is_none() && may_go(node) {
                self.remove(node);
            }
        }
    }

    pub fn finish(mut self) -> Result<Plan, Invalid> {
        let added = self.steps.iter().filter(|step| step.before.is_none()).count();
        let removed = self.steps.iter().filter(|step| step.after.is_none()).count();
        if self.snapshot.count() + added > MAX_NODES + removed {
            return Err(Invalid("the inventory would hold more nodes than the limit of 2,000,000".into()));
        }
        if !self.steps.is_sorted_by(|a, b| a.name < b.name) {
            self.steps.sort_by(|a, b| a.name.cmp(&b.name));
        }
        Ok(Plan { steps: self.steps })
    }
}
