//! The gateway's own queue, as a state machine without I/O.
//!
//! Submissions, commands, agents' statuses and the time go into a [`Queue`]. [`Changes`] come out,
//! which the caller must store before it sends anything to an agent or answers anybody. A job's
//! life:
//!
//! ```text
//! Pending ─▶ Running ⇄ Suspended ─▶ Stopping ─▶ Over
//!    ▲                                  │
//!    └────────── requeued ──────────────┘
//! ```
//!
//! A job leaves `Stopping` only once each of its nodes has said that nothing of it is left, has
//! restarted, or has been silent for longer than its lease. So no job ever runs twice at once.

mod agents;
mod checkpoints;
mod commands;
mod error;
mod obstacles;
mod placement;
mod queue;
mod record;
mod steps;
#[cfg(test)]
mod tests;
mod usage;

pub use checkpoints::{Checkpoints, DEFAULT_CHECKPOINT_TIMEOUT};
pub use error::{Error, Result};
pub use queue::{Changes, Event, Queue};
pub use record::{Holder, Payload, Record};
pub use steps::Plan;
pub use usage::{has_agent, show_usage, shows_usage};
