use std::{net::SocketAddr, num::NonZeroU32};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wikigate_core::{hostlist::Name, time::UnixMicros};
use wikigate_wire as wire;

/// A request for a token with which agents enrol.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Invitation {
    /// The nodes that may use it, once each, as a hostlist or a selection.
    #[schema(example = "tux[001-128]")]
    pub nodes: String,
    #[schema(minimum = 1, maximum = 2_592_000, example = 3600)]
    pub expires_in_seconds: u32,
    /// The only user whose jobs these agents may ever run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1, max_length = 255, example = "ada")]
    pub user: Option<String>,
}

/// What holds a node's jobs to their shares.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Confinement {
    /// `cpuset`, or `affinity`, which a job can widen.
    pub cpus: String,
    /// `memory.max`, or `polling` once a second.
    pub memory: String,
    /// `pids.max` for each job, or `rlimit` for each user.
    pub processes: String,
}

/// A request to stop trusting agents.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Revocation {
    /// A hostlist or a selection.
    #[schema(example = "tux004")]
    pub nodes: String,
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
    /// Null unless the agent has offered this replica to run jobs.
    #[serde(default)]
    pub confinement: Option<Confinement>,
}

/// A file to put on nodes.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BroadcastFile {
    /// An absolute path.
    #[schema(example = "/scratch/input.dat")]
    pub destination: String,
    pub size: u64,
    /// The BLAKE3 hash of the content, in hexadecimal.
    #[schema(pattern = "^[0-9a-f]{64}$")]
    pub hash: String,
    /// Only the nine permission bits count.
    pub mode: u32,
    /// The time of last change to give the file, in seconds since 1970.
    pub modified: Option<u32>,
    /// Replace a file with other content.
    pub force: bool,
    /// Create the folder that it goes into.
    pub make_folder: bool,
    /// In place of the query's `nodes`, for a hostlist that is too long for a URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes: Option<String>,
}

/// All that is needed to broadcast one file to some nodes, and nothing more.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Permit {
    pub manifest: Manifest,
    pub credentials: Credentials,
    /// The gateway's `tree_width`.
    #[schema(value_type = u32, minimum = 1)]
    pub width: NonZeroU32,
    /// The text of the gateway's topology file, if it has one.
    pub topology: Option<String>,
    pub targets: Vec<Target>,
    /// The hostlist of the chosen nodes that have no agent.
    pub without_agent: Option<String>,
}

/// A file that the gateway has allowed.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Manifest {
    #[serde(rename = "parcel")]
    pub file: BroadcastFile,
    pub issued: UnixMicros,
    /// The manifest as agents read it. Each node's ticket seals these bytes.
    pub encoded: Vec<u8>,
}

/// For mutual TLS with agents, in PEM. It serves this broadcast only, and expires with the tickets.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Credentials {
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Target {
    #[schema(value_type = String)]
    pub name: Name,
    #[serde(rename = "contact")]
    pub endpoint: Endpoint,
    /// Shows the node that the gateway allowed the manifest.
    pub ticket: Vec<u8>,
    /// Checks the node's receipt. It is not passed to forwarders.
    #[schema(value_type = Vec<u8>)]
    pub receipt_key: [u8; 32],
}

/// Where an agent listens, and the name in its certificate.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Endpoint {
    #[schema(value_type = String)]
    pub address: SocketAddr,
    pub identity: String,
}

impl From<wire::Credentials> for Credentials {
    fn from(credentials: wire::Credentials) -> Self {
        Self {
            authority: credentials.authority,
            certificate: credentials.certificate,
            key: credentials.key,
        }
    }
}

impl From<Credentials> for wire::Credentials {
    fn from(credentials: Credentials) -> Self {
        Self {
            authority: credentials.authority,
            certificate: credentials.certificate,
            key: credentials.key,
        }
    }
}

impl From<wire::Endpoint> for Endpoint {
    fn from(endpoint: wire::Endpoint) -> Self {
        Self {
            address: endpoint.address,
            identity: endpoint.identity.0,
        }
    }
}

impl From<Endpoint> for wire::Endpoint {
    fn from(endpoint: Endpoint) -> Self {
        Self {
            address: endpoint.address,
            identity: wire::Identity(endpoint.identity),
        }
    }
}
