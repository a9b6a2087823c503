//! Places a step on what its job's other steps have left free, as Slurm 22.05 does.

use std::{cmp::Reverse, collections::BTreeSet};

use wikigate_wire::launch::{MAX_RANKS_PER_NODE, NodeCapacity, StepShare};

/// What a step asks of its job. Nodes are given by their positions in the job.
#[derive(Debug, Clone, Hash)]
pub(super) struct Demand {
    pub tasks: Tasks,
    pub least_nodes: usize,
    pub most_nodes: usize,
    pub required: BTreeSet<usize>,
    pub excluded: BTreeSet<usize>,
    pub cpus_per_task: u32,
    /// The step takes only its tasks' CPUs, and not all that the job has on its nodes.
    pub is_exact: bool,
    pub overcommits: bool,
    pub overlaps: bool,
    pub memory: Memory,
    pub gpus: Option<Gpus>,
}

#[derive(Debug, Clone, Copy, Hash)]
pub(super) enum Tasks {
    Total(u32),
    PerNode(u32),
    /// As many as the job has on each node, if their CPUs allow.
    AsInJob,
    /// As many as each node's CPUs allow.
    Filling,
}

/// In megabytes.
#[derive(Debug, Clone, Copy, Hash)]
pub(super) enum Memory {
    PerNode(u64),
    PerCpu(u64),
}

#[derive(Debug, Clone, Copy, Hash)]
pub(super) enum Gpus {
    Total(u32),
    PerNode(u32),
    PerTask(u32),
}

/// What is left of one of the job's nodes.
#[derive(Debug, Clone)]
pub(super) struct FreeNode {
    capacity: NodeCapacity,
    cpus: BTreeSet<u32>,
    gpus: BTreeSet<u32>,
    used_memory_mb: u64,
}

/// A node that could take some of the step.
struct Candidate<'a> {
    position: usize,
    free: &'a FreeNode,
    /// How many tasks it has CPUs for.
    room: u32,
    /// How many tasks it can take, with any overcommitment.
    limit: u32,
}

impl FreeNode {
    pub fn idle(capacity: NodeCapacity) -> Self {
        Self {
            capacity,
            cpus: (0..capacity.cpus).collect(),
            gpus: (0..capacity.gpus).collect(),
            used_memory_mb: 0,
        }
    }

    pub fn take(&mut self, share: &StepShare) {
        match &share.cpus {
            Some(taken) => taken.iter().for_each(|cpu| _ = self.cpus.remove(cpu)),
            None => self.cpus.clear(),
        }
        for gpu in share.gpus.iter().flatten() {
            self.gpus.remove(gpu);
        }
        self.used_memory_mb = self.used_memory_mb.saturating_add(share.memory_mb);
    }

    fn is_idle(&self) -> bool {
        self.cpus.len() == self.capacity.cpus as usize
    }

    /// A job that has set no memory aside has no limit.
    fn memory_mb(&self) -> u64 {
        match self.capacity.memory_mb {
            0 => u64::MAX,
            all => all.saturating_sub(self.used_memory_mb),
        }
    }
}

impl Demand {
    /// `None` if the step does not fit. Otherwise the shares are in the order of the nodes.
    pub fn place(&self, nodes: &[FreeNode]) -> Option<Vec<StepShare>> {
        let candidates = nodes.iter().enumerate();
        let mut candidates = Vec::from_iter(
            candidates.filter_map(|(position, free)| self.candidate(position, free)),
        );

        let count = candidates.len().min(self.most_nodes);
        let is_optional = |node: &Candidate| !self.required.contains(&node.position);
        let required = candidates.iter().filter(|node| !is_optional(node)).count();
        if count < self.least_nodes || required < self.required.len() || count < required {
            return None;
        }

        // Idle nodes come first, so that steps spread out. If those are too small, the largest do.
        candidates.sort_by_key(|node| (is_optional(node), !node.free.is_idle()));
        self.place_on(&mut candidates[..count]).or_else(|| {
            let size = |node: &Candidate| Reverse((node.limit, node.free.gpus.len()));
            candidates.sort_by_key(|node| (is_optional(node), size(node)));
            self.place_on(&mut candidates[..count])
        })
    }

