//! Who is at the other end of a connection.

use std::net::IpAddr;

use wikigate_core::job::JobId;

/// The job that a request has come from.
#[derive(Clone, Copy)]
pub(super) struct CallingJob(pub JobId);

/// Where a request came from.
#[derive(Debug, Clone)]
pub(super) struct Peer {
    pub address: IpAddr,
    /// Whether nobody on the way can read the request: it came over TLS or loopback.
    pub is_private: bool,
    /// Who connected to the local socket, as the kernel tells it, or whose job has called.
    pub user: Option<String>,
    pub source: Source,
}

/// Whom a limit is counted for. All users of this machine have one address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Source {
    LocalUser(u32),
    Address(IpAddr),
}
