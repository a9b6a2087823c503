use std::net::SocketAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A request for a token with which agents enrol.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Invitation {
    /// The hostlist of the nodes that may use it, once each.
    #[schema(example = "tux[001-128]")]
    pub nodes: String,
    #[schema(minimum = 1, maximum = 2_592_000, example = 3600)]
    pub expires_in_seconds: u32,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AgentList {
    pub agents: Vec<Agent>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Agent {
    pub name: String,
    #[schema(value_type = String)]
    pub address: SocketAddr,
    #[schema(value_type = String, format = DateTime)]
    pub enrolled_at: Timestamp,
}
