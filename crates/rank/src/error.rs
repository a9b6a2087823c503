use std::io;

use crate::{MAX_MESSAGE_BYTES, Rank};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("there is no rank {rank} among {size}")]
    NoSuchRank { rank: Rank, size: u32 },
    #[error("a message of {0} bytes is over the limit of {MAX_MESSAGE_BYTES}")]
    TooLarge(usize),
    /// Nothing is lost: the same call succeeds with more room.
    #[error("the buffer is too small for {needed} bytes")]
    TooSmall { needed: usize },
    #[error("the rank would wait for itself for ever")]
    Deadlock,
    #[error("no checkpoint is due")]
    NotDue,
    #[error("the saved state is no longer at hand after a new save")]
    Superseded,
    #[error("the agent refuses this rank: {0}")]
    Refused(String),
    #[error("this rank's job no longer runs on the node, or its agent is out of reach: {0}")]
    Disconnected(#[from] io::Error),
    #[error("the saved state cannot be read: {0}")]
    Unreadable(io::Error),
}
