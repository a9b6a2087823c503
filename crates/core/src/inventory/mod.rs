//! What is known about nodes, and the rules for changing, selecting and grouping them.

mod batch;
mod change;
mod check;
mod command;
mod difference;
mod document;
mod edit;
mod error;
mod expression;
mod fields;
mod filter;
mod folding;
mod gres;
mod gres_use;
mod info;
mod limits;
mod missing;
mod owner;
mod plan;
mod pool;
mod selection;
mod shared;
mod snapshot;
mod state;
mod step;
#[cfg(test)]
mod tests;
mod totals;
mod value;

pub use batch::{Delta, UnreadableBatch, decode_batch, encode_batch};
pub use change::{Change, ChangeKind, Changes, FieldChange};
pub use check::Check;
pub use command::{Conditions, Effect, Kept, NodeCommand, Verb};
pub use difference::Difference;
pub use document::NodeDocument;
pub use error::FieldError;
pub use expression::{Expression, ExpressionError, Operand, Operator};
pub use fields::{Edit, Field, Info, Role};
pub use filter::{Filter, Unknown};
pub use folding::{Fold, Folding, Group, Page, RecordForm};
pub use gres::{Gres, GresList};
pub use gres_use::GresUse;
pub use info::{Gauges, Node};
pub use limits::{MAX_LIST, MAX_REASON_BYTES, MAX_WORD_BYTES};
pub use owner::Owner;
pub use plan::{Plan, Planner, TooManyNodes};
pub use pool::{Memo, Pool};
pub use selection::{Mask, Selection};
pub use shared::{Flags, Label, Text, Words};
pub use snapshot::{Chunk, Snapshot};
pub use state::{Base, State, flag};
pub use step::Step;
pub use totals::{Amounts, GpuTotals, Tally, Totals};
pub use value::{Json, Value, known_cell};

/// A value that breaks a rule. The text names the value and the rule.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

impl From<crate::hostlist::Error> for Invalid {
    fn from(error: crate::hostlist::Error) -> Self {
        Self(error.to_string())
    }
}

impl From<FieldError> for Invalid {
    fn from(error: FieldError) -> Self {
        Self(error.to_string())
    }
}
