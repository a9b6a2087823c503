//! What a job really takes on a node.

use std::rc::Rc;

use super::{Fit, NodeClass, Room};
use crate::{
    hostlist::{Name, sorted_names},
    inventory::Gres,
    job::{Constraint, Granularity, Job, JobList, Memory, Partition, Request, Resources},
    time::UnixSeconds,
};

/// A job's request in one partition, and with one way of meeting its constraint.
#[derive(Debug, Clone)]
pub struct Demand<'a> {
    pub request: &'a Request,
    /// It is empty for a job that runs on any node.
    pub partition: &'a str,
    pub rules: &'a Partition,
    pub constraint: Constraint,
    pub required: Vec<Name>,
    pub excluded: Rc<[Name]>,
    /// When the job would end if it started now.
    pub ends_at: UnixSeconds,
}

/// The part of a job that goes on one node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NodeRequest {
    pub tasks: u64,
    /// How many of the first resource that the job asks for as a whole. Any others go in proportion.
    pub job_gres: u64,
}

impl<'a> Demand<'a> {
    /// Every way in which the job could run, in the order of its partitions.
    pub fn of(job: &'a Job, jobs: &'a JobList, now: UnixSeconds) -> Vec<Self> {
        let request = &*job.request;
        let excluded: Rc<[Name]> = sorted_names(&request.excluded_nodes).into();
        let seconds = job.limit_seconds.unwrap_or(u64::MAX);
        let ends_at = UnixSeconds(now.0.saturating_add_unsigned(seconds));

        let any_node = request.partitions.is_empty().then_some("");
        let mut demands = Vec::new();
        for partition in request
            .partitions
            .iter()
            .map(String::as_str)
            .chain(any_node)
        {
            let rules = jobs.site.partition(partition);
            if rules.objection(job).is_some() {
                continue;
            }
            for constraint in request.constraint.alternatives() {
                demands.push(Self {
                    request,
                    partition,
                    rules,
                    constraint,
                    required: request.required(),
                    excluded: excluded.clone(),
                    ends_at,
                });
            }
        }
        demands
    }

    /// The least number of nodes that the job may have.
    pub fn min_nodes(&self) -> u64 {
        let request = self.request;
        let for_tasks = request
            .tasks_per_node
            .map_or(1, |each| request.tasks.div_ceil(each.max(1)));
        let for_quotas = self
            .constraint
            .quotas()
            .iter()
            .map(|(_, count)| *count)
            .max();

        let own = request
            .min_nodes
            .max(for_tasks)
            .max(for_quotas.unwrap_or(1));
        own.max(self.rules.min_nodes)
            .max(self.required.len() as u64)
    }

    /// The most nodes that the job may have. Each node needs a task, and one of what the job asks for as a whole.
    pub fn max_nodes(&self) -> u64 {
        let request = self.request;
        let job_gres = request.gres_per_job.first().map(|gres| gres.count);

        let useful = if request.tasks_follow_nodes {
            request.max_nodes.or(job_gres).unwrap_or(self.min_nodes())
        } else if request.overcommit || request.tasks_per_node.is_some() {
            self.min_nodes().min(request.tasks)
        } else {
            request.tasks
        };
        let limits = [request.max_nodes, self.rules.max_nodes, job_gres];
        limits.into_iter().flatten().fold(useful, u64::min)
    }

    /// The largest part when the job is spread as evenly as can be over this many nodes.
    pub fn node_request(&self, nodes: u64) -> NodeRequest {
        NodeRequest {
            tasks: self.request.tasks_on(nodes).div_ceil(nodes.max(1)),
            job_gres: self.job_gres().div_ceil(nodes.max(1)),
        }
    }

    pub(super) fn job_gres(&self) -> u64 {
        self.request
            .gres_per_job
            .first()
            .map_or(0, |gres| gres.count)
    }

    pub fn is_in_partition(&self, kind: &NodeClass<'_>) -> bool {
        self.partition.is_empty()
            || kind
                .info
                .partitions
                .iter()
                .any(|name| name == self.partition)
    }

    /// Whether nodes of this kind have the job's partition and features.
    pub fn admits(&self, kind: &NodeClass<'_>) -> bool {
        self.is_in_partition(kind) && self.constraint.admits(&kind.info.features)
    }

    pub fn excludes(&self, room: &Room<'_>) -> bool {
        self.excluded.binary_search(room.name).is_ok()
    }

