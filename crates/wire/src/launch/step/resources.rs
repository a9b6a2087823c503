//! What a job has for its steps, and the part of it that one step takes.

use serde::{Deserialize, Serialize};

/// The most ranks of one step on one node.
pub const MAX_RANKS_PER_NODE: u32 = 4096;

/// What a job has on each of its nodes. It is empty under a gateway or an agent of release 0.2.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    pub hostlist: String,
    pub cpus_per_task: u32,
    /// Runs of equal nodes, with the length of each.
    runs: Vec<(NodeCapacity, u32)>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeCapacity {
    pub tasks: u32,
    pub cpus: u32,
    /// It is 0 if the job has set none aside.
    pub memory_mb: u64,
    pub gpus: u32,
}

/// A step's part of one node. Nodes, CPUs and GPUs are given by their positions among the job's.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StepShare {
    pub node: u32,
    pub ranks: u32,
    /// `None` is all of them.
    pub cpus: Option<Vec<u32>>,
    /// Other steps may have the same CPUs, so the step is not bound to them.
    pub overlaps: bool,
    pub memory_mb: u64,
    /// With `None`, the step sees all of them, and keeps none from other steps.
    pub gpus: Option<Vec<u32>>,
}

impl Capacity {
    pub fn new(
        hostlist: String,
        cpus_per_task: u32,
        nodes: impl IntoIterator<Item = NodeCapacity>,
    ) -> Self {
        let mut runs: Vec<(NodeCapacity, u32)> = Vec::new();
        for node in nodes {
            match runs.last_mut() {
                Some((last, length)) if *last == node => *length += 1,
                _ => runs.push((node, 1)),
            }
        }

        Self {
            hostlist,
            cpus_per_task,
            runs,
        }
    }

    /// In the order of the hostlist.
    pub fn nodes(&self) -> impl Iterator<Item = NodeCapacity> {
        self.runs
            .iter()
            .flat_map(|&(node, length)| (0..length).map(move |_| node))
    }
}
