//! The change to one node.

use std::sync::Arc;

use super::{Base, Gauges, Info};
use crate::{hostlist::Name, time::UnixSeconds};

/// What happens to one node. `before` is `None` for a new node, and `after` for a removed one.
#[derive(Debug, Clone)]
pub struct Step {
    pub name: Name,
    pub before: Option<Arc<Info>>,
    pub after: Option<Arc<Info>>,
    /// `None` keeps the gauges.
    pub gauges: Option<Gauges>,
    pub updated_at: UnixSeconds,
}

impl Step {
    /// False where only gauges move.
    pub fn is_stored(&self) -> bool {
        address(self.before.as_ref()) != address(self.after.as_ref())
    }

    /// Whether a scheduler that asks only for what changed needs this node's size.
    pub fn resizes(&self) -> bool {
        let (before, after) = match (&self.before, &self.after) {
            (Some(before), Some(after)) => (before, after),
            (_, after) => return after.is_some(),
        };

        // A change of partitions, or from the future state, can make a hidden node appear.
        let size = |info: &Info| {
            (
                info.cpus,
                info.memory_mb,
                info.disk_mb,
                info.base == Base::Future,
            )
        };
        size(before) != size(after) || before.partitions != after.partitions
    }
}

/// Equal descriptions are shared, so their addresses tell them apart.
pub(super) fn address(info: Option<&Arc<Info>>) -> usize {
    info.map_or(0, |info| Arc::as_ptr(info).addr())
}
