//! A job as tasks that Maui can count and place.

use super::SWAP_PER_GPU;
use crate::{
    hostlist::Name,
    job::placement::{NodeClass, Room, When},
};

#[derive(Debug, Clone, Default)]
pub(super) struct Offer<'a> {
    pub class: Option<String>,
    /// The job's partition and its limit on CPUs, if Maui counts that.
    pub cpu_cap: Option<(&'a str, u64)>,
    pub features: Vec<String>,
    pub task: Task,
    pub tasks: u64,
    /// Each task goes on a node of its own.
    pub is_per_node: bool,
    /// The memory and disk that a node must have.
    pub min_memory_mb: u64,
    pub min_disk_mb: u64,
    /// The nodes that Maui may choose from, where the attributes above would let it choose wrongly. A node takes one task
    /// for each time that it is named.
    pub hosts: Vec<&'a Name>,
}

/// What Maui sets aside for one task.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Task {
    pub cpus: u64,
    pub memory_mb: u64,
    pub swap: u64,
}

impl<'a> Offer<'a> {
    /// How many of the tasks Maui sees room for on a node.
    pub fn tasks_fitting(&self, kind: &NodeClass<'_>, room: &Room<'_>, when: When) -> u64 {
        if room.memory_mb < self.min_memory_mb || room.disk_mb < self.min_disk_mb {
            return 0;
        }

        let (cpus, memory_mb) = match when {
            When::Now => (room.free_cpus, room.free_memory_mb),
            When::Empty => (kind.cpus, room.memory_mb),
        };
        let gpus = match when {
            _ if self.task.swap == 0 => 0,
            When::Now => kind.free_gpus(room),
            When::Empty => kind.gpus(),
        };

        let by_cpus = cpus.checked_div(self.task.cpus);
        let by_disk = self.cpu_cap.and_then(|(partition, cap)| {
            let left = match when {
                When::Now => cap.saturating_sub(room.cpus_held_by(partition)),
                When::Empty => cap,
            };
            left.checked_div(self.disk())
        });
        let by_memory = memory_mb.checked_div(self.task.memory_mb);
        let by_swap = gpus
            .saturating_mul(SWAP_PER_GPU)
            .checked_div(self.task.swap);
        [by_cpus, by_disk, by_memory, by_swap]
            .into_iter()
            .flatten()
            .min()
            .unwrap_or(0)
    }

    /// What a task takes of its partition's limit on CPUs.
    pub fn disk(&self) -> u64 {
        self.cpu_cap.map_or(0, |(_, cap)| self.task.cpus.min(cap))
    }

    pub fn memory_needed(&self) -> u64 {
        self.min_memory_mb.max(self.task.memory_mb)
    }

    /// Enough of the hosts for the job, and more up to `room` bytes.
    ///
    /// Short lists start at different hosts, so that many jobs can start in one round.
    pub fn some_hosts(&self, skipped: usize, room: usize) -> Vec<&'a Name> {
        let rotated = self
            .hosts
            .iter()
            .cycle()
            .skip(skipped % self.hosts.len().max(1));

        let mut hosts = Vec::new();
        let mut bytes = 0;
        for name in rotated.take(self.hosts.len()) {
            bytes += name.len() + 1;
            if bytes > room && hosts.len() as u64 >= self.tasks {
                break;
            }
            hosts.push(*name);
        }
        hosts.sort();
        hosts
    }
}
