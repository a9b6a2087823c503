use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// How a job, or one attempt at it, ended. Its JSON form is a store format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobOutcome {
    Succeeded,
    Failed,
    Cancelled,
    Timeout,
    OutOfMemory,
    NodeFailure,
}

impl JobOutcome {
    /// As in its JSON form.
    pub fn name(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Timeout => "timeout",
            Self::OutOfMemory => "out_of_memory",
            Self::NodeFailure => "node_failure",
        }
    }
}
