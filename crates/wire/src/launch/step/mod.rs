//! One step of a job: its launch, its tickets, and the messages along its tree.

mod options;
mod resources;

use std::{fmt, num::NonZeroU32};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use wikigate_core::hostlist::Name;
use wikigate_pmi::{self as pmi, Mapping, Pair, Program, Rank};

pub use self::{options::*, resources::*};
use super::job::{Attempt, Context, Incarnation, JobDetails, Placement, Script};
use crate::{
    Credentials, Encoded, Endpoint, Fault, Generation, Sealable, Sealed, checkpoint::StepName,
    usage::Usage,
};

/// The grant in the certificate with which `wikigate run` reaches agents.
pub const STEP_GRANT: &str = "step";
/// The limit on an [`Up`] or a [`Down`]. The largest is a fence that fills the key-value store.
pub const MAX_STEP_MESSAGE_BYTES: usize = pmi::MAX_STORE_BYTES + (1 << 20);

/// All that the nodes of a step need to start it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Launch {
    pub attempt: Attempt,
    /// A node starts each step of an attempt once. The script is step 0, and others are random.
    pub step: u64,
    pub user: String,
    /// The user's number on the gateway's machine, if the name is known there.
    #[serde(default)]
    pub uid: Option<u32>,
    pub job_name: String,
    /// The nodes of the whole job, and its tasks on each.
    pub allocation: Placement,
    pub cpus_per_task: u64,
    /// Lets the job's processes ask the gateway for more steps of this attempt.
    pub secret: String,
    pub context: Context,
    pub work: Work,
    /// No earlier attempt got as far as its script, so the output files hold nothing of this job.
    #[serde(default)]
    pub is_first_run: bool,
    #[serde(default)]
    pub details: JobDetails,
    #[serde(default)]
    pub capacity: Capacity,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Work {
    Script(Script),
    Ranks(Ranks, Mapping),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Ranks {
    pub programs: Vec<Program>,
    /// The first program's executable, if it comes down the tree before the ranks start.
    pub executable: Option<Executable>,
    /// The PMI name of the step that spawned this one, and the pairs that it passes on.
    pub spawner: Option<String>,
    pub preput: Vec<Pair>,
    /// The job has no script, and ends with this step.
    pub ends_job: bool,
    /// What the step's checkpoints go by. Only a step of a job's script has one.
    #[serde(default)]
    pub name: Option<StepName>,
    /// The script is running the same command already.
    #[serde(default)]
    pub has_twin: bool,
    /// The step's nodes, which the gateway fills in.
    #[serde(default)]
    pub hostlist: String,
    #[serde(default)]
    pub options: RankOptions,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Executable {
    pub size: u64,
    pub hash: [u8; 32],
}

/// The gateway's word that one node may take part in one launch.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ticket {
    pub launch_hash: Bytes,
    pub incarnation: Incarnation,
    /// The node's position among those of the step.
    pub position: u32,
    pub gpus: Vec<u32>,
    /// The step's CPUs by their positions among the job's, unless it has them all.
    #[serde(default)]
    pub cpus: Option<Vec<u32>>,
    /// How many CPUs the step has on the node.
    #[serde(default)]
    pub cpu_count: u32,
    /// The nodes below may refuse a membership certificate that is older than this.
    #[serde(default)]
    pub generation: Generation,
}

impl Sealable for Ticket {
    const PURPOSE: &'static str = "launch ticket";
}

/// A request to an agent to take part in a step, and to pass it on.
#[derive(Clone, Serialize, Deserialize)]
pub struct Start {
    pub launch: Encoded<Launch>,
    pub ticket: Sealed<Ticket>,
    /// The nodes that are reached through this one, in the order of their ranks.
    pub below: Vec<Hop>,
    /// The most branches that one member of the tree opens.
    pub width: NonZeroU32,
    /// The caller understands [`Up::HandOver`] and [`Up::Interrupted`], which release 0.2 does not.
    #[serde(default)]
    pub allows_hand_over: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Hop {
    pub name: Name,
    pub endpoint: Endpoint,
    pub first_rank: Rank,
    pub ticket: Sealed<Ticket>,
}

/// What `wikigate run` asks of the gateway, for a job that is running.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StepRequest {
    pub context: Context,
    /// A program with 0 ranks takes as many as the job has tasks on the chosen nodes.
    pub ranks: Ranks,
    pub node_count: Option<u32>,
    pub hostlist: Option<String>,
    pub overcommit: bool,
    /// The step's nodes in order, if the command has placed it among the job's other steps.
    /// Otherwise the gateway lays it out by the fields above.
    #[serde(default)]
    pub shares: Vec<StepShare>,
}

/// The gateway's answer to a [`StepRequest`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Permit {
    pub launch: Encoded<Launch>,
    pub hops: Vec<Hop>,
    pub width: NonZeroU32,
    pub credentials: Credentials,
}

