use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Info, Memo, Node, State};

/// Nodes by state, and their capacity. `future` nodes add no capacity.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Totals {
    pub nodes: u64,
    /// Nodes in each state.
    #[schema(value_type = BTreeMap<String, u64>)]
    pub states: BTreeMap<State, u64>,
    pub cpus: Amounts,
    pub memory_mb: Amounts,
    pub gpus: Vec<GpuTotals>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Amounts {
    pub total: u64,
    /// On nodes that are up, and neither drained nor set aside.
    pub usable: u64,
    /// Held by jobs, on any node.
    pub allocated: u64,
    /// What a job could be given now.
    pub free: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct GpuTotals {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    #[serde(flatten)]
    pub amounts: Amounts,
}

/// The totals of the cluster, in which each node counts once, and of each partition.
pub fn totals<'a>(nodes: impl Iterator<Item = &'a Node>) -> (Totals, BTreeMap<String, Totals>) {
    let mut counts = Memo::default();
    nodes.for_each(|node| *counts.get(&node.info, |_| 0) += 1);
    let empty = Totals { states: State::ALL.map(|state| (state, 0)).into(), ..Totals::default() };
    let (mut cluster, mut partitions) = (empty.clone(), BTreeMap::new());
    for (info, count) in counts.into_values() {
        cluster.add(info, count);
        for partition in &info.partitions {
            partitions.entry(partition.clone()).or_insert_with(|| empty.clone()).add(info, count);
        }
    }
    (cluster, partitions)
}

impl Totals {
    fn add(&mut self, info: &Info, count: u64) {
        let state = info.state();
        self.nodes += count;
        *self.states.entry(state).or_default() += count;
        if state == State::Future {
            return;
        }
        let add = |sums: &mut Amounts, total: Option<u64>, allocated: Option<u64>, free: Option<u64>| {
            for (sum, each) in [
                (&mut sums.total, total),
                (&mut sums.usable, total.filter(|_| info.is_usable())),
                (&mut sums.allocated, allocated),
                (&mut sums.free, free.filter(|_| state.takes_jobs())),
            ] {
                *sum = sum.saturating_add(each.unwrap_or(0).saturating_mul(count));
            }
        };
        add(&mut self.cpus, info.cpus, info.cpus_allocated, info.free_cpus());
        add(&mut self.memory_mb, info.memory_mb, info.memory_allocated_mb, info.free_memory_mb());
        for (gres, used) in info.gres_use().into_iter().filter(|(gres, _)| gres.name == "gpu") {
            let at = self.gpus.binary_search_by(|gpus| gpus.kind.cmp(&gres.kind)).unwrap_or_else(|at| {
                self.gpus.insert(at, GpuTotals { kind: gres.kind.clone(), amounts: Amounts::default() });
                at
            });
            let free = (info.gres_allocated.is_some() || state == State::Idle).then_some(gres.count - used);
            add(&mut self.gpus[at].amounts, Some(gres.count), Some(used), free);
        }
    }
}
