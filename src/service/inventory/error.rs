use wikigate_core::{
    hostlist::{self, Name},
    inventory::TooManyNodes,
};

use crate::service::Error;

/// Hostlists in these are cut to a length that suits a message.
#[derive(Debug, thiserror::Error)]
pub enum InventoryError {
    /// The text says which nodes, partitions and features the inventory lacks.
    #[error("{0}")]
    Unknown(String),
    #[error("no such job: {0}")]
    NoSuchJob(String),
    #[error("{0} selects no node")]
    NothingSelected(String),
    #[error(
        "Slurm owns {0}: only drain, down and resume pass through, \
         and all else is changed in slurm.conf or with scontrol"
    )]
    OwnedBySlurm(String),
    #[error("{slurms} is Slurm's and {other} is not: name them in two requests")]
    MixedOwners { slurms: Name, other: Name },
    #[error(transparent)]
    Full(#[from] TooManyNodes),
    #[error("the database holds a hostlist that cannot be read: {0}")]
    UnreadableHostlist(hostlist::Error),
    #[error("too many large replies are waiting for their readers: try again shortly")]
    TooManySlowReaders,
}

impl From<InventoryError> for Error {
    fn from(error: InventoryError) -> Self {
        use InventoryError::*;

        let message = error.to_string();
        match error {
            Unknown(_) | NoSuchJob(_) | NothingSelected(_) => Self::NotFound(message),
            OwnedBySlurm(_) | MixedOwners { .. } => Self::Conflict(message),
            Full(_) => Self::Invalid(message),
            UnreadableHostlist(_) | TooManySlowReaders => Self::Unavailable(message),
        }
    }
}
