//! What travels between the members of the tree.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{MAX_STORE_BYTES, Rank};

/// A key and its value. Neither need be text, and a value must never be logged: some libraries
/// leave stray bytes of their heap in it.
pub type Pair = (Bytes, Bytes);

/// What a pair counts for against [`MAX_STORE_BYTES`]. Even an empty one takes memory.
pub(crate) fn stored_size((key, value): &Pair) -> usize {
    key.len() + value.len() + size_of::<Pair>()
}

/// A message towards the root.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Up {
    /// Every rank of this branch has entered the fence or the ring.
    Arrived(Arrival),
    /// This rank will enter no more fences. Only the first of a branch is reported.
    Left(Rank),
    Name(Caller, NameRequest),
    Spawn(Caller, Spawn),
    /// The step cannot go on, and all its ranks must be killed.
    Failed(Failure),
}

/// A message from the root.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Down {
    Released(Release),
    Answer(Caller, Answer),
}

/// What a run of neighbouring ranks brings.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Arrival {
    /// The pairs that they have put since the last fence.
    Fence(Vec<Pair>),
    /// How many they are, with the values of the first and the last of them.
    Ring(Ring),
    /// For a PMIx fence: what the library has collected on each of their nodes.
    Blobs(Vec<Bytes>),
}

/// What a run of neighbouring ranks is given once all ranks have arrived.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Release {
    /// The pairs that all ranks have put since the last fence.
    Fence(Arc<Vec<Pair>>),
    /// How many ranks come before them, with the values of the ranks on either side.
    Ring(Ring),
    /// The blobs of all nodes, one after the other.
    Blobs(Bytes),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ring {
    pub count: u32,
    pub left: Bytes,
    pub right: Bytes,
}

impl Arrival {
    /// The root's answer to the arrival of all ranks.
    pub fn release(self) -> Release {
        match self {
            Self::Fence(pairs) => Release::Fence(Arc::new(pairs)),
            Self::Ring(all) => Release::Ring(Ring {
                count: 0,
                left: all.right,
                right: all.left,
            }),
            Self::Blobs(blobs) => Release::Blobs(blobs.concat().into()),
        }
    }

    pub(crate) fn stored_size(&self) -> usize {
        match self {
            Self::Fence(pairs) => pairs.iter().map(stored_size).sum(),
            Self::Ring(_) => 0,
            Self::Blobs(blobs) => blobs
                .iter()
                .map(|blob| blob.len() + size_of::<Bytes>())
                .sum(),
        }
    }
}

/// The request that an [`Answer`] is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Caller {
    pub rank: Rank,
    pub serial: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Done,
    /// The port of a name, or the name of the spawned ranks' key-value store.
    Value(Bytes),
    Refused(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum NameRequest {
    Publish { name: Bytes, port: Bytes },
    Lookup { name: Bytes },
    Unpublish { name: Bytes },
}

/// A request for new ranks, which get a key-value store of their own.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Spawn {
    pub programs: Vec<Program>,
    /// What the new store holds from the start.
    pub preput: Vec<Pair>,
}

/// One program of a step. Its ranks follow those of the programs before it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Program {
    /// The executable, and then its arguments.
    pub command: Vec<Bytes>,
    pub ranks: u32,
    /// Where it runs, if not in the step's own folder.
    pub directory: Option<Bytes>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Failure {
    #[error("rank {rank} aborted with code {code}{}", after_colon(message))]
    Aborted {
        rank: Rank,
        code: i32,
        message: String,
    },
    #[error("rank {rank} made a bad PMI request: {why}")]
    BadRequest { rank: Rank, why: String },
    #[error("rank {0} ended while other ranks wait for it in a PMI fence")]
    MissedFence(Rank),
    #[error("rank {0} ended without finalizing PMI")]
    NotFinalized(Rank),
    #[error("rank {0} waits for a PMI node attribute that no rank is left to put")]
    AttributeNeverPut(Rank),
    #[error("some ranks entered a PMI fence while others entered a ring or a PMIx fence")]
    MixedCollectives,
    #[error("the ranks entered a PMI fence or ring twice at once")]
    EnteredTwice,
    #[error("the ranks' PMI keys and values are over the limit of {MAX_STORE_BYTES} bytes")]
    StoreFull,
}

fn after_colon(message: &str) -> String {
    if message.is_empty() {
        return String::new();
    }
    format!(": {message}")
}
