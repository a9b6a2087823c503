//! The daemon for compute nodes, and the source of a file broadcast.

pub mod broadcast;
mod daemon;
mod identity;
mod reporter;

pub use daemon::{Options, run};
pub use identity::Identity;
