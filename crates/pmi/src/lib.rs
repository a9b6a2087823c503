//! PMI-1.1 and PMI-2.0, by which the ranks of an MPI program find each other. Nothing here does
//! I/O.
//!
//! The ranks of one step form a tree with three kinds of member:
//!
//! - a [`Server`] on each node answers that node's ranks;
//! - a [`Junction`] on each forwarder merges what its branches send [`Up`], and shares out what
//!   comes [`Down`];
//! - the root has a `Junction` too. It ends each fence with [`Arrival::release`], keeps the
//!   published [`Names`], and starts the programs of a [`Spawn`].
//!
//! PMIx is served by a library on each node, but its fences go along the same tree.

mod attendance;
mod collective;
mod junction;
mod mapping;
mod message;
mod names;
mod request;
mod server;
mod session;
mod store;
mod v1;
mod v2;
mod world;

pub use attendance::Attendance;
pub use junction::Junction;
pub use mapping::{Block, Mapping};
pub use message::{
    Answer, Arrival, Caller, Down, Failure, NameRequest, Pair, Program, Release, Ring, Spawn, Up,
};
pub use names::Names;
pub use request::ProtocolError;
pub use server::{Effect, Server};
pub use world::World;

/// A process's number among those of its step, from 0.
pub type Rank = u32;

pub const MAX_KEY_BYTES: usize = 64;
pub const MAX_VALUE_BYTES: usize = 1024;
/// The limit on one request, in either version. All the blocks of a PMI-1 spawn count as one.
pub const MAX_REQUEST_BYTES: usize = 64 << 10;
/// The limit on the keys and values of one step. Every node holds all of them.
pub const MAX_STORE_BYTES: usize = 64 << 20;

#[cfg(test)]
mod tests;
