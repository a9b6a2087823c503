//! The JSON that the HTTP API speaks, shared by the server and the client.

mod agents;
mod history;
mod jobs;
mod nodes;

pub use agents::{Agent, AgentList, Contact, Credentials, Invitation, Manifest, Parcel, Permit, Target};
pub use history::{Change, ChangeKind, Entry, FieldChange, History, changes};
use jiff::Timestamp;
pub use jobs::{Job, JobList};
pub use nodes::{Description, Event, FieldSet, Group, GroupList, Node, NodeList, groups_json, nodes_json};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::inventory::Totals;

pub fn timestamp(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap_or_default()
}

/// An error, as RFC 9457 describes.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub title: String,
    pub status: u16,
    /// The cause.
    pub detail: String,
}

/// What a write did or, in a dry run, would do.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Outcome {
    pub revision: i64,
    pub added: usize,
    pub changed: usize,
    pub removed: usize,
    /// The first 1,000 groups of nodes that changed in the same way.
    pub changes: Vec<Change>,
    /// What an import passed over or corrected.
    pub notes: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Reason {
    #[schema(example = "bad DIMM", max_length = 1024)]
    pub reason: Option<String>,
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

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Status {
    pub version: String,
    pub replica: String,
    pub revision: i64,
    pub nodes: usize,
    /// Since the snapshot was last known to agree with its sources.
    pub age_seconds: u64,
    /// Why the snapshot may be out of date, if it may be.
    pub stale: Option<String>,
    /// The replica that follows Slurm and takes job commands.
    pub slurm_replica: Option<String>,
    /// The token that came with the request.
    pub caller: Option<Caller>,
}

/// Each role can do what the ones before it can.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Nodes, jobs and history
    Read,
    /// Also drain, down and resume
    Operate,
    /// Everything
    Admin,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Operate => "operate",
            Self::Admin => "admin",
        }
    }
}

/// The name and role of a token.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Caller {
    #[schema(example = "grafana", pattern = "^[A-Za-z0-9._-]{1,63}$")]
    pub name: String,
    pub role: Role,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub name: String,
    pub role: Role,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    pub created_by: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TokenList {
    pub tokens: Vec<Token>,
}

/// A new token. It is shown this once.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Secret {
    pub token: String,
}