    fn candidate<'a>(&self, position: usize, free: &'a FreeNode) -> Option<Candidate<'a>> {
        let has_cpus = !free.cpus.is_empty() && (self.is_exact || free.is_idle());
        if !has_cpus || self.excluded.contains(&position) {
            return None;
        }

        let by_memory = match self.memory {
            Memory::PerNode(wanted) if wanted > free.memory_mb() => return None,
            Memory::PerNode(_) => None,
            Memory::PerCpu(each) => free
                .memory_mb()
                .checked_div(each.saturating_mul(self.cpus_per_task.into())),
        };
        let free_gpus = free.gpus.len() as u32;
        let by_gpus = match self.gpus {
            Some(Gpus::PerNode(wanted)) if wanted > free_gpus => return None,
            Some(Gpus::PerTask(each)) => free_gpus.checked_div(each).map(u64::from),
            _ => None,
        };
        let bounds = by_memory.into_iter().chain(by_gpus);
        let bound = bounds.fold(MAX_RANKS_PER_NODE.into(), u64::min) as u32;

        let room = (free.cpus.len() as u32 / self.cpus_per_task).min(bound);
        let limit = if self.overcommits { bound } else { room };
        (limit >= self.least_tasks_on(free)).then_some(Candidate {
            position,
            free,
            room,
            limit,
        })
    }

    fn least_tasks_on(&self, node: &FreeNode) -> u32 {
        let filling = (node.capacity.cpus / self.cpus_per_task).max(1);
        match self.tasks {
            Tasks::Total(_) => 1,
            Tasks::PerNode(each) => each,
            Tasks::AsInJob => node.capacity.tasks.clamp(1, filling),
            Tasks::Filling => filling,
        }
    }

    fn place_on(&self, nodes: &mut [Candidate]) -> Option<Vec<StepShare>> {
        nodes.sort_by_key(|node| node.position);

        let mut ranks = Vec::from_iter(nodes.iter().map(|node| self.least_tasks_on(node.free)));
        if let Tasks::Total(total) = self.tasks {
            let left = total.checked_sub(nodes.len() as u32)?;
            let left = deal(left, &mut ranks, |index| nodes[index].room);
            (deal(left, &mut ranks, |index| nodes[index].limit) == 0).then_some(())?;
        }

        let mut dealt_gpus = vec![0; nodes.len()];
        if let Some(Gpus::Total(total)) = self.gpus {
            let free = |index: usize| nodes[index].free.gpus.len() as u32;
            (deal(total, &mut dealt_gpus, free) == 0).then_some(())?;
        }

        let counts = ranks.into_iter().zip(dealt_gpus);
        let shares = nodes.iter().zip(counts);
        Some(
            shares
                .map(|(node, (ranks, gpus))| self.share(node, ranks, gpus))
                .collect(),
        )
    }

    fn share(&self, node: &Candidate, ranks: u32, dealt_gpus: u32) -> StepShare {
        let lowest =
            |free: &BTreeSet<u32>, count| free.iter().copied().take(count as usize).collect();
        let cpus = ranks.saturating_mul(self.cpus_per_task);
        let takes_all = node.free.is_idle() && (!self.is_exact || cpus >= node.free.capacity.cpus);
        let gpus = self.gpus.map(|gpus| match gpus {
            Gpus::Total(_) => dealt_gpus,
            Gpus::PerNode(count) => count,
            Gpus::PerTask(each) => each.saturating_mul(ranks),
        });

        StepShare {
            node: node.position as u32,
            ranks,
            cpus: (!takes_all).then(|| lowest(&node.free.cpus, cpus)),
            overlaps: self.overlaps,
            memory_mb: match self.memory {
                Memory::PerNode(megabytes) => megabytes,
                Memory::PerCpu(each) => each.saturating_mul(cpus.into()),
            },
            gpus: gpus.map(|count| lowest(&node.free.gpus, count)),
        }
    }
}

