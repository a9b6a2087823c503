//! Jobs, what a scheduler may ask of them, and where they can run.

mod command;
mod constraint;
mod placement;

use std::{collections::BTreeMap, fmt, str::FromStr, sync::Arc};

pub use command::{Command, Modification, Signal, TaskList};
pub use constraint::Constraint;
pub use placement::{Layout, Needs};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    hostlist::{Name, excerpt, sorted_names},
    inventory::{Gres, Invalid},
};

/// `7`, or `7_2` for one task of an array. The bare number of an array is never the id of a job here.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId {
    pub number: u32,
    pub task: Option<u32>,
}

impl FromStr for JobId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let number = |digits: &str| {
            digits
                .parse()
                .map_err(|_| Invalid(format!("{:?} is not a job id", excerpt(text))))
        };
        match text.split_once('_') {
            Some((array, task)) => Ok(Self {
                number: number(array)?,
                task: Some(number(task)?),
            }),
            None => Ok(Self {
                number: number(text)?,
                task: None,
            }),
        }
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.task {
            Some(task) => write!(f, "{}_{task}", self.number),
            None => write!(f, "{}", self.number),
        }
    }
}

/// What a scheduler is told about a job. `completed` ended by itself; `removed` was cancelled or cut off.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    Idle,
    Hold,
    Running,
    Suspended,
    Completed,
    Removed,
}

impl JobState {
    pub fn title(self) -> &'static str {
        match self {
            Self::Idle => "Idle",
            Self::Hold => "Hold",
            Self::Running => "Running",
            Self::Suspended => "Suspended",
            Self::Completed => "Completed",
            Self::Removed => "Removed",
        }
    }
}

/// Where a job is in Slurm.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Suspended,
    /// Its processes are being ended, and Slurm does not say what comes next.
    Completing,
    Completed,
    Removed,
}

impl Phase {
    pub fn is_over(self) -> bool {
        matches!(self, Self::Completed | Self::Removed)
    }
}

/// The fields of a request that a start overwrites. Its JSON form is a store format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub tasks: u64,
    pub cpus: u64,
    /// The least and the most, where the user gave a count.
    pub nodes: Option<(u64, u64)>,
    pub tasks_per_node: Option<u64>,
    pub min_cpus_per_node: u64,
    pub required_nodes: String,
}

impl Shape {
    pub fn cpus_per_task(&self) -> u64 {
        (self.cpus / self.tasks.max(1)).max(1)
    }

    pub fn required(&self) -> Vec<Name> {
        sorted_names(&self.required_nodes)
    }

    pub fn fixed_nodes(&self) -> Option<u64> {
        self.nodes
            .filter(|(least, most)| least == most)
            .map(|(least, _)| least)
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Job {
    pub id: JobId,
    pub name: String,
    pub user: String,
    pub group: String,
    pub account: String,
    pub wckey: String,
    pub comment: String,
    pub directory: String,
    /// Those that the user named, the one to run in first.
    pub partitions: Vec<String>,
    pub phase: Phase,
    /// Its priority is 0, so Slurm will not start it.
    pub kept: bool,
    /// Why a scheduler may not start this pending job.
    pub hold: Option<String>,
    /// Slurm's own word for why it waits or ended.
    pub reason: String,
    pub shape: Shape,
    pub memory_per_cpu: Option<u64>,
    /// 0 asks for all of each node's memory.
    pub memory_per_node: Option<u64>,
    pub disk_mb: u64,
    pub constraint: Constraint,
    pub gres_per_node: Vec<Gres>,
    pub gres_per_task: Vec<Gres>,
    pub gres_per_job: Vec<Gres>,
    pub excluded_nodes: String,
    pub exclusive: bool,
    pub restartable: bool,
    pub restarts: u64,
    pub dependency: String,
    pub limit_minutes: Option<u64>,
    pub submitted_at: i64,
    pub not_before: Option<i64>,
    pub started_at: Option<i64>,
    pub ended_at: Option<i64>,
    pub exit_code: Option<u64>,
    pub allocation: TaskList,
    /// When the gateway last saw it change.
    pub updated_at: i64,
}

impl Job {
    pub fn state(&self) -> JobState {
        match self.phase {
            Phase::Pending if self.hold.is_some() => JobState::Hold,
            Phase::Pending => JobState::Idle,
            Phase::Running | Phase::Completing => JobState::Running,
            Phase::Suspended => JobState::Suspended,
            Phase::Completed => JobState::Completed,
            Phase::Removed => JobState::Removed,
        }
    }

    pub fn partition(&self) -> &str {
        self.partitions.first().map_or("", String::as_str)
    }

    /// The memory that one task takes. Memory for a whole node is shared among the tasks on it.
    pub fn memory_per_task(&self) -> Option<u64> {
        let Shape {
            tasks,
            nodes,
            tasks_per_node,
            ..
        } = self.shape;
        let nodes = if self.allocation.is_empty() {
            nodes.map_or(1, |(least, _)| least)
        } else {
            self.allocation.len() as u64
        };
        let share = |memory: u64| {
            memory
                / tasks_per_node
                    .unwrap_or(tasks.div_ceil(nodes.max(1)))
                    .max(1)
        };
        let by_cpu = self
            .memory_per_cpu
            .map(|memory| memory.saturating_mul(self.shape.cpus_per_task()));
        by_cpu
            .or(self.memory_per_node.map(share))
            .filter(|&memory| memory > 0)
    }
}

/// Every job at one moment.
#[derive(Debug, Clone, Default)]
pub struct JobTable {
    pub all: BTreeMap<JobId, Arc<Job>>,
    pub changed_at: i64,
}
