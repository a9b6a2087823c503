use serde::{Deserialize, Serialize};

/// Who keeps a node's state true.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Owner {
    #[default]
    Operator,
    /// Slurm is polled for it, and operators' commands pass through to Slurm.
    Slurm,
    /// An agent reports on it.
    Agent,
}
