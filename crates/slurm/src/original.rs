//! The fields of a job that a start overwrites, and how they are set and put back.

use serde::{Deserialize, Serialize};
use wikigate_core::{
    inventory::Snapshot,
    job::{Request, placement::Layout},
};

/// The maximum of nodes that stands for none, since Slurm cannot unset one. `job_submit.lua` has the same number.
pub(crate) const ANY_NODE_COUNT: u64 = 999_999;

/// The fields as the job's user gave them. Its JSON form is a store format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OriginalRequest {
    pub tasks: u64,
    pub cpus: u64,
    /// The least and the most, where Slurm shows a maximum.
    pub nodes: Option<(u64, u64)>,
    pub tasks_per_node: Option<u64>,
    pub min_cpus_per_node: u64,
    pub required_nodes: String,
    /// The user gave no count of tasks, so none is put back.
    #[serde(default)]
    pub tasks_follow_nodes: bool,
    /// Any change to the counts of a job with `--overcommit` would give each of its tasks a CPU.
    #[serde(default)]
    pub overcommit: bool,
    /// The job's partitions, if the start narrows them to one.
    #[serde(default)]
    pub partitions: Option<String>,
    #[serde(default)]
    pub priority: u32,
}

/// The arguments of `scontrol update` that pin a job to its nodes, with what they overwrite.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Pin {
    pub fields: Vec<String>,
    pub overwritten: OriginalRequest,
}

impl OriginalRequest {
    pub(crate) fn cpus_per_task(&self) -> u64 {
        if self.overcommit {
            return self.min_cpus_per_node.max(1);
        }
        (self.cpus / self.tasks.max(1)).max(1)
    }

    /// The range of nodes once the least is changed. The most is raised to it if need be.
    pub fn nodes_from(&self, least: u64) -> (u64, u64) {
        let most = self.nodes.map_or(ANY_NODE_COUNT, |(_, most)| most);
        (least, most.max(least))
    }

    /// Without a layout, Slurm chooses the nodes and nothing is overwritten.
    pub fn pin(&self, request: &Request, layout: Option<&Layout>, nodes: &Snapshot) -> Pin {
        let mut pin = Pin {
            fields: Vec::new(),
            overwritten: self.clone(),
        };
        let Some(layout) = layout else {
            return pin;
        };
        pin.fields
            .push(format!("ReqNodeList={}", layout.allocation.hostlist()));

        // Slurm gives up at the first of a job's partitions that lacks one of the nodes.
        let is_in_all = |name: &str| {
            nodes.get(name).is_some_and(|node| {
                request
                    .partitions
                    .iter()
                    .all(|own| node.info.partitions.contains(own))
            })
        };
        if !layout.allocation.nodes().all(|name| is_in_all(name)) {
            pin.fields.push(format!("Partition={}", layout.partition));
            pin.overwritten.partitions = Some(request.partitions.join(","));
        }
        if self.overcommit {
            return pin;
        }

        // Without a count, Slurm adds nodes. Without the tasks on each, it fills the first nodes.
        let count = layout.allocation.len();
        pin.fields.push(format!("NumNodes={count}-{count}"));
        if let Some(each) = layout
            .tasks_per_node
            .filter(|_| self.tasks_per_node.is_none() && !self.tasks_follow_nodes)
        {
            let cpus = each
                .saturating_mul(request.cpus_per_task)
                .max(self.min_cpus_per_node);
            pin.fields.extend([
                format!("TasksPerNode={each}"),
                format!("MinCPUsNode={cpus}"),
            ]);
        }
        pin
    }

    /// The arguments of `scontrol update` that give a pending job that is behind the gate its user's fields back.
    pub fn fields(&self) -> Vec<String> {
        let mut fields = vec![format!("ReqNodeList={}", self.required_nodes)];
        fields.extend(
            self.partitions
                .iter()
                .map(|names| format!("Partition={names}")),
        );
        if self.overcommit {
            return fields;
        }

        // A job that `job_submit.lua` has not seen lacks the flag that makes Slurm take few nodes.
        let most_useful = if self.tasks_follow_nodes {
            ANY_NODE_COUNT
        } else {
            self.tasks
        };
        let (least, most) = self.nodes.unwrap_or((1, most_useful));
        fields.extend([
            format!("NumNodes={least}-{most}"),
            format!("TasksPerNode={}", self.tasks_per_node.unwrap_or(0)),
            format!("MinCPUsNode={}", self.min_cpus_per_node),
            format!("NumCPUs={}", self.cpus.max(self.tasks)),
        ]);
        fields.extend((!self.tasks_follow_nodes).then(|| format!("NumTasks={}", self.tasks)));
        fields
    }
}