/// A message towards the root of a step.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Up {
    /// Whole lines, unless a line is very long or is the last.
    Output {
        rank: Rank,
        stream: Stream,
        bytes: Bytes,
    },
    /// Rank 0 is ready for one more [`Down::Input`].
    InputWanted,
    /// The node at this position has passed on each [`Down::InputForAll`] so far.
    InputTaken {
        node: u32,
        wants_more: bool,
    },
    Pmi(pmi::Up),
    /// A rank ended with a status other than 0. A signal counts as 128 and its number.
    RankFailed {
        rank: Rank,
        status: u8,
    },
    /// A rank has ended, and had not finalized the channel. The shim says so of every rank, and its
    /// agent passes on only the first of which it is true.
    RankLeft {
        rank: Rank,
    },
    /// A rank has come to the channel, so the step cannot do without any rank.
    ChannelOpened,
    /// The step cannot go on.
    Failed {
        status: u8,
        message: String,
        /// Set unless the failure is plainly the job's own.
        #[serde(default)]
        fault: Option<Fault>,
    },
    /// The ranks are being stopped from outside, so their status says nothing about the job.
    Interrupted(Fault),
    /// The agent's only message. Both ends then begin TLS anew on the same socket.
    HandOver,
    /// From a shim to its supervisor only: the user's programs have been started.
    Started,
    /// From a shim to its supervisor only: the script has ended.
    ScriptEnded {
        status: u8,
        /// It had been sent SIGTERM by then.
        was_terminated: bool,
    },
    /// From a shim to its supervisor only, in place of [`Self::Done`]: it can run another script,
    /// and has used so much for all that it has run.
    Waiting(Usage),
    /// Every process of this branch is gone. It is the last message.
    Done,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Output,
    Error,
}

/// A message from the root of a step, or from an agent to its own shim.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Down {
    /// The next bytes of the [`Executable`].
    Executable(Bytes),
    /// Bytes for rank 0. An empty message ends the input.
    Input(Bytes),
    /// The same for the [`Readers`] on every node.
    InputForAll(Bytes),
    /// The new size of rank 0's terminal.
    Resize(TerminalSize),
    Pmi(pmi::Down),
    /// A signal for every process, by a name such as `SIGINT`: numbers differ between machines.
    Signal(String),
    /// A signal for the script's own process only.
    SignalScript(String),
    /// A signal for ranks, and not for the script.
    SignalRanks(String),
    /// From a supervisor to its own shim: the next SIGTERM stops the job.
    Stopping,
    /// A line for the job's standard error.
    Notice(String),
    /// The exit status of a job that has no script. It follows [`Up::Done`].
    JobEnded(u8),
    /// In place of [`Self::JobEnded`], if a node failed the step.
    JobFailed(Fault),
}

impl Launch {
    /// The name of the step's key-value store.
    pub fn pmi_name(&self) -> String {
        format!("wikigate-{}-{:x}", self.attempt, self.step)
    }
}

impl Work {
    /// A script counts as one.
    pub fn ranks(&self) -> u32 {
        match self {
            Self::Script(_) => 1,
            Self::Ranks(_, mapping) => mapping.size(),
        }
    }
}

impl Ticket {
    pub fn hash_of(launch: &Encoded<Launch>) -> Bytes {
        Bytes::copy_from_slice(blake3::hash(launch.bytes()).as_bytes())
    }
}

impl Up {
    pub fn failed(message: impl fmt::Display) -> Self {
        Self::Failed {
            status: 1,
            message: message.to_string(),
            fault: None,
        }
    }

    pub fn fault(fault: Fault) -> Self {
        Self::Failed {
            status: 1,
            message: fault.to_string(),
            fault: Some(fault),
        }
    }
}
