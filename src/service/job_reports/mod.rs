//! Answers about the jobs of one moment. Nothing here does I/O or reads a clock.

mod search;
mod sort;
mod usage;

pub use search::{JobFilter, Search};
pub use sort::Order;
pub use usage::{usage, usage_of};

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error("search needs from 1 to {} words", search::MAX_WORDS)]
    WordCount,
    #[error("jobs cannot be sorted by {0:?}; the choices are {keys}", keys = sort::key_names())]
    UnknownSortKey(String),
}

impl From<QueryError> for super::Error {
    fn from(error: QueryError) -> Self {
        Self::Invalid(error.to_string())
    }
}
