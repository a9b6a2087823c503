//! What a front end needs to know about a failure: which kind of answer to give, and the message.
//!
//! Each part has errors of its own that say what happened, and converts them to this.

use wikigate_core::{hostlist, inventory::FieldError};

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// The request breaks a rule, and would do so again.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    /// The request cannot be met in the present state.
    #[error("{0}")]
    Conflict(String),
    /// Something that the gateway depends on is away, so the request may succeed later.
    #[error("{0}")]
    Unavailable(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl From<FieldError> for Error {
    fn from(error: FieldError) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<hostlist::Error> for Error {
    fn from(error: hostlist::Error) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}
