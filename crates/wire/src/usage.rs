use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What processes have used. Its JSON form is a store format.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub cpu_time: Duration,
    /// The most that one step held on one node.
    pub peak_memory_mb: u64,
}

impl Usage {
    /// The use of two steps or nodes together.
    pub fn plus(self, other: Self) -> Self {
        Self {
            cpu_time: self.cpu_time.saturating_add(other.cpu_time),
            peak_memory_mb: self.peak_memory_mb.max(other.peak_memory_mb),
        }
    }
}
