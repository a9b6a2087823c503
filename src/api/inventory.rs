//! The bodies of requests and replies about many nodes.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wikigate_core::inventory::{Change, Kept, Tally, Totals, Unknown};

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
#[serde(deny_unknown_fields)]
pub struct NodesAndReason {
    /// A hostlist or a selection. The body may be 16 MiB long.
    #[schema(example = "tux[001-004]")]
    pub nodes: String,
    #[schema(example = "bad DIMM", max_length = 1024)]
    pub reason: Option<String>,
    /// For a resume: only the nodes that are out for this reason. An empty one means those without any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only_reason: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Partitions {
    pub revision: i64,
    #[schema(inline)]
    #[serde(flatten)]
    pub unknown: Unknown,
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

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Switches {
    pub switches: Vec<Switch>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Switch {
    pub name: String,
    /// A hostlist.
    pub nodes: String,
}

/// The members `cluster` and `partitions` of [`Partitions`], each after a comma.
pub fn totals_json(tally: &Tally) -> String {
    #[derive(Serialize)]
    struct Members {
        cluster: Totals,
        partitions: Vec<Partition>,
    }

    let partitions = tally.partitions().map(|(name, totals)| Partition {
        name: name.into(),
        totals,
    });
    let members = Members {
        cluster: tally.cluster(),
        partitions: partitions.collect(),
    };
    format!(",{}", members_json(&members))
}

/// A struct's JSON without its braces, to be joined with other members. Structs of plain values always serialise.
pub fn members_json(object: &impl Serialize) -> String {
    let json = serde_json::to_string(object).unwrap_or_default();
    let members = json
        .strip_prefix('{')
        .and_then(|rest| rest.strip_suffix('}'));
    members.unwrap_or_default().to_owned()
}
