//! The messages of a broadcast.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    permit::{Contact, Manifest},
    report::NodeKey,
};
use wikigate_core::hostlist::Name;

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
    pub fn seal(receipt_key: [u8; 32], outcome: &Outcome) -> blake3::Hash {
        NodeKey(receipt_key).seal("receipt", outcome)
    }
}
