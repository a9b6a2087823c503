use serde::{Deserialize, Serialize};

use super::{Constraint, Resources};
use crate::{
    hostlist::{Name, sorted_names},
    inventory::Gres,
};

/// What a job asks of the nodes. The default is one task with one CPU, on any node.
///
/// Its JSON form is a store format: a field may be added with a default, but never renamed.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    /// The job runs in one of these. With none, it runs on any node.
    pub partitions: Vec<String>,
    pub tasks: u64,
    /// The user gave no count of tasks. `tasks` is then for the least number of nodes, and grows with more nodes.
    pub tasks_follow_nodes: bool,
    pub cpus_per_task: u64,
    pub min_nodes: u64,
    pub max_nodes: Option<u64>,
    pub tasks_per_node: Option<u64>,
    pub tasks_per_socket: Option<u64>,
    pub tasks_per_core: Option<u64>,
    /// How many threads of each core the job uses. It takes the others too.
    pub threads_per_core: Option<u64>,
    pub min_cpus_per_node: u64,
    pub cpus_per_gpu: Option<u64>,
    /// All the tasks on a node share the CPUs of one.
    pub overcommit: bool,
    /// The job wants as many nodes as it can have.
    pub spread: bool,
    /// The job shares its nodes with no other.
    pub exclusive: bool,
    pub memory: Memory,
    /// The user named no memory, so the default of the partition that runs the job applies.
    pub memory_is_default: bool,
    pub disk_mb: u64,
    pub constraint: Constraint,
    pub gres_per_node: Vec<Gres>,
    pub gres_per_task: Vec<Gres>,
    pub gres_per_job: Vec<Gres>,
    /// A hostlist of the nodes that must be among the job's.
    pub required_nodes: String,
    /// A hostlist.
    pub excluded_nodes: String,
}

/// Memory, in megabytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Memory {
    /// None is set aside.
    #[default]
    Unset,
    PerCpu(u64),
    PerNode(u64),
    PerGpu(u64),
    /// All that each node has.
    WholeNode,
}

impl Default for Request {
    fn default() -> Self {
        Self {
            partitions: Vec::new(),
            tasks: 1,
            tasks_follow_nodes: false,
            cpus_per_task: 1,
            min_nodes: 1,
            max_nodes: None,
            tasks_per_node: None,
            tasks_per_socket: None,
            tasks_per_core: None,
            threads_per_core: None,
            min_cpus_per_node: 1,
            cpus_per_gpu: None,
            overcommit: false,
            spread: false,
            exclusive: false,
            memory: Memory::Unset,
            memory_is_default: false,
            disk_mb: 0,
            constraint: Constraint::default(),
            gres_per_node: Vec::new(),
            gres_per_task: Vec::new(),
            gres_per_job: Vec::new(),
            required_nodes: String::new(),
            excluded_nodes: String::new(),
        }
    }
}

impl Request {
    /// The required nodes, in natural order.
    pub fn required(&self) -> Vec<Name> {
        sorted_names(&self.required_nodes)
    }

    /// How many tasks the job has when it runs on this many nodes.
    pub fn tasks_on(&self, nodes: u64) -> u64 {
        match self.tasks_per_node {
            Some(each) => each.saturating_mul(nodes),
            None if self.tasks_follow_nodes => self.tasks.max(nodes),
            None => self.tasks,
        }
    }

    /// Every generic resource that the job names.
    pub fn gres(&self) -> impl Iterator<Item = &Gres> {
        let per_node = self.gres_per_node.iter();
        per_node
            .chain(&self.gres_per_task)
            .chain(&self.gres_per_job)
    }

    /// The total on the least number of nodes, before any rounding to cores or nodes.
    pub fn least_resources(&self) -> Resources {
        let mut total = Resources::default();
        total.add_gres(&self.gres_per_node, self.min_nodes);
        total.add_gres(&self.gres_per_task, self.tasks);
        total.add_gres(&self.gres_per_job, 1);
        let gpus = Gres::total(&total.gres, Gres::GPU, None);

        let busy_tasks = if self.overcommit {
            self.min_nodes
        } else {
            self.tasks
        };
        let for_tasks = busy_tasks.saturating_mul(self.cpus_per_task);
        let for_nodes = self.min_nodes.saturating_mul(self.min_cpus_per_node);
        let for_gpus = gpus.saturating_mul(self.cpus_per_gpu.unwrap_or(0));
        total.cpus = for_tasks.max(for_nodes).max(for_gpus);

        total.memory_mb = match self.memory {
            Memory::Unset | Memory::WholeNode => 0,
            Memory::PerCpu(each) => each.saturating_mul(total.cpus),
            Memory::PerNode(each) => each.saturating_mul(self.min_nodes),
            Memory::PerGpu(each) => each.saturating_mul(gpus),
        };
        total
    }
}
