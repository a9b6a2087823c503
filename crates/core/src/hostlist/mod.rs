//! Node names, and the range expressions (`tux[001-128]`) that stand for many of them.

mod fold;
mod matcher;
mod name;
mod parse;
mod range;
#[cfg(test)]
mod tests;

pub use fold::{Folder, fold, follows};
pub use matcher::{Matcher, TooManyRuns};
pub use name::{Name, natural_order};
pub use parse::{Hostlist, sorted_names};
pub use range::Run;

/// The most names in one expression, and in the inventory.
pub const MAX_NODES: usize = 2_000_000;
pub const MAX_NAME_BYTES: usize = 63;
const EXCERPT_CHARACTERS: usize = 80;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("no node name is given")]
    Empty,
    #[error("{0:?} cannot be part of a node name: use letters, digits, '.', '_' and '-'")]
    Character(char),
    #[error("the name {0:?} is longer than the limit of {MAX_NAME_BYTES} bytes")]
    LongName(String),
    #[error("unbalanced brackets in {0:?}")]
    Brackets(String),
    #[error("{0:?} is not a number or a range such as 1-8")]
    Range(String),
    #[error("the range {0:?} is reversed")]
    Reversed(String),
    #[error("the hostlist names more nodes than the limit of 2,000,000")]
    TooMany,
}

/// The start of a text, short enough to quote in a message.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(EXCERPT_CHARACTERS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
