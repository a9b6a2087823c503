use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wikigate_core::inventory::{Change, Kept, Totals};

/// What a write did or, in a dry run, would do.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Outcome {
    pub revision: i64,
    pub added: usize,
    pub changed: usize,
    pub removed: usize,
    /// The first 1,000 groups of nodes that changed in the same way.
    pub changes: Vec<Change>,
    /// The nodes that kept their own reason, or that a resume left out of service.
    #[serde(default)]
    pub kept: Vec<Kept>,
    /// What an import passed over or corrected.
    pub notes: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Reason {
    #[schema(example = "bad DIMM", max_length = 1024)]
    pub reason: Option<String>,
    /// For a resume: only the nodes that are out for this reason. An empty one means those without any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only_reason: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Partitions {
    pub revision: i64,
    /// Each node counts once, however many partitions it is in.
    pub cluster: Totals,
    pub partitions: Vec<Partition>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Partition {
    pub name: String,
    #[serde(flatten)]
    pub totals: Totals,
}

/// What a filter names that the inventory lacks.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Unknown {
    /// The hostlist of the unknown names in `nodes`.
    pub unknown: Option<String>,
}
