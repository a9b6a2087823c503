//! Slurm, driven from outside with its own commands.
//!
//! [`Slurm`] runs the commands and reads what they print. The rest has no I/O: [`Queue`] is what is known of Slurm's
//! jobs and decides which of them a scheduler may start, and [`start::Start`] is one start, as a state machine.

mod config;
mod control;
mod forecast;
pub mod jobs;
mod limits;
mod probe;
mod programs;
mod queue;
mod reading;
mod rules;
mod session;
mod shape;
mod site;
pub mod start;

pub use config::{Config, Version};
pub use control::{modification_field, shows};
pub use jobs::SlurmJob;
pub use limits::Limits;
pub use probe::{Digests, Probe};
pub use programs::{Error, Result, Slurm};
pub use queue::{Conditions, Queue};
pub use rules::{RULES_VERSION, Verdict};
pub use session::Session;
pub use shape::{Shape, Tie};

/// `job_submit.lua` puts this before the comment of a job that its owner holds.
pub const OWNER_HOLD: &str = "[held] ";

/// Slurm's reasons for a job with priority 0. The gateway keeps jobs for the scheduler with the first.
pub const HELD_BY_USER: &str = "JobHeldUser";
pub const HELD_BY_ADMINISTRATOR: &str = "JobHeldAdmin";

/// This reason is all that makes a job's steps wait for its prolog, and a hold would overwrite it.
pub const IN_PROLOG: &str = "Prolog";
