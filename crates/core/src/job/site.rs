//! The rules by which a back end hands out resources.

use std::collections::BTreeMap;

use super::{Job, Memory, PendingReason};

/// The default hands out single CPUs and counts memory, and has no rules for any partition.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Site {
    pub partitions: BTreeMap<String, Partition>,
    /// There is no scheduler, and jobs start in the order in which they came.
    pub starts_in_order: bool,
    /// No two jobs ever share a node, as under Slurm's `select/linear`.
    pub allocates_whole_nodes: bool,
}

impl Site {
    pub fn partition(&self, name: &str) -> &Partition {
        static NO_RULES: Partition = Partition::NO_RULES;
        self.partitions.get(name).unwrap_or(&NO_RULES)
    }
}

/// The least that a job takes of a node. Two jobs never share a core.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Granularity {
    /// The job keeps whole cores from others, but only the CPUs that it wants count as its own.
    Cpu,
    Core,
    /// The job's tasks are dealt out over a node's sockets, and it takes each socket that gets one.
    CyclicSocket,
    /// The job takes as few sockets as it can.
    Socket,
    Node,
}

/// A partition's rules, with the site's defaults filled in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Partition {
    pub starts_jobs: bool,
    pub max_minutes: Option<u64>,
    pub min_nodes: u64,
    pub max_nodes: Option<u64>,
    /// For all the partition's jobs on a node together.
    pub max_cpus_per_node: Option<u64>,
    /// While none of the partition's jobs runs, the CPUs of all other jobs count against `max_cpus_per_node`.
    pub caps_others_while_idle: bool,
    pub granularity: Granularity,
    pub one_task_per_core: bool,
    /// Without this, a job needs a node that has its memory, but sets none aside.
    pub counts_memory: bool,
    pub default_memory: Memory,
    pub default_memory_per_gpu: Option<u64>,
    pub default_cpus_per_gpu: Option<u64>,
    /// A job that asks for more memory than this takes more CPUs.
    pub max_memory_per_cpu: Option<u64>,
    /// The QOS whose limits apply to the partition's jobs, besides their own.
    pub qos: Option<String>,
    /// The back end looks at the jobs of a higher tier first.
    pub priority_tier: u64,
}

impl Partition {
    const NO_RULES: Self = Self {
        starts_jobs: true,
        max_minutes: None,
        min_nodes: 0,
        max_nodes: None,
        max_cpus_per_node: None,
        caps_others_while_idle: false,
        granularity: Granularity::Core,
        one_task_per_core: false,
        counts_memory: true,
        default_memory: Memory::Unset,
        default_memory_per_gpu: None,
        default_cpus_per_gpu: None,
        max_memory_per_cpu: None,
        qos: None,
        priority_tier: 0,
    };

    /// Why the job cannot start here, whatever the nodes are doing.
    pub fn objection(&self, job: &Job) -> Option<PendingReason> {
        let request = &job.request;
        let is_too_long = self
            .max_minutes
            .is_some_and(|most| job.limit_minutes() > Some(most));
        let is_too_narrow = request.max_nodes.is_some_and(|most| most < self.min_nodes);
        let is_too_wide = self.max_nodes.is_some_and(|most| request.min_nodes > most);

        if !self.starts_jobs {
            Some(PendingReason::PartitionDown)
        } else if is_too_long {
            Some(PendingReason::PartitionTimeLimit)
        } else if is_too_narrow || is_too_wide {
            Some(PendingReason::PartitionNodeLimit)
        } else {
            None
        }
    }
}

impl Default for Partition {
    fn default() -> Self {
        Self::NO_RULES
    }
}