/// Deals out items one at a time, to each count in turn that is below its limit. Returns how many
/// are left over.
fn deal(mut items: u32, counts: &mut [u32], limit: impl Fn(usize) -> u32) -> u32 {
    let mut open = Vec::from_iter(0..counts.len());
    while items > 0 && !open.is_empty() {
        open.retain(|&index| {
            let takes = items > 0 && counts[index] < limit(index);
            counts[index] += u32::from(takes);
            items -= u32::from(takes);
            takes
        });
    }
    items
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn job(cpus: &[u32]) -> Vec<FreeNode> {
        let node = |&cpus| NodeCapacity {
            tasks: cpus,
            cpus,
            memory_mb: 100,
            gpus: 2,
        };
        cpus.iter().map(node).map(FreeNode::idle).collect()
    }

    fn demand(nodes: usize, tasks: u32) -> Demand {
        Demand {
            tasks: Tasks::Total(tasks),
            least_nodes: nodes,
            most_nodes: nodes,
            required: BTreeSet::new(),
            excluded: BTreeSet::new(),
            cpus_per_task: 1,
            is_exact: true,
            overcommits: false,
            overlaps: false,
            memory: Memory::PerNode(0),
            gpus: None,
        }
    }

    /// Returns each node's position with its ranks.
    fn start(demand: &Demand, nodes: &mut [FreeNode]) -> Option<Vec<(u32, u32)>> {
        let shares = demand.place(nodes)?;
        for share in &shares {
            nodes[share.node as usize].take(share);
        }
        Some(
            shares
                .iter()
                .map(|share| (share.node, share.ranks))
                .collect(),
        )
    }

    #[test]
    fn tasks_are_dealt_to_the_nodes_as_slurm_deals_them() {
        let ranks = |demand| start(&demand, &mut job(&[4, 2, 1]));
        let overcommitting = Demand {
            overcommits: true,
            ..demand(3, 14)
        };

        assert_eq!(ranks(demand(3, 5)).unwrap(), [(0, 2), (1, 2), (2, 1)]);
        assert_eq!(ranks(demand(3, 6)).unwrap(), [(0, 3), (1, 2), (2, 1)]);
        assert_eq!(ranks(overcommitting).unwrap(), [(0, 7), (1, 4), (2, 3)]);
        assert_eq!(ranks(demand(2, 7)), None);
    }

    #[test]
    fn a_step_prefers_an_idle_node_and_unless_it_is_exact_needs_one() {
        let nodes = &mut job(&[4, 4]);
        let whole = Demand {
            is_exact: false,
            ..demand(1, 1)
        };

        assert_eq!(start(&demand(1, 1), nodes).unwrap(), [(0, 1)]);
        assert_eq!(start(&demand(1, 1), nodes).unwrap(), [(1, 1)]);
        assert_eq!(start(&whole, nodes), None);
        assert_eq!(start(&demand(1, 3), nodes).unwrap(), [(0, 3)]);
        assert_eq!(start(&demand(2, 2), nodes), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_cpu_or_gpu_or_megabyte_is_given_to_two_steps(
            cpus in prop::collection::vec(1..6u32, 1..4),
            steps in prop::collection::vec((1..3usize, 0..4u32, 1..3u32, any::<[bool; 2]>(), 0..60u64, 0..3u32), 1..12),
        ) {
            let mut nodes = job(&cpus);
            let mut taken = BTreeSet::new();
            let mut memory = vec![0; cpus.len()];

            for (count, more, cpus_per_task, [is_exact, overcommits], megabytes, gpus) in steps {
                let tasks = count as u32 + more;
                let demand = Demand {
                    cpus_per_task,
                    is_exact,
                    overcommits,
                    memory: Memory::PerNode(megabytes),
                    gpus: Some(Gpus::Total(gpus)),
                    ..demand(count, tasks)
                };
                let Some(shares) = demand.place(&nodes) else { continue };
                prop_assert_eq!(shares.len(), count);
                prop_assert_eq!(shares.iter().map(|share| share.ranks).sum::<u32>(), tasks);

                for share in shares {
                    let node = share.node as usize;
                    let own = share.cpus.clone().unwrap_or_else(|| (0..cpus[node]).collect());
                    prop_assert!(overcommits || own.len() as u32 >= share.ranks * cpus_per_task);
                    prop_assert!(own.iter().all(|&cpu| taken.insert((node, "cpu", cpu))));
                    prop_assert!(share.gpus.iter().flatten().all(|&gpu| taken.insert((node, "gpu", gpu))));

                    memory[node] += share.memory_mb;
                    prop_assert!(memory[node] <= 100);
                    nodes[node].take(&share);
                }
            }
        }
    }
}
