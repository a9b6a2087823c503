//! What a launch says about its job, whichever step it starts.

use std::fmt;

use serde::{Deserialize, Serialize};
use wikigate_core::{byte_string::ByteString, job::JobId};
use wikigate_pmi::Mapping;

/// One execution of a job. A job that is requeued starts again with the next number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Attempt {
    pub job: u32,
    /// The task, if the job is one of an array.
    #[serde(default)]
    pub task: Option<u32>,
    /// From 0, so it is also the number of restarts.
    pub number: u32,
}

impl Attempt {
    pub fn new(job: JobId, number: u32) -> Self {
        Self {
            job: job.number,
            task: job.task,
            number,
        }
    }

    pub fn job_id(self) -> JobId {
        JobId {
            number: self.job,
            task: self.task,
        }
    }
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.job_id(), self.number)
    }
}

/// A random number that an agent keeps for as long as it knows all that it has started. It draws a
/// new one after a reboot, or if its state folder is lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Incarnation(pub u64);

/// Nodes in natural order, with a count for each. It stays small for any regular layout.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub hostlist: String,
    pub counts: Mapping,
}

/// What a job's processes are told about it, beyond what a node needs to start them.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct JobDetails {
    /// Slurm's variables for the job as a whole.
    pub variables: Vec<(String, ByteString)>,
    /// How many CPUs the job has on each of its nodes.
    pub cpus: Vec<u32>,
}

/// What processes inherit from the command that asked for them. Its JSON form is a store format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Context {
    pub directory: ByteString,
    pub environment: Vec<(ByteString, ByteString)>,
    pub umask: u32,
    /// The command's group. A node takes it only if the user is a member.
    #[serde(default)]
    pub gid: Option<u32>,
    #[serde(default)]
    pub rlimits: Rlimits,
}

/// Soft limits by names such as `stack`, since their numbers differ between machines. `None` is
/// unlimited.
pub type Rlimits = std::collections::BTreeMap<String, Option<u64>>;

/// Its JSON form is a store format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Script {
    pub text: ByteString,
    pub arguments: Vec<ByteString>,
    /// The files for standard output and error, relative to the job's folder. They may be the same.
    pub output: ByteString,
    pub error: ByteString,
    #[serde(default)]
    pub input: Option<ByteString>,
    /// Without one, the first run empties the files, and later ones append.
    #[serde(default)]
    pub open_mode: Option<OpenMode>,
    /// The variables of a login shell on the node fill in for those that were not passed on.
    #[serde(default)]
    pub wants_login_environment: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum OpenMode {
    Append,
    Truncate,
}

/// How `wikigate run` inside a job reaches the gateway. It is in a file that only the user can
/// read.
#[derive(Clone, Serialize, Deserialize)]
pub struct JobAccess {
    pub gateways: Vec<String>,
    pub authority: String,
    pub attempt: Attempt,
    pub secret: String,
    #[serde(default)]
    pub capacity: super::Capacity,
}
