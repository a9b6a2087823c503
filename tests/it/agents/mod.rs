//! Real agents on loopback.

mod broadcast;
mod reports;
mod trust;

use std::time::Duration;

use serde::de::DeserializeOwned;
use wikigate_agent::Identity;
use wikigate_wire::{message as wire, trust::connector};

use crate::support::{Setup, agents::Fleet};

/// With a width of four, n01 forwards to n02 to n08, and n02 to n03.
fn fleet(count: usize) -> Fleet {
    Fleet::start(
        Setup::new().set("report_interval", 1).set("tree_width", 4),
        count,
    )
}

/// Sends a request with a node's own certificate, as one who has taken that node over could.
fn call_as<T: DeserializeOwned>(
    node: &Identity,
    address: &str,
    identity: &str,
    request: &wire::Request,
) -> anyhow::Result<T> {
    let tls = connector(&node.credentials.authority, Some(&node.credentials))?;
    tokio::runtime::Runtime::new()?.block_on(wire::call(
        &tls,
        address,
        identity,
        request,
        Duration::from_secs(60),
    ))
}
