//! How an agent joins the fleet.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{permit::Contact, report::NodeKey};
use wikigate_core::hostlist::Name;

/// An agent makes both of its keys, so enrolling gives no secret away, and can safely be tried again.
#[derive(Clone, Serialize, Deserialize)]
pub struct Application {
    pub secret: String,
    pub name: Name,
    pub public_key: Vec<u8>,
    pub node_key: NodeKey,
    pub port: u16,
}

/// What an agent is told. Without a collector or backup, it reports to the gateway.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Place {
    /// Changes with the tree. An agent that hears of another asks for its place again.
    pub epoch: u64,
    pub interval: Duration,
    pub collector: Option<Contact>,
    pub backup: Option<Contact>,
}
