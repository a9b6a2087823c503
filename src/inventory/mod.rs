//! What is known about nodes, and the rules for changing, selecting and grouping them.

mod edit;
mod fields;
mod gres;
mod group;
mod info;
mod plan;
mod selection;
mod snapshot;
mod state;
mod totals;

pub use edit::{Edit, MAX_LIST, MAX_REASON_BYTES, Verb, check_reason};
pub use fields::Fields;
pub use gres::Gres;
pub use group::{Fold, Group, group};
pub use info::{Gauges, Info, Memo, Node, Pool, Source};
pub use plan::{Delta, Plan, Planner, Step};
pub use selection::{Filter, Mask, Selection};
pub use snapshot::{Chunk, Snapshot};
pub use state::{Base, State, flag, read_slurm_state};
pub use totals::{Amounts, GpuTotals, Totals, totals};

/// A value that breaks a rule. The text names the value and the rule.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

impl From<crate::hostlist::Error> for Invalid {
    fn from(error: crate::hostlist::Error) -> Self {
        Self(error.to_string())
    }
}
