//! Why a node cannot have a value.

use super::limits::{MAX_LIST, MAX_NUMBER};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FieldError {
    #[error("the text is {bytes} bytes long; the limit is {limit}")]
    TextTooLong { bytes: usize, limit: usize },
    #[error("the list has more entries than the limit of {MAX_LIST}")]
    ListTooLong,
    #[error(
        "the entry {entry:?} is empty, padded, or holds a control character or one of {barred:?}"
    )]
    BadEntry {
        entry: String,
        barred: &'static [char],
    },
    #[error("{0} is over the limit of {MAX_NUMBER}")]
    NumberTooLarge(u64),
    #[error("{0:?} is not a whole number")]
    NotWholeNumber(String),
    #[error("{0:?} is not a time such as 2026-01-31T12:00:00Z")]
    NotTime(String),
    #[error("{0:?} is not a resource such as gpu:4 or gpu:a100:4")]
    NotResource(String),
    #[error("{text:?} is not a state; the states are {states}")]
    NotState { text: String, states: String },
    #[error("the state {state} contradicts the flag {flag}: change one of them")]
    StateContradictsFlag { state: String, flag: String },
    #[error("load or free_memory_mb is negative, or too large to be real")]
    UnrealGauge,
    #[error("{0} needs a reason")]
    NoReason(&'static str),
    #[error("only_state is empty, so no node could meet it")]
    NoStates,
    #[error("{field}: {cause}")]
    InField {
        field: &'static str,
        cause: Box<Self>,
    },
}

impl FieldError {
    /// Says which field the value was for.
    pub fn in_field(self, field: &'static str) -> Self {
        Self::InField {
            field,
            cause: Box::new(self),
        }
    }
}
