//! Whose jobs an agent may be given.

use serde::{Deserialize, Serialize};

/// Whose jobs an agent runs.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Users {
    All,
    AllButRoot,
    Only(String),
}

impl Users {
    pub fn includes(&self, user: &str) -> bool {
        match self {
            Self::All => true,
            Self::AllButRoot => user != "root",
            Self::Only(own) => user == own,
        }
    }

    /// Why a user is not included.
    pub fn restriction(&self) -> String {
        match self {
            Self::All | Self::AllButRoot => {
                "its agent runs no job as root without --allow-root".into()
            }
            Self::Only(own) => format!("its agent is not root, so it runs only {own}'s jobs"),
        }
    }
}
