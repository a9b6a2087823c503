//! The rank channel and its checkpoints.
//!
//! On its [link](crate::link), an agent repeats a [`ChannelReport`] for each step whose ranks use the
//! channel, and the gateway repeats a [`ChannelOrder`] for each of those. Ranks' messages and copies
//! of checkpoints go from agent to agent.

use std::{fmt, ops::Range, time::Duration};

use serde::{Deserialize, Serialize};
use wikigate_channel::{Answer, Part, Round, Rounds};
use wikigate_core::{hostlist::Name, job::JobId};
use wikigate_pmi::Rank;

use crate::launch::Attempt;

/// Tells the `run` commands of a script apart, and is the same after a restart. Its JSON form is a
/// store format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepName {
    /// A hash of the program, its arguments and its folder.
    pub command: u64,
    /// How often the script has run this command, from 1.
    pub occurrence: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CheckpointId {
    pub job: u32,
    /// The task, if the job is one of an array.
    #[serde(default)]
    pub task: Option<u32>,
    pub number: Round,
}

/// A checkpoint, with the secret that lets a node add to it and read it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckpointAccess {
    pub id: CheckpointId,
    pub secret: String,
    /// Whose share of a node's room it takes. It is set in the list of those that a node must keep.
    #[serde(default)]
    pub user: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ChannelReport {
    pub step: u64,
    /// A step without a name cannot be saved.
    pub name: Option<StepName>,
    /// The ranks on this node, and the number on all.
    pub ranks: Range<Rank>,
    pub size: u32,
    pub restore: Restore,
    pub answer: Option<Answer>,
    /// The highest round that the node has been told of. It ignores any lower one.
    #[serde(default)]
    pub round: Round,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Restore {
    /// The node must be told what its ranks resume from.
    Asking,
    Told,
    /// Both copies of a part are missing or damaged.
    Lost(String),
    /// A node that may have the last sound copy of a part has not given it in time.
    OutOfReach(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ChannelOrder {
    pub step: u64,
    /// The answer to [`Restore::Asking`].
    pub origin: Option<Origin>,
    pub round: Option<RoundOrder>,
}

/// What a node's ranks start from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    Beginning,
    Checkpoint {
        access: CheckpointAccess,
        sources: Vec<Source>,
        /// How long to try a node that does not answer.
        #[serde(rename = "patience")]
        timeout: Duration,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub rank: Rank,
    pub part: Part,
    /// In the order in which to try them.
    pub holders: [Name; 2],
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RoundOrder {
    pub rounds: Rounds,
    pub access: CheckpointAccess,
    /// The node that takes the second copy.
    pub partner: Name,
}

/// Opens a connection between two nodes of a step. After an empty answer, it carries
/// [`Transit`](wikigate_channel::Transit) both ways.
#[derive(Clone, Serialize, Deserialize)]
pub struct ChannelCall {
    pub attempt: Attempt,
    pub step: u64,
    pub secret: String,
    /// The caller's position in the step.
    pub position: u32,
}

/// Moves one part, whose bytes follow the answer in frames of their own.
#[derive(Clone, Serialize, Deserialize)]
pub struct Transfer {
    pub direction: Direction,
    pub access: CheckpointAccess,
    pub rank: Rank,
    pub part: Part,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Direction {
    /// The answer is empty. A second one follows the bytes, once they are on the disk.
    Put,
    /// The answer is whether the agent has a file of the right size.
    Get,
}

/// Writes the name of the checkpoint's folder, which is a store format.
impl fmt::Display for CheckpointId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let job = JobId {
            number: self.job,
            task: self.task,
        };
        write!(f, "{job}.{}", self.number)
    }
}

impl CheckpointId {
    pub fn new(job: JobId, number: Round) -> Self {
        Self {
            job: job.number,
            task: job.task,
            number,
        }
    }

    pub fn of_folder(name: &str) -> Option<Self> {
        let (job, number) = name.split_once('.')?;
        Some(Self::new(job.parse().ok()?, number.parse().ok()?))
    }
}
