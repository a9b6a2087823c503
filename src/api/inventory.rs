//! The bodies of requests and replies about many nodes.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wikigate_core::inventory::{
    Change, Conditions, FieldError, Kept, NodeCommand, State, Tally, Totals, Unknown, Verb,
};

/// What a write did or, in a dry run, would do.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Outcome {
    pub revision: i64,
    pub added: usize,
    pub changed: usize,
    pub removed: usize,
    /// The first 1,000 groups of nodes that changed in the same way.
    pub changes: Vec<Change>,
    /// The nodes that kept their own reason, or that the command left out of service as they were.
    #[serde(default)]
    pub kept: Vec<Kept>,
    /// What an import passed over or corrected.
    pub notes: Vec<String>,
}

/// Writes the body of a drain, down or resume, with any further members. Serde cannot refuse unknown
/// members of a struct that has another flattened into it.
macro_rules! node_command_body {
    ($name:ident { $($further:tt)* }) => {
        /// The members that begin with `only_` are conditions. A node that does not meet them all is left as it is.
        #[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $($further)*
            #[schema(example = "bad DIMM", max_length = 1024)]
            pub reason: Option<String>,
            /// Only the nodes that have this reason. An empty one means those without any.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub only_reason: Option<String>,
            /// Only the nodes with this `reason_by`. An empty one means those without any.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub only_by: Option<String>,
            /// Only the nodes that have no `reason_at` later than this.
            #[serde(skip_serializing_if = "Option::is_none")]
            #[schema(value_type = Option<String>, format = DateTime)]
            pub only_until: Option<Timestamp>,
            /// Only the nodes in one of these states.
            #[serde(skip_serializing_if = "Option::is_none")]
            #[schema(min_items = 1)]
            pub only_state: Option<Vec<State>>,
        }

        impl $name {
            pub fn command(&self, verb: Verb) -> Result<NodeCommand, FieldError> {
                let conditions = Conditions {
                    reason: self.only_reason.clone(),
                    reason_by: self.only_by.clone(),
                    reason_until: self.only_until,
                    states: self.only_state.clone(),
                };
                NodeCommand::new(verb, self.reason.as_deref().unwrap_or_default(), conditions)
            }
        }
    };
}

node_command_body!(Reason {});

node_command_body!(NodesAndReason {
    /// A hostlist or a selection. The body may be 16 MiB long.
    #[schema(example = "tux[001-004]")]
    pub nodes: String,
});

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
    /// It starts no jobs, since it is down or inactive.
    #[serde(default)]
    pub down: bool,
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
        down: tally.is_closed(name),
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
