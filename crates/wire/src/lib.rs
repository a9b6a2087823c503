//! What the gateway, its agents and the commands that reach agents say to each other.
//!
//! A [`Connection`] is mutual TLS under the gateway's [`Authority`]. Both ends first state their
//! [`Version`], and the listener says whether it admits the caller. The caller then sends one
//! [`GatewayRequest`] or [`AgentRequest`], which decides what else follows.
//!
//! Messages are MessagePack with named fields. A release may add a field that has a default, or a
//! kind of request, without raising [`PROTOCOL`]. What passes through untrusted nodes is
//! [`Encoded`] once by its author, and a [`Seal`] covers those very bytes.

mod authority;
pub mod broadcast;
pub mod checkpoint;
mod connection;
mod encoding;
pub mod enrolment;
mod error;
mod fault;
mod frames;
pub mod job_api;
pub mod launch;
pub mod link;
pub mod report;
mod request;
mod role;
mod seal;
mod tls;
mod usage;
mod users;
mod version;

pub use authority::{Authority, Credentials, generate_key};
pub use connection::{Connection, Peer, within};
pub use encoding::Encoded;
pub use error::{Error, Refusal, RefusalKind, Result};
pub use fault::{Blame, Fault};
pub use frames::{MAX_REQUEST_BYTES, Receiver, SMALL_MESSAGE_BYTES, Sender, split};
pub use request::{AgentRequest, EndReport, GatewayRequest};
pub use role::{Endpoint, Generation, Identity, Role};
pub use seal::{NodeKey, Seal, Sealable, Sealed, is_same_secret};
pub use tls::{Acceptor, Connector};
pub use version::{PROTOCOL, Version};
