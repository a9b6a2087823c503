//! The JSON that the HTTP API speaks, shared by the server and the client.

mod access;
mod agents;
mod history;
mod inventory;
mod jobs;
mod nodes;
pub mod schemas;
mod status;

pub use access::*;
pub use agents::*;
pub use history::*;
pub use inventory::*;
pub use jobs::*;
pub use nodes::*;
pub use status::*;
