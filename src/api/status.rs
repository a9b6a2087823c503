use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Caller;

/// An error, as RFC 9457 describes.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub title: String,
    pub status: u16,
    /// The cause.
    pub detail: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Status {
    pub version: String,
    /// The same on every replica of one database, and on no other.
    pub instance: String,
    pub replica: String,
    pub revision: i64,
    /// It differs between equal revisions of a database and of an older copy that has taken its place.
    #[serde(default)]
    pub stamp: String,
    /// When this replica started. Its settings and its topology are from then.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub started_at: Option<Timestamp>,
    /// The cluster and its jobs are invented.
    #[serde(default)]
    pub demo: bool,
    pub nodes: usize,
    /// Since the snapshot was last known to agree with its sources.
    pub age_seconds: u64,
    /// Why the snapshot may be out of date, if it may be.
    pub stale: Option<String>,
    /// The replica that follows Slurm and takes job commands.
    pub slurm_replica: Option<String>,
    /// The replica that has the jobs, with Slurm or with the queue.
    pub active_replica: Option<String>,
    /// Since a scheduler asked this replica for nodes. Null if none has since its start.
    #[serde(default)]
    pub scheduler_poll_age_seconds: Option<u64>,
    /// The token that came with the request.
    pub caller: Option<Caller>,
}
