//! Submitting jobs to the gateway's own queue.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wikigate_core::{byte_string::ByteString, job::JobId};

/// A job for a gateway that runs with `--queue`.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Submission {
    /// The user to run as. Only the `admin` role may name another user than its own.
    pub user: Option<String>,
    /// The user to run as, if the caller has the `admin` role and gives no `user`.
    pub login: Option<String>,
    pub name: Option<String>,
    /// What the job is charged to in reports. The gateway does not check who may use it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
    /// For the scheduler, which checks who may use it.
    pub qos: Option<String>,
    pub wckey: Option<String>,
    pub comment: Option<String>,
    /// Makes an array with these indexes. After `%` comes the most that run at once.
    #[schema(example = "1-99:2%4")]
    pub array: Option<String>,
    /// As with Slurm.
    #[schema(example = "afterok:7:8")]
    pub dependency: Option<String>,
    /// Otherwise a job whose dependency can never be met waits until somebody cancels it.
    pub cancel_if_dependency_fails: bool,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub not_before: Option<Timestamp>,
    /// The job that submits it, which the gateway fills in.
    #[serde(skip)]
    pub parent_job: Option<JobId>,
    /// Only check the job. The answer is then 204.
    pub test_only: bool,
    /// It starts with `#!`. Its `#SBATCH` lines are read by `wikigate submit`, not by the gateway.
    /// A job without a script waits for `wikigate run` to start its ranks.
    #[schema(example = "#!/bin/sh\nhostname\n")]
    pub script: Option<ByteString>,
    pub arguments: Vec<ByteString>,
    /// The absolute path of the folder that the job runs in.
    #[schema(example = "/home/ada")]
    pub directory: ByteString,
    /// For `SLURM_SUBMIT_DIR`. By default `directory`.
    pub submit_directory: Option<ByteString>,
    pub submit_host: Option<String>,
    pub environment: Variables,
    /// The variables of a login shell on the node fill in for those that `environment` lacks.
    pub login_environment: bool,
    /// The group to run with, by its number. By default the user's own.
    pub gid: Option<u32>,
    /// Soft limits by names such as `stack` and `nofile`, with null for unlimited.
    pub rlimits: BTreeMap<String, Option<u64>>,
    /// By default 18, which is 022 in octal.
    pub umask: Option<u32>,
    /// The file for standard output. By default `wikigate-%j.out`, or `wikigate-%A_%a.out`.
    pub output: Option<ByteString>,
    /// The file for standard error. By default the same as `output`.
    pub error: Option<ByteString>,
    pub input: Option<ByteString>,
    /// By default the files are appended to only after a requeue.
    pub open_mode: Option<OpenMode>,
    /// By default, one for each node.
    pub tasks: Option<u32>,
    /// With `tasks`, it is the most on one node.
    pub tasks_per_node: Option<u32>,
    pub tasks_per_socket: Option<u32>,
    pub tasks_per_core: Option<u32>,
    pub threads_per_core: Option<u32>,
    pub min_nodes: Option<u32>,
    pub max_nodes: Option<u32>,
    pub cpus_per_task: Option<u32>,
    pub cpus_per_gpu: Option<u32>,
    pub min_cpus_per_node: Option<u32>,
    /// For each node. 0 asks for all of a node's memory.
    pub memory_mb: Option<u64>,
    pub memory_per_cpu_mb: Option<u64>,
    pub memory_per_gpu_mb: Option<u64>,
    /// What each node must have.
    pub disk_mb: Option<u64>,
    /// For each node.
    #[schema(example = "gpu:2")]
    pub gres: Option<String>,
    /// For the whole job: a count, or a type and a count.
    #[schema(example = "a100:2")]
    pub gpus: Option<String>,
    pub gpus_per_node: Option<String>,
    pub gpus_per_task: Option<String>,
    /// By default that of the partition.
    pub time_limit_seconds: Option<u32>,
    /// Run without a limit, even if the partition has a default.
    pub no_time_limit: bool,
    pub warning: Option<Warning>,
    /// The gateway sends no mail. It gives these two to the epilog.
    pub mail_type: Option<String>,
    pub mail_user: Option<String>,
    pub partition: Option<String>,
    pub required_nodes: Option<String>,
    pub excluded_nodes: Option<String>,
    pub constraint: Option<String>,
    pub exclusive: bool,
    pub hold: bool,
    /// If a node is lost, end the job and do not start it again.
    pub no_requeue: bool,
    /// Order a checkpoint this long after the job's start, and after the end of each round.
    pub checkpoint_interval_seconds: Option<u32>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum OpenMode {
    Append,
    Truncate,
}

/// A signal that the job gets before its time limit.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Warning {
    #[schema(example = "USR1")]
    pub signal: String,
    pub seconds_before: u16,
    /// It goes to the script's own process, and otherwise to the ranks.
    #[serde(default)]
    pub to_script: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTimeLimit {
    /// 0 is no limit.
    pub seconds: u32,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct JobEnd {
    /// The exit status, or the highest of an array's. It is 1 for a job that was cut off, and null
    /// until all is over.
    pub status: Option<u8>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Submitted {
    /// For an array, it is the number that its tasks share.
    #[schema(example = "7")]
    pub id: String,
}

/// An object, or pairs of a name and a value if some name is not UTF-8.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "an object of strings")]
pub enum Variables {
    Object(BTreeMap<String, ByteString>),
    Pairs(Vec<(ByteString, ByteString)>),
}

impl Default for Variables {
    fn default() -> Self {
        Self::Object(BTreeMap::new())
    }
}

impl Variables {
    pub fn from_pairs(pairs: Vec<(ByteString, ByteString)>) -> Self {
        if pairs.iter().any(|(name, _)| name.to_str().is_none()) {
            return Self::Pairs(pairs);
        }

        let named = pairs.into_iter();
        Self::Object(
            named
                .map(|(name, value)| (name.to_string(), value))
                .collect(),
        )
    }

    pub fn into_pairs(self) -> Vec<(ByteString, ByteString)> {
        match self {
            Self::Object(object) => {
                let named = object.into_iter();
                named.map(|(name, value)| (name.into(), value)).collect()
            }
            Self::Pairs(pairs) => pairs,
        }
    }
}
