//! What the gateway gives the source of a broadcast.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A file to put on nodes.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Parcel {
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
}

/// A parcel that the gateway has allowed. Each node's ticket seals all of it.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Manifest {
    pub parcel: Parcel,
    /// In microseconds since 1970.
    pub issued: i64,
}

/// All that is needed to broadcast one parcel to some nodes, and nothing more.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Permit {
    pub manifest: Manifest,
    pub credentials: Credentials,
    pub width: u32,
    /// The text of the gateway's topology.conf, or nothing.
    pub topology: Option<String>,
    pub targets: Vec<Target>,
    /// The hostlist of the chosen nodes that have no agent.
    pub without_agent: Option<String>,
}

/// For mutual TLS with agents, in PEM.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Credentials {
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Target {
    pub name: String,
    pub contact: Contact,
    /// Shows the node that the gateway allowed the manifest.
    #[schema(value_type = Vec<u8>)]
    pub ticket: [u8; 32],
    /// Checks the node's answer. It is not passed to forwarders.
    #[schema(value_type = Vec<u8>)]
    pub receipt_key: [u8; 32],
}

/// Where an agent listens, and the name in its certificate.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct Contact {
    #[schema(value_type = String)]
    pub address: SocketAddr,
    pub identity: String,
}
