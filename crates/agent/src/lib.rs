//! The daemon for compute nodes, and the ends of a broadcast and of a step that run outside it.
//!
//! | Module | Job |
//! |---|---|
//! | `daemon`, `dispatch` | Start the parts; admit callers and hand each request to its part |
//! | `enrolment` | Get the node's keys certified once, and keep them in `identity.json` |
//! | `membership` | Check in with the gateway; open connections; decide who may call |
//! | `reporter`, `meter` | Measure the node, and send reports up the tree |
//! | `health`, `hook` | Run the administrator's programs |
//! | [`broadcast`] | Pass a file down the tree, and write it |
//! | [`launch`] | Run jobs, pass their steps down the tree, and carry their messages and checkpoints |

pub mod broadcast;
mod daemon;
mod dispatch;
mod enrolment;
mod error;
mod health;
mod hook;
pub mod launch;
mod membership;
mod meter;
mod options;
mod reporter;

pub use daemon::run;
pub use enrolment::Enrolment;
pub use error::{Error, Result};
pub use options::Options;
