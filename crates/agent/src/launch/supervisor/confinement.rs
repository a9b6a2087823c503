//! Holds a step to its job's share of the node: through the job's cgroup as far as that has
//! controllers, and otherwise by affinity and by measuring.

use std::cell::{Cell, RefCell};

use anyhow::{Context, Result};
use nix::unistd::Pid;
use procfs::process::Process;
use rustix::thread::sched_setaffinity;
use wikigate_wire::link::NodeShare;

use crate::launch::{
    container::{self, Cgroup, Container, Limits, Machine, Subreaper},
    control::{Config, Task},
};

/// What a shim and the files of its folder may be charged with.
const IDLE_BYTES: u64 = 8 << 20;

pub(super) struct Confinement {
    machine: Machine,
    job_cgroup: Option<Cgroup>,
    /// As in the ticket.
    step_cpus: Option<Vec<u32>>,
    applied: RefCell<Option<Limits>>,
    is_out_of_memory: Cell<bool>,
}

impl Confinement {
    pub fn new(config: &Config, task: &Task) -> Self {
        let cgroup = task.record.workspace.cgroup.as_ref();
        Self {
            machine: config.machine.clone(),
            job_cgroup: cgroup.map(Cgroup::of_its_job),
            step_cpus: task.ticket.cpus.clone(),
            applied: RefCell::default(),
            is_out_of_memory: Cell::default(),
        }
    }

    /// Applies a share, unless it is in force. `processes` lists those that the step has now.
    pub fn apply(&self, share: &NodeShare, processes: impl FnOnce() -> Vec<Pid>) -> Result<()> {
        let limits = self.machine.limits(share);
        let mut applied = self.applied.borrow_mut();

        // An agent that has lost its orders knows no share until the gateway's next.
        let is_unknown = applied.is_some() && limits.cpus.is_empty();
        if is_unknown || applied.as_ref() == Some(&limits) {
            return Ok(());
        }

        let controllers = self.machine.controllers;
        if let Some(cgroup) = &self.job_cgroup {
            let limited = cgroup.limit(&limits, controllers);
            limited.context("cannot set the limits of the job's cgroup")?;
        }

        let cpus = self.cpus(share);
        let is_enforced = controllers.cpuset && self.step_cpus.is_none();
        if !is_enforced && !cpus.is_empty() {
            bind(processes(), &cpus);
        }

        *applied = Some(limits);
        Ok(())
    }

    pub fn cpus(&self, share: &NodeShare) -> Vec<usize> {
        self.machine.cpus_of(share, self.step_cpus.as_deref())
    }

    /// Whether the kernel has killed a process for going over the job's limit, or
    /// [`Self::measure`] has found the job over it.
    pub fn is_out_of_memory(&self) -> bool {
        let cgroup = self.cgroup_with_memory_limit();
        self.is_out_of_memory.get() || cgroup.is_some_and(Cgroup::has_oom_kill)
    }

    /// Whether a next job in the same cgroup would have its whole limit. Files that were left in
    /// `/dev/shm` stay charged to it.
    pub fn has_given_memory_back(&self) -> bool {
        let is_idle = |cgroup: &Cgroup| cgroup.charged_bytes().is_some_and(|it| it <= IDLE_BYTES);
        !self.is_out_of_memory() && self.cgroup_with_memory_limit().is_none_or(is_idle)
    }

    /// Takes the place of the kernel's limit. Without any cgroup, it sees only this step.
    pub fn measure(&self) {
        let Some(limit) = self
            .memory_limit()
            .filter(|_| !self.machine.controllers.memory)
        else {
            return;
        };

        let job: &dyn Container = match &self.job_cgroup {
            Some(cgroup) => cgroup,
            None => &Subreaper,
        };
        if container::resident_bytes(job) > limit && container::unreclaimable_bytes(job) > limit {
            self.is_out_of_memory.set(true);
        }
    }

    fn cgroup_with_memory_limit(&self) -> Option<&Cgroup> {
        let is_enforced = self.machine.controllers.memory && self.memory_limit().is_some();
        self.job_cgroup.as_ref().filter(|_| is_enforced)
    }

    fn memory_limit(&self) -> Option<u64> {
        self.applied.borrow().as_ref()?.memory_bytes
    }
}

fn bind(processes: Vec<Pid>, cpus: &[usize]) {
    let set = container::cpu_set(cpus);
    for pid in processes {
        let threads = Process::new(pid.as_raw()).and_then(|process| process.tasks());
        for thread in threads.into_iter().flatten().flatten() {
            if let Some(id) = rustix::process::Pid::from_raw(thread.tid) {
                // This fails for a thread that has just ended, or for CPUs that have gone offline.
                let _ = sched_setaffinity(Some(id), &set);
            }
        }
    }
}
