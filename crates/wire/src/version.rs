use std::fmt;

use serde::{Deserialize, Serialize};

/// Rises only with a change that an older peer would misread. A new field or request is not one.
pub const PROTOCOL: u32 = 2;

/// The first message of each end. Its encoding must stay readable by every release.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub protocol: u32,
    pub release: String,
    /// As an agent, it answers a step with [`HandOver`](crate::launch::Up::HandOver) or a refusal.
    #[serde(default)]
    pub hands_over: bool,
}

impl Version {
    pub fn ours() -> Self {
        Self {
            protocol: PROTOCOL,
            release: env!("CARGO_PKG_VERSION").into(),
            hands_over: true,
        }
    }

    /// The version of a peer that does not state one.
    pub(crate) fn unstated() -> Self {
        Self {
            protocol: 1,
            release: "0.1".into(),
            hands_over: false,
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The release is a peer's text, and goes into the log.
        let release = self.release.escape_debug();
        write!(f, "wikigate {release} (agent protocol {})", self.protocol)
    }
}