    /// What a part of the job takes on a node of this kind. `None` if such a node is too small for it.
    pub fn fit(&self, kind: &NodeClass<'_>, node_request: NodeRequest) -> Option<Fit<'a>> {
        let mut resources = self.gres(node_request);
        let mut gres = Vec::with_capacity(resources.gres.len());
        for wanted in &resources.gres {
            if Gres::total(&kind.info.gres, &wanted.name, wanted.kind.as_deref()) < wanted.count {
                return None;
            }
            gres.push((kind.positions_of(wanted), wanted.count));
        }

        let gpus = resources.gpus();
        let memory = self.memory(gpus);
        let threads = kind.threads_per_core;
        let used_threads = self
            .request
            .threads_per_core
            .map_or(threads, |own| own.clamp(1, threads));
        let wanted_cpus = self.cpus(node_request.tasks, gpus, memory);
        let cores = self.cores(kind, node_request.tasks, wanted_cpus, used_threads)?;
        resources.cpus = cores * threads;

        let counts_single_cpus =
            self.rules.granularity == Granularity::Cpu && !self.takes_whole_nodes();
        let own_cpus = if counts_single_cpus {
            wanted_cpus
        } else {
            cores * used_threads
        };

        // The threads that a job takes and does not use are not counted against its partition's limit.
        let cap = self.rules.max_cpus_per_node;
        let capped_cpus = if self.takes_whole_nodes() {
            resources.cpus
        } else {
            wanted_cpus
        };
        if cap.is_some_and(|cap| capped_cpus > cap) {
            return None;
        }

        let min_memory_mb = match memory {
            Memory::Unset | Memory::WholeNode => 0,
            Memory::PerCpu(each) => each.saturating_mul(own_cpus),
            Memory::PerNode(each) => each,
            Memory::PerGpu(each) => each.saturating_mul(gpus),
        };
        let counts_memory = self.rules.counts_memory;
        resources.memory_mb = if counts_memory { min_memory_mb } else { 0 };

        Some(Fit {
            resources,
            takes_all_cpus: self.takes_whole_nodes(),
            takes_all_memory: counts_memory && memory == Memory::WholeNode,
            // A site that does not count memory compares a node's with that of one CPU only.
            min_memory_mb: match memory {
                Memory::PerCpu(each) if !counts_memory => each,
                _ => min_memory_mb,
            },
            disk_mb: self.request.disk_mb,
            ends_at: self.ends_at,
            gres,
            cap: cap.map(|cap| (self.partition, cap - capped_cpus)),
        })
    }

    pub fn takes_whole_nodes(&self) -> bool {
        self.request.exclusive || self.rules.granularity == Granularity::Node
    }

    fn gres(&self, node_request: NodeRequest) -> Resources {
        let mut resources = Resources::default();
        resources.add_gres(&self.request.gres_per_node, 1);
        resources.add_gres(&self.request.gres_per_task, node_request.tasks);

        for gres in &self.request.gres_per_job {
            let count = gres
                .count
                .saturating_mul(node_request.job_gres)
                .div_ceil(self.job_gres().max(1));
            resources.add_gres(
                &[Gres {
                    count,
                    ..gres.clone()
                }],
                1,
            );
        }
        resources
    }

    fn memory(&self, gpus: u64) -> Memory {
        match self.rules.default_memory_per_gpu {
            _ if !self.request.memory_is_default => self.request.memory,
            Some(each) if gpus > 0 => Memory::PerGpu(each),
            _ => self.rules.default_memory,
        }
    }

    /// The CPUs that the job wants on a node, before rounding.
    fn cpus(&self, tasks: u64, gpus: u64, memory: Memory) -> u64 {
        let request = self.request;
        let busy_tasks = if request.overcommit { 1 } else { tasks };
        let for_tasks = busy_tasks.saturating_mul(request.cpus_per_task);

        // A count of CPUs for each task overrides the partition's default for each GPU.
        let default_per_gpu = self
            .rules
            .default_cpus_per_gpu
            .filter(|_| request.cpus_per_task == 1);
        let per_gpu = request.cpus_per_gpu.or(default_per_gpu).unwrap_or(0);

        let for_memory = match (memory, self.rules.max_memory_per_cpu) {
            (Memory::PerNode(wanted), Some(most)) => wanted.div_ceil(most.max(1)),
            _ => 0,
        };
        let least = request.min_cpus_per_node.max(for_memory);
        for_tasks.max(gpus.saturating_mul(per_gpu)).max(least)
    }

    /// The cores that the job is given for these tasks and CPUs, if the node has so many.
    fn cores(&self, kind: &NodeClass<'_>, tasks: u64, cpus: u64, used_threads: u64) -> Option<u64> {
        let request = self.request;
        let sockets = kind.sockets;
        let all_cores = kind.cpus / kind.threads_per_core;

        let by_socket = request
            .tasks_per_socket
            .map(|each| each.saturating_mul(sockets));
        if by_socket.is_some_and(|most| tasks > most) {
            return None;
        }

        let mut cores = cpus.div_ceil(used_threads);
        let tasks_per_core = request
            .tasks_per_core
            .or(self.rules.one_task_per_core.then_some(1));
        if let Some(each) = tasks_per_core.filter(|_| !request.overcommit) {
            // A core gives no more CPUs than its tasks use, and a task that is alone on its cores shares none.
            let usable = each
                .max(1)
                .saturating_mul(request.cpus_per_task)
                .clamp(1, used_threads);
            let alone = tasks.saturating_mul(request.cpus_per_task.div_ceil(used_threads));
            cores = cpus.div_ceil(usable).max(if each == 1 { alone } else { 0 });
        }
        if cores > all_cores {
            return None;
        }

        let cores_per_socket = all_cores.div_ceil(sockets).max(1);
        let fewest_sockets = cores.div_ceil(cores_per_socket);
        let taken = match self.rules.granularity {
            _ if self.takes_whole_nodes() => all_cores,
            Granularity::Socket => fewest_sockets * cores_per_socket,
            Granularity::CyclicSocket => {
                let reached = self.sockets_reached(cores, cores_per_socket, used_threads);
                reached.max(fewest_sockets) * cores_per_socket
            }
            _ => cores,
        };
        Some(taken.min(all_cores))
    }

    /// How many sockets of an empty node get some of the job's cores, if there are enough sockets. Slurm keeps the CPUs
    /// of one task together where it can and no generic resource is involved, and otherwise takes a core from each socket in turn.
    fn sockets_reached(&self, cores: u64, cores_per_socket: u64, used_threads: u64) -> u64 {
        let cpus_per_task = self.request.cpus_per_task;
        let tasks_per_socket = cores_per_socket * used_threads / cpus_per_task.max(1);
        let has_gres = self.request.gres().next().is_some();
        if cpus_per_task <= 1 || tasks_per_socket == 0 || has_gres {
            return cores;
        }

        let packed_cores = (tasks_per_socket * cpus_per_task).div_ceil(used_threads);
        cores.div_ceil(packed_cores)
    }
}
