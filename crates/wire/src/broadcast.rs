//! One link of a broadcast, from an *upstream* (the source or a forwarder) to an agent.
//!
//! 1. The upstream sends an [`Offer`], and the agent accepts it if the ticket is good.
//! 2. The upstream sends a [`Plan`], and the agent answers with its [`Progress`].
//! 3. The agent sends [`Event`]s until it and the nodes below it are done.
//! 4. Unless the plan is a survey, the upstream meanwhile sends the file's blocks, one to a frame,
//!    from where that progress ends.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use wikigate_core::{hostlist::Name, time::UnixMicros};

use crate::{Encoded, Endpoint, Seal, Sealable, Sealed};

/// How long a broadcast's tickets, and its source's certificate, can be used.
pub const TICKET_LIFETIME: Duration = Duration::from_secs(6 * 3600);
/// Enough for the plan of a broadcast to a million nodes.
pub const MAX_PLAN_BYTES: usize = 256 << 20;
pub const MIN_BLOCK_BYTES: usize = 1 << 10;
pub const MAX_BLOCK_BYTES: usize = 16 << 20;
pub const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

/// What the gateway has allowed. Each node's ticket seals all of it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub file: FileSpec,
    pub issued: UnixMicros,
    /// Orders the broadcasts of one database, whatever its gateways' clocks do. It is never less
    /// than the `issued` of this broadcast or of an earlier one.
    pub serial: i64,
    /// The database that gave out the serial.
    pub instance: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileSpec {
    pub destination: String,
    pub size: u64,
    pub hash: blake3::Hash,
    pub mode: u32,
    /// The time of last change to give the file, in seconds since 1970.
    pub modified: Option<u32>,
    /// Whether another file at the destination is replaced.
    pub force: bool,
    pub make_folder: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Offer {
    pub manifest: Encoded<Manifest>,
    pub ticket: Seal,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    pub options: Options,
    pub precedence: Precedence,
    /// The nodes that are reached through this one.
    pub below: Vec<Target>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Options {
    pub mode: Mode,
    pub block_bytes: usize,
    pub compress: bool,
    /// How long one node may make no progress before it is given up.
    pub timeout: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    /// Only asks who lacks the file.
    Survey,
    /// Sends the file. A node keeps the blocks that an earlier upstream sent.
    Transfer,
    /// Sends the file from the source itself. A node keeps nothing that a forwarder sent.
    Direct,
}

/// Decides which upstream a node follows when it has two. It lists the attempt that each link from
/// the source down is on, so a decision higher up outranks any that was made below it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Precedence(pub Vec<u32>);

/// A node of a tree. A tree is a list, in which each node is followed by all that it forwards to.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Target {
    pub name: Name,
    pub endpoint: Endpoint,
    pub ticket: Seal,
    /// The node's upstream is the nearest one before it that has a lower depth.
    pub depth: u32,
    /// Whether it was moved to the end of the tree because it held others up.
    pub is_straggler: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Event {
    /// Sent several times a second, so it also shows that the agent is alive.
    Progress(Progress),
    /// From this agent, or passed on from below.
    Receipt(Receipt),
    /// The agent receives much faster than it can send, so the nodes below need another forwarder.
    SlowToSend,
    /// The agent has done all that it can. Nodes below it without a receipt were not reached.
    Done,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The bytes of the file that this node has.
    pub received: u64,
    /// Changes whenever a node below this one makes progress.
    pub activity_below: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Receipt {
    pub name: Name,
    pub statement: Statement,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Statement {
    /// The node's own word, under the answer key that the source has and forwarders lack.
    Sealed(Sealed<Delivery>),
    /// An upstream's word on why it could not serve the node.
    Unreached(String),
}

/// What has become of the file on one node.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Delivery {
    Written,
    Unchanged,
    /// The answer to a survey, if the node needs the file.
    Lacking,
    /// The node will not or cannot write the file.
    Failed(String),
    /// The file did not reach the node whole. Another way may work.
    Missed(String),
}

impl Manifest {
    /// The grant in the certificate of this broadcast's source.
    pub fn grant(&self) -> String {
        format!("broadcast-{}", self.serial)
    }
}

impl Sealable for Manifest {
    const PURPOSE: &'static str = "broadcast manifest";
}

impl Sealable for Delivery {
    const PURPOSE: &'static str = "broadcast delivery";
}

impl Precedence {
    pub fn then(&self, attempt: u32) -> Self {
        Self([&self.0[..], &[attempt]].concat())
    }
}
