//! The JSON that the HTTP API speaks, shared by the server and the client.

mod access;
mod agents;
mod clusters;
mod history;
mod inventory;
mod job_reports;
mod jobs;
mod nodes;
mod queue;
mod records;
pub mod schemas;
mod status;
mod trend;

pub use access::*;
pub use agents::*;
pub use clusters::*;
pub use history::*;
pub use inventory::*;
pub use job_reports::*;
pub use jobs::*;
pub use nodes::*;
pub use queue::*;
pub use records::*;
pub use status::*;
pub use trend::*;
