//! Sums over nodes, for the cluster and for each partition.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Gres, Info, Memo, Node, State};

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

/// Running totals, to which nodes can be added and from which they can be taken again.
#[derive(Debug, Clone, Default)]
pub struct Tally {
    cluster: Sums,
    partitions: BTreeMap<String, Sums>,
}

impl Tally {
    pub fn of<'a>(nodes: impl Iterator<Item = &'a Node>) -> Self {
        let mut counts = Memo::default();
        for node in nodes {
            *counts.get(&node.info, |_| 0) += 1;
        }

        let mut tally = Self::default();
        for (info, count) in counts.into_values() {
            tally.add(info, count);
        }
        tally
    }

    /// Adds `count` nodes with this description. A negative count takes them out.
    pub fn add(&mut self, info: &Info, count: i64) {
        let share = Share::of(info);
        let is_open = |partition: &String| !info.closed_partitions.contains(partition);

        let is_reachable = info.partitions.is_empty() || info.partitions.iter().any(is_open);
        self.cluster.add(&share, is_reachable, count);

        for partition in &info.partitions {
            match self.partitions.get_mut(partition) {
                Some(sums) => sums.add(&share, is_open(partition), count),
                None => {
                    let sums = self.partitions.entry(partition.clone()).or_default();
                    sums.add(&share, is_open(partition), count);
                }
            }
        }
    }

    /// Each node counts once, however many partitions it is in.
    pub fn cluster(&self) -> Totals {
        self.cluster.totals()
    }

    /// Whether jobs can start on none of the partition's nodes, since it is down or inactive.
    pub fn is_closed(&self, partition: &str) -> bool {
        let sums = self.partitions.get(partition);
        sums.is_some_and(|sums| sums.open_nodes == 0)
    }

    /// By name.
    pub fn partitions(&self) -> impl Iterator<Item = (&str, Totals)> {
        let in_use = self.partitions.iter().filter(|(_, sums)| sums.nodes() > 0);
        in_use.map(|(name, sums)| (name.as_str(), sums.totals()))
    }
}

/// What one node adds to the sums.
struct Share<'a> {
    state: State,
    cpus: Amounts,
    memory_mb: Amounts,
    gpus: Vec<(Option<&'a str>, Amounts)>,
}

impl<'a> Share<'a> {
    fn of(info: &'a Info) -> Self {
        let state = info.state();
        if state == State::Future {
            return Self {
                state,
                cpus: Amounts::default(),
                memory_mb: Amounts::default(),
                gpus: Vec::new(),
            };
        }

        let is_usable = info.is_usable();
        let amounts = |total: Option<u64>, allocated: Option<u64>, free: Option<u64>| Amounts {
            total: total.unwrap_or(0),
            usable: total.filter(|_| is_usable).unwrap_or(0),
            allocated: allocated.unwrap_or(0),
            free: free.filter(|_| state.takes_jobs()).unwrap_or(0),
        };

        let gpus = info.gres_use(Gres::GPU).into_iter();
        Self {
            state,
            cpus: amounts(info.cpus, info.cpus_allocated, info.free_cpus()),
            memory_mb: amounts(
                info.memory_mb,
                info.memory_allocated_mb,
                info.free_memory_mb(),
            ),
            gpus: gpus
                .map(|row| {
                    (
                        row.kind,
                        amounts(Some(row.total), Some(row.allocated), Some(row.free)),
                    )
                })
                .collect(),
        }
    }
}

#[derive(Debug, Clone, Default)]
struct Sums {
    nodes_by_state: [i64; State::ALL.len()],
    open_nodes: i64,
    cpus: AmountSums,
    memory_mb: AmountSums,
    /// For each type, how many nodes have it, and their sums.
    gpus: Vec<(Option<String>, i64, AmountSums)>,
}

