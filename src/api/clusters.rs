use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wikigate_core::inventory::Totals;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ClusterList {
    /// By name. This gateway's own cluster is not among them.
    pub clusters: Vec<ClusterSummary>,
}

/// Another cluster, as the last check found it.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct ClusterSummary {
    pub name: String,
    /// Its own gateway, which takes its writes.
    pub url: String,
    /// Why that gateway cannot be read, if it cannot.
    pub away: Option<String>,
    /// Why that gateway's own data may be out of date, if it may be.
    pub stale: Option<String>,
    /// When it last passed a check.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub seen_at: Option<Timestamp>,
    /// Null while it is away, and before the first check.
    pub totals: Option<Totals>,
}
