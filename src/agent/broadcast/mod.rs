//! A file streams down a tree of agents, each of which forwards while it writes.
//!
//! Forwarders are not trusted. A node writes only what its ticket from the gateway allows, and only if the hash
//! matches. It seals its answer with a key that the source knows and the forwarders do not.

mod block;
mod fan;
mod folders;
mod libraries;
mod relay;
mod source;

use std::time::Duration;

pub use block::MAX_BLOCK_BYTES;
pub(super) use folders::Folders;
pub use libraries::shared_libraries;
pub(super) use relay::Relay;
use serde::{Deserialize, Serialize};
pub use source::{Manner, Results, send};

use crate::{
    api::{Contact, Manifest},
    hostlist::Name,
    report::NodeKey,
};

/// What a node is asked to do, and to pass on.
#[derive(Clone, Serialize, Deserialize)]
pub struct Errand {
    pub terms: Terms,
    pub ticket: [u8; 32],
    pub below: Vec<Stop>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Terms {
    pub manifest: Manifest,
    /// False only asks who lacks the file.
    pub with_content: bool,
    /// How long one node may keep the node above it waiting.
    pub timeout: Duration,
    /// How long a node waits for the next block, which any node of the tree can hold up.
    pub idle: Duration,
}

/// A node of a subtree. The nodes that are reached through it come right after it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stop {
    pub name: Name,
    pub contact: Contact,
    pub ticket: [u8; 32],
    pub below: usize,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Outcome {
    Written,
    Unchanged,
    Lacking,
    /// The node will not or cannot write the file.
    Failed(String),
    /// The file did not reach the node whole. Another way may work.
    Missed(String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Receipt {
    pub name: Name,
    pub outcome: Outcome,
    /// `None` where a forwarder speaks for a node that it did not reach.
    pub seal: Option<blake3::Hash>,
}

impl Receipt {
    fn seal(receipt_key: [u8; 32], outcome: &Outcome) -> blake3::Hash {
        NodeKey(receipt_key).seal("receipt", outcome)
    }
}

/// How many levels a list of subtrees has.
fn height(stops: &[Stop]) -> u32 {
    let (mut ends, mut height) = (Vec::new(), 0);
    for (at, stop) in stops.iter().enumerate() {
        while ends.pop_if(|end| *end < at).is_some() {}
        ends.push(at.saturating_add(stop.below));
        height = height.max(ends.len() as u32);
    }
    height
}