impl Sums {
    /// Where no job can start, since the partition is closed, nothing is usable or free.
    fn add(&mut self, share: &Share<'_>, is_open: bool, count: i64) {
        self.nodes_by_state[share.state as usize] += count;
        if is_open {
            self.open_nodes += count;
        }
        self.cpus.add(share.cpus, is_open, count);
        self.memory_mb.add(share.memory_mb, is_open, count);

        for &(kind, amounts) in &share.gpus {
            let found = self
                .gpus
                .binary_search_by(|(known, ..)| known.as_deref().cmp(&kind));
            let index = found.unwrap_or_else(|index| {
                self.gpus
                    .insert(index, (kind.map(str::to_owned), 0, AmountSums::default()));
                index
            });

            let (_, nodes, sums) = &mut self.gpus[index];
            *nodes += count;
            sums.add(amounts, is_open, count);
        }
    }

    fn nodes(&self) -> u64 {
        self.nodes_by_state.iter().sum::<i64>().unsigned_abs()
    }

    fn totals(&self) -> Totals {
        let in_state = |state: State| (state, self.nodes_by_state[state as usize].unsigned_abs());
        let present = self.gpus.iter().filter(|(_, nodes, _)| *nodes > 0);

        Totals {
            nodes: self.nodes(),
            states: State::ALL.map(in_state).into(),
            cpus: self.cpus.amounts(),
            memory_mb: self.memory_mb.amounts(),
            gpus: present
                .map(|(kind, _, sums)| GpuTotals {
                    kind: kind.clone(),
                    amounts: sums.amounts(),
                })
                .collect(),
        }
    }
}

/// Wide enough that no inventory overflows it, so taking a node out undoes adding it.
#[derive(Debug, Clone, Copy, Default)]
struct AmountSums {
    total: i128,
    usable: i128,
    allocated: i128,
    free: i128,
}

impl AmountSums {
    fn add(&mut self, each: Amounts, is_open: bool, count: i64) {
        let times = |amount: u64| i128::from(amount) * i128::from(count);
        self.total += times(each.total);
        self.allocated += times(each.allocated);
        if is_open {
            self.usable += times(each.usable);
            self.free += times(each.free);
        }
    }

    fn amounts(self) -> Amounts {
        let narrow = |sum: i128| u64::try_from(sum).unwrap_or(u64::MAX);
        Amounts {
            total: narrow(self.total),
            usable: narrow(self.usable),
            allocated: narrow(self.allocated),
            free: narrow(self.free),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inventory::{Base, GresList, Words};

    fn idle_in(partitions: &[&str]) -> Info {
        let partitions = Words::new(partitions.iter().copied()).unwrap();
        Info {
            base: Base::Idle,
            cpus: Some(8),
            partitions,
            ..Info::default()
        }
    }

    #[test]
    fn a_closed_partition_has_nothing_free() {
        let closed_partitions = Words::new(["old"]).unwrap();
        let mut tally = Tally::default();
        tally.add(
            &Info {
                closed_partitions: closed_partitions.clone(),
                ..idle_in(&["old"])
            },
            1,
        );
        tally.add(
            &Info {
                closed_partitions,
                ..idle_in(&["new", "old"])
            },
            1,
        );

        let free: Vec<_> = tally
            .partitions()
            .map(|(name, totals)| (name, totals.cpus.free))
            .collect();
        assert_eq!(free, [("new", 8), ("old", 0)]);
        assert!(tally.is_closed("old") && !tally.is_closed("new"));
        assert_eq!(
            tally.cluster().cpus,
            Amounts {
                total: 16,
                usable: 8,
                allocated: 0,
                free: 8
            }
        );
    }

    #[test]
    fn nodes_that_are_taken_out_leave_no_trace() {
        let gres = GresList::new(Gres::parse_list("gpu:a100:4").unwrap()).unwrap();
        let gpu_node = Info {
            gres,
            ..idle_in(&["gpu"])
        };

        let mut tally = Tally::default();
        tally.add(&idle_in(&["batch"]), 2);
        let before = tally.cluster();
        tally.add(&gpu_node, 3);
        assert_eq!(tally.cluster().gpus[0].amounts.free, 12);

        tally.add(&gpu_node, -3);
        assert_eq!(tally.cluster(), before);
        assert_eq!(tally.partitions().count(), 1);
    }
}
