//! The daemon for compute nodes, the gateway's listener for it, and file broadcast.

pub mod broadcast;
mod daemon;
pub mod hub;
mod identity;
mod reporter;
pub mod wire;

pub use daemon::{Options, run};
pub use identity::Identity;
