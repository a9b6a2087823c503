//! The HTTP API for nodes.

mod commands;
mod listings;
mod own_history;
mod records;
mod selections;
mod stream;
mod writes;

pub use stream::events;
