//! A change to the inventory, worked out in full before anything is stored.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Delta, Gauges, Info, Node, Pool, Snapshot, Step, snapshot::Cursor, step::address};
use crate::{
    hostlist::{self, Hostlist, MAX_NODES, Name},
    time::UnixSeconds,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the inventory would hold more nodes than the limit of 2,000,000")]
pub struct TooManyNodes;

/// The steps of one change, in natural order.
#[derive(Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
}

impl Plan {
    pub fn stored(&self) -> impl Iterator<Item = &Step> + Clone {
        self.steps.iter().filter(|step| step.is_stored())
    }

    pub fn deltas(&self) -> Vec<Delta> {
        Delta::fold(
            self.stored()
                .map(|step| (&step.name, step.after.as_ref(), step.updated_at)),
        )
    }

    /// The plan that stored deltas, oldest first, make of a snapshot.
    pub fn replay<'a>(
        snapshot: &Snapshot,
        pool: &mut Pool,
        deltas: impl IntoIterator<Item = &'a Delta>,
    ) -> Result<Self, hostlist::Error> {
        let mut steps = Vec::new();
        for delta in deltas {
            let after = delta.info.as_ref().map(|info| pool.share_again(info));
            for name in delta.nodes.parse::<Hostlist>()?.names() {
                let after = after.clone();
                steps.push(Step {
                    name,
                    before: None,
                    after,
                    gauges: None,
                    updated_at: delta.updated_at,
                });
            }
        }

        // The sort is stable, so of the steps for one node the newest comes last, and is kept.
        steps.sort_by(|a, b| a.name.cmp(&b.name));
        steps.dedup_by(|newer, older| {
            let is_repeat = newer.name == older.name;
            if is_repeat {
                std::mem::swap(newer, older);
            }
            is_repeat
        });

        let mut cursor = Cursor::default();
        for step in &mut steps {
            let found = snapshot.find(&step.name, &mut cursor);
            step.before = found.map(|(_, node)| node.info.clone());
        }
        Ok(Self { steps })
    }
}

/// Builds a [`Plan`], and does the work for each distinct description once.
pub struct Planner<'a> {
    snapshot: &'a Snapshot,
    pool: &'a mut Pool,
    now: UnixSeconds,
    cursor: Cursor,
    /// What each rule makes of each description, by the description's address.
    results: HashMap<(usize, usize), Arc<Info>>,
    steps: Vec<Step>,
}

impl<'a> Planner<'a> {
    pub fn new(snapshot: &'a Snapshot, pool: &'a mut Pool, now: UnixSeconds) -> Self {
        Self {
            snapshot,
            pool,
            now,
            cursor: Cursor::default(),
            results: HashMap::default(),
            steps: Vec::new(),
        }
    }

    pub fn snapshot(&self) -> &'a Snapshot {
        self.snapshot
    }

    pub fn now(&self) -> UnixSeconds {
        self.now
    }

    /// Creates or changes a node, at most once in a plan. `change` is told whether the node is new.
    ///
    /// Calls with the same `rule` number must make the same change, since its results are reused.
    pub fn set(
        &mut self,
        name: &Name,
        gauges: Option<Gauges>,
        rule: usize,
        change: impl FnOnce(&mut Info, bool),
    ) {
        let node = self
            .snapshot
            .find(name, &mut self.cursor)
            .map(|(_, node)| node);
        let before = node.map(|node| &node.info);

        let after = self
            .results
            .entry((rule, address(before)))
            .or_insert_with(|| {
                let mut info = before.map(|info| Info::clone(info)).unwrap_or_default();
                change(&mut info, before.is_none());
                match before {
                    Some(before) if **before == info => before.clone(),
                    _ => self.pool.share(info),
                }
            });

        let mut updated_at = self.now;
        if let Some(unchanged) = node.filter(|node| Arc::ptr_eq(&node.info, after)) {
            if gauges.is_none_or(|gauges| gauges == unchanged.gauges) {
                return;
            }
            updated_at = unchanged.updated_at;
        }

        let after = Some(after.clone());
        self.steps.push(Step {
            name: name.clone(),
            before: before.cloned(),
            after,
            gauges,
            updated_at,
        });
    }

    pub fn remove(&mut self, node: &Node) {
        self.steps.push(Step {
            name: node.name.clone(),
            before: Some(node.info.clone()),
            after: None,
            gauges: None,
            updated_at: self.now,
        });
    }

    /// Removes each node that is not among the sorted `names` and for which `may_go` holds.
    pub fn prune<'n>(
        &mut self,
        names: impl Iterator<Item = &'n Name>,
        may_go: impl Fn(&Node) -> bool,
    ) {
        let mut names = names.peekable();
        for node in self.snapshot.nodes() {
            // Equality is much cheaper than natural order, and most names are equal.
            while names
                .next_if(|name| **name != node.name && **name < node.name)
                .is_some()
            {}

            let is_named = names.next_if(|name| **name == node.name).is_some();
            if !is_named && may_go(node) {
                self.remove(node);
            }
        }
    }

    pub fn finish(mut self) -> Result<Plan, TooManyNodes> {
        let added = self
            .steps
            .iter()
            .filter(|step| step.before.is_none())
            .count();
        let removed = self
            .steps
            .iter()
            .filter(|step| step.after.is_none())
            .count();
        if self.snapshot.count() + added > MAX_NODES + removed {
            return Err(TooManyNodes);
        }

        if !self.steps.is_sorted_by(|a, b| a.name < b.name) {
            self.steps.sort_by(|a, b| a.name.cmp(&b.name));
        }
        Ok(Plan { steps: self.steps })
    }
}
