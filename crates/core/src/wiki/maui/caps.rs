//! A partition's limit on its jobs' CPUs on each node (`MaxCPUsPerNode`), put to Maui as disk.
//!
//! A class's slots will not do, since Maui does not count them when it reserves nodes.

use crate::{
    inventory::Node,
    job::{Site, placement::Room},
};

/// The partitions whose limits Maui counts, with those limits. A node has only one disk, so they share no node.
#[derive(Default)]
pub(super) struct CpuCaps<'a>(Vec<(&'a str, u64)>);

impl<'a> CpuCaps<'a> {
    pub fn of(nodes: &[&Node], site: &'a Site) -> Self {
        let mut caps = Self::default();
        for (name, rules) in &site.partitions {
            let is_taken =
                |node: &&Node| node.info.partitions.contains(name) && caps.on(node).is_some();
            if let Some(cap) = rules.max_cpus_per_node
                && !nodes.iter().any(is_taken)
            {
                caps.0.push((name, cap));
            }
        }
        caps
    }

    /// Whether every node's disk is its true one.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of_partition(&self, partition: &str) -> Option<(&'a str, u64)> {
        self.0.iter().copied().find(|(name, _)| *name == partition)
    }

    /// The node's configured and free disk, if they stand for a limit.
    pub fn disk(&self, node: &Node, room: &Room<'_>) -> Option<(u64, u64)> {
        let (partition, cap) = self.on(node)?;
        Some((cap, cap.saturating_sub(room.cpus_held_by(partition))))
    }

    fn on(&self, node: &Node) -> Option<(&'a str, u64)> {
        let mut partitions = node.info.partitions.iter();
        partitions.find_map(|name| self.of_partition(name))
    }
}
