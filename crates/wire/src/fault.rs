//! Failures that are not, or may not be, the job's own.

use std::fmt;

use serde::{Deserialize, Serialize};
use wikigate_core::hostlist::Name;

/// An agent repeats each reason in every status, and a user can choose much of its text.
const MAX_REASON_BYTES: usize = 1000;

/// Its JSON form is a store format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{node}: {why}")]
pub struct Fault {
    pub node: Name,
    pub blame: Blame,
    pub why: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Blame {
    /// No job could run there, as with a full `/tmp`. The node is drained.
    Node,
    /// The node lacks the user or the user's home. It is drained if the job then starts elsewhere.
    Account,
    /// It may be a typing mistake, as with a missing folder. The job tries another node.
    Unclear,
    /// A connection broke, or a helper process was killed. The same nodes may do next time.
    Interruption,
}

impl Fault {
    pub fn new(node: &Name, blame: Blame, why: impl fmt::Display) -> Self {
        Self {
            node: node.clone(),
            blame,
            why: format!("{why:#}"),
        }
    }
}

/// Keeps the start of a long reason, and its end, which has the cause.
pub(crate) fn shorten(reason: &mut String) {
    if reason.len() <= MAX_REASON_BYTES {
        return;
    }

    let kept = MAX_REASON_BYTES / 5;
    let start = &reason[..reason.floor_char_boundary(kept)];
    let end = &reason[reason.ceil_char_boundary(reason.len() - kept)..];
    *reason = format!("{start} ... {end}");
}
