//! What the node has to give, and what a job's share of it comes to.

use std::fs;

use anyhow::Result;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::{Deserialize, Serialize};
use wikigate_wire::link::{Controllers, NodeShare};

/// A job with a small share of a large node may still have so many processes and threads.
const LEAST_TASKS: u64 = 512;

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::launch) struct Machine {
    /// The kernel's numbers of the CPUs that jobs may use. The threads of a core are
    /// neighbours here, and so are the cores of a NUMA node.
    cpus: Vec<usize>,
    /// How many processes and threads the kernel can have.
    tasks: u64,
    pub controllers: Controllers,
}

#[derive(Debug, Clone, PartialEq)]
pub(in crate::launch) struct Limits {
    /// It is empty under a gateway of release 0.2, which gives out no CPUs by number.
    pub cpus: Vec<usize>,
    pub memory_bytes: Option<u64>,
    pub tasks: u64,
}

impl Machine {
    pub fn read(controllers: Controllers) -> Result<Self> {
        let allowed = allowed_cpus()?;
        let mut cpus = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)));
        cpus.sort_by_cached_key(|&cpu| (numa_node_of(cpu), first_sibling_of(cpu)));

        let pids = u64::try_from(procfs::sys::kernel::pid_max()?)?;
        let threads = u64::from(procfs::sys::kernel::threads_max()?);
        Ok(Self {
            cpus,
            tasks: pids.min(threads),
            controllers,
        })
    }

    /// The kernel's numbers of a step's CPUs, with neighbours together. `positions` picks them from
    /// the job's. A node may be described with more CPUs than it has, and then numbers repeat.
    pub fn cpus_of(&self, share: &NodeShare, positions: Option<&[u32]>) -> Vec<usize> {
        let of_job = || share.cpus.iter().cloned().flatten();
        let real = |number: u32| self.cpus[number as usize % self.cpus.len()];

        let Some(positions) = positions else {
            return of_job().take(self.cpus.len()).map(real).collect();
        };
        let positions = positions.iter().take(self.cpus.len());
        positions
            .filter_map(|&position| of_job().nth(position as usize))
            .map(real)
            .collect()
    }

    pub fn limits(&self, share: &NodeShare) -> Limits {
        let mut cpus = self.cpus_of(share, None);
        cpus.sort_unstable();
        cpus.dedup();

        let tasks = match cpus.len() as u64 {
            0 => self.tasks_of_one_user(),
            count => self.tasks_of_one_user() * count / self.cpus.len() as u64,
        };
        Limits {
            cpus,
            memory_bytes: Some(share.memory_mb.saturating_mul(1 << 20)).filter(|&bytes| bytes > 0),
            tasks: tasks.max(LEAST_TASKS),
        }
    }

    /// It is also what all jobs together get, if each has a cgroup that counts them.
    pub fn tasks_of_one_user(&self) -> u64 {
        self.tasks / 2
    }
}

pub(in crate::launch) fn cpu_set(cpus: &[usize]) -> CpuSet {
    let mut set = CpuSet::new();
    for &cpu in cpus {
        set.set(cpu);
    }
    set
}

/// The node reports all its CPUs, so jobs get all of them even if the agent itself is pinned to a
/// few. The kernel cuts a mask of every CPU down to those that exist and that the cgroup has.
fn allowed_cpus() -> Result<CpuSet> {
    let own = sched_getaffinity(None)?;
    let mut every = CpuSet::new();
    (0..CpuSet::MAX_CPU).for_each(|cpu| every.set(cpu));

    sched_setaffinity(None, &every)?;
    let allowed = sched_getaffinity(None);
    sched_setaffinity(None, &own)?;
    Ok(allowed?)
}

/// A kernel without NUMA lists none.
fn numa_node_of(cpu: usize) -> Option<u32> {
    let entries = fs::read_dir(format!("/sys/devices/system/cpu/cpu{cpu}")).ok()?;
    entries.flatten().find_map(|entry| {
        entry
            .file_name()
            .to_str()?
            .strip_prefix("node")?
            .parse()
            .ok()
    })
}

fn first_sibling_of(cpu: usize) -> usize {
    let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
    let list = fs::read_to_string(path).unwrap_or_default();
    let first = list.trim().split([',', '-']).next();
    first.and_then(|number| number.parse().ok()).unwrap_or(cpu)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_that_is_pinned_to_one_cpu_still_gives_out_all() {
        let cpus = || Machine::read(Controllers::default()).unwrap().cpus;
        let all = cpus();

        let mut one = CpuSet::new();
        one.set(all[0]);
        sched_setaffinity(None, &one).unwrap();
        assert_eq!(cpus(), all);
        assert_eq!(sched_getaffinity(None).unwrap(), one);
    }

    #[test]
    fn neighbouring_numbers_are_one_core_and_processes_follow_the_cpus() {
        let machine = Machine {
            cpus: vec![0, 4, 1, 5, 2, 6, 3, 7],
            tasks: 32_000,
            controllers: Controllers::default(),
        };
        let limits = |cpus, memory_mb| {
            machine.limits(&NodeShare {
                cpus,
                memory_mb,
                gpus: Vec::new(),
            })
        };

        let expected = Limits {
            cpus: vec![1, 3, 5, 7],
            memory_bytes: Some(100 << 20),
            tasks: 8000,
        };
        assert_eq!(limits(vec![2..4, 6..8], 100), expected);

        let oversized = limits(vec![8..9, 20..u32::MAX], 0);
        assert_eq!((oversized.cpus.len(), oversized.memory_bytes), (7, None));
    }
}
