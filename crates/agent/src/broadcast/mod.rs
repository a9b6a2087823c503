//! A file streams down a tree of agents, each of which forwards while it writes.
//!
//! Forwarders are not trusted. A node writes only what its ticket from the gateway allows, and
//! only if the hash matches. It seals its receipt with a key that the forwarders lack.
//!
//! No node waits for those below it: a forwarder serves a child that falls behind from its own
//! copy. A child that is slow or silent is moved to the end of its branch, where it delays nobody,
//! and the other nodes carry on from the bytes that they have.
//!
//! | Module | Job |
//! |---|---|
//! | `source` | The top: survey the nodes, send to those that lack the file, retry |
//! | `relay` | An agent's end of a link |
//! | `fan`, `branch` | The sending end of links, at the source and at forwarders |
//! | `schedule`, `tree`, `pace` | The rules, without I/O: retries, shapes and stragglers |
//! | `block`, `blocks` | The form of a block; the blocks that are ready to be sent |
//! | `download`, `destination`, `ledger` | Write the file safely, and never replay it |

mod block;
mod blocks;
mod branch;
mod destination;
mod download;
mod fan;
mod ledger;
mod libraries;
mod pace;
mod relay;
mod schedule;
mod source;
mod tree;

pub(crate) use destination::Destinations;
pub use libraries::{Library, LibraryError, shared_libraries};
pub(crate) use relay::Relay;
pub use source::{Permit, Recipient, SendError, SendOptions, Summary, send};

/// A cause travels up the tree for each node, so it is kept short.
fn brief(cause: impl ToString) -> String {
    const MAX_CHARACTERS: usize = 200;
    cause.to_string().chars().take(MAX_CHARACTERS).collect()
}
