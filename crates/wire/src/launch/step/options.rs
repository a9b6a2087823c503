//! The options of `wikigate run` that each node has to follow.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use wikigate_core::byte_string::ByteString;
use wikigate_pmi::Rank;

/// The default is what release 0.2 did.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RankOptions {
    /// The step's number in its job, from 0.
    pub number: u32,
    pub name: Option<String>,
    pub mpi: Mpi,
    pub cpus_per_task: Option<u32>,
    /// Each rank is bound to its own part of the step's CPUs.
    pub binds_ranks: bool,
    /// Each rank is shown only so many GPUs of its own.
    pub gpus_per_task: Option<u32>,
    pub readers: Readers,
    /// Rank 0 runs in a pseudo-terminal of this size, and the other ranks' output is dropped.
    pub terminal: Option<TerminalSize>,
    /// Output is sent on without waiting for the end of its line.
    pub is_unbuffered: bool,
    /// Patterns for files that each node opens for itself.
    pub output: Option<ByteString>,
    pub error: Option<ByteString>,
    pub appends: bool,
    /// The address of the job's first node, which the gateway fills in.
    pub first_address: Option<IpAddr>,
}

/// The interfaces by which ranks can find each other.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mpi {
    None,
    #[default]
    Pmi,
    Pmix,
    /// PMI, and also PMIx on a node that has its library.
    Both,
}

/// The ranks that get the standard input.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Readers {
    Nobody,
    /// Rank 0, through [`Down::Input`](super::Down::Input).
    #[default]
    First,
    /// This and `All` go through [`Down::InputForAll`](super::Down::InputForAll).
    One(Rank),
    All,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

impl Readers {
    pub fn includes(self, rank: Rank) -> bool {
        match self {
            Self::Nobody => false,
            Self::First => rank == 0,
            Self::One(reader) => rank == reader,
            Self::All => true,
        }
    }

    /// Whether the input is sent to every node.
    pub fn is_broadcast(self) -> bool {
        matches!(self, Self::One(_) | Self::All)
    }
}
