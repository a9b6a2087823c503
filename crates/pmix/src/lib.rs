//! Serves PMIx to the ranks of one step on one node.
//!
//! PMIx has no standard wire protocol, so the server is OpenPMIx's library. It is loaded only when
//! a step needs it, and wikigate builds and runs without it. The library answers the ranks on a
//! thread of its own, and reports as an [`Event`] what it cannot do alone.

mod abi;
mod callbacks;
mod server;

pub use callbacks::{Event, Fence};
pub use server::{Error, Job, Server};
