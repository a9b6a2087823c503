//! Submitting jobs to the gateway's own queue.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wikigate_core::byte_string::ByteString;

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
    /// It starts with `#!`. Its `#SBATCH` lines are read by `wikigate submit`, not by the gateway.
    /// A job without a script waits for `wikigate run` to start its ranks.
    #[schema(example = "#!/bin/sh\nhostname\n")]
    pub script: Option<ByteString>,
    pub arguments: Vec<ByteString>,
    /// The absolute path of the folder that the job runs in.
    #[schema(example = "/home/ada")]
    pub directory: ByteString,
    pub environment: Variables,
    /// The group to run with, by its number. By default the user's own.
    pub gid: Option<u32>,
    /// Soft limits by names such as `stack` and `nofile`, with null for unlimited.
    pub rlimits: BTreeMap<String, Option<u64>>,
    /// By default 18, which is 022 in octal.
    pub umask: Option<u32>,
    /// The file for standard output. By default `wikigate-%j.out`.
    pub output: Option<ByteString>,
    /// The file for standard error. By default the same as `output`.
    pub error: Option<ByteString>,
    /// By default, one for each node.
    pub tasks: Option<u32>,
    pub min_nodes: Option<u32>,
    pub max_nodes: Option<u32>,
    pub cpus_per_task: Option<u32>,
    /// For each node. 0 asks for all of a node's memory.
    pub memory_mb: Option<u64>,
    /// For each node.
    #[schema(example = "gpu:2")]
    pub gres: Option<String>,
    pub time_limit_seconds: Option<u32>,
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

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Submitted {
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
