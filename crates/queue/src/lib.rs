//! The gateway's own queue, as a state machine without I/O.
//!
//! An [`Input`] goes into a [`Queue`], and [`Effects`] come out. The caller stores them before it
//! sends anything to an agent or answers anybody, and rolls the queue back if it cannot.
//!
//! ```text
//! Pending ─▶ (Starting) ─▶ Running ⇄ Suspended ─▶ Stopping ─▶ Over
//!    ▲                                               │
//!    └─────────────────── requeued ──────────────────┘
//! ```
//!
//! | Part | Owns |
//! |---|---|
//! | `table` | The jobs' records, and their state as it was last stored |
//! | `footprint` | How much each user's jobs make the gateway hold |
//! | `ledger` | What each node has, and which job holds what of it |
//! | `links` | What has been heard from each agent |
//! | `witnesses` | The agents without whose word no silent node's job is given away |
//! | `scheduler` | The order of the waiting jobs, and which of them the nodes could run |
//! | `relations` | Which jobs wait for which, and how far each array is |
//! | `checkpoints` | The rounds of running jobs, and which nodes keep which copies |
//!
//! The other modules are rules that span those parts: `admission`, `waiting`, `commands`,
//! `attempts` (start, stop, end), `statuses` (what agents report), `orders`, `placement`, `launch`
//! and `steps`.

mod admission;
mod array;
mod attempts;
mod checkpoints;
mod commands;
mod dependency;
mod effects;
mod error;
mod footprint;
mod launch;
mod ledger;
mod links;
mod orders;
mod outcome;
mod parts;
mod payload;
mod placement;
mod queue;
mod record;
mod relations;
mod scheduler;
mod statuses;
mod steps;
mod table;
#[cfg(test)]
mod tests;
mod variables;
mod view;
mod waiting;
mod witnesses;

pub use admission::{NewJob, PastJob};
pub use array::ArraySpec;
pub use checkpoints::Checkpoints;
pub use commands::signal_name;
pub use dependency::Dependency;
pub use effects::{Effects, Event};
pub use error::{Error, Result};
pub use ledger::{has_agent, show_usage};
pub use parts::Timing;
pub use payload::Payload;
pub use queue::{Input, Queue, Stored};
pub use record::{HeldBy, MAX_GRES_BYTES, Record};
pub use steps::Plan;
pub use witnesses::Witnesses;
