//! A file streams down a tree of agents, each of which forwards while it writes.
//!
//! Forwarders are not trusted. A node writes only what its ticket from the gateway allows, and only if the hash
//! matches. It seals its answer with a key that the source knows and the forwarders do not.

mod block;
mod fan;
mod folders;
mod libraries;
mod relay;
mod source;

pub use block::MAX_BLOCK_BYTES;
pub(super) use folders::Folders;
pub use libraries::shared_libraries;
pub(super) use relay::Relay;
pub use source::{Manner, Results, send};
pub use wikigate_wire::broadcast::Outcome;
use wikigate_wire::broadcast::{Errand, Receipt, Stop, Terms};

/// How many levels a list of subtrees has.
fn height(stops: &[Stop]) -> u32 {
    let (mut ends, mut height) = (Vec::new(), 0);
    for (at, stop) in stops.iter().enumerate() {
        while ends.pop_if(|end| *end < at).is_some() {}
        ends.push(at.saturating_add(stop.below));
        height = height.max(ends.len() as u32);
    }
    height
}
