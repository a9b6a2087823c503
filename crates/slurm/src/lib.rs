//! Slurm, driven from outside with its own commands.
//!
//! [`Slurm`] words the commands and reads what they print, and [`Commands`] runs them. The rest has no I/O: [`gate`] is
//! how jobs are kept for the scheduler, [`JobTable`] is what is known of Slurm's jobs and decides which of them a
//! scheduler may start, and [`start::Start`] is one start, as a state machine.

mod call;
mod config;
mod control;
mod error;
pub mod gate;
pub mod jobs;
mod limits;
mod original;
mod probe;
mod programs;
mod reading;
mod session;
mod site;
pub mod start;
mod table;

use std::{path::PathBuf, sync::Arc};

pub use call::{Call, Commands, Output};
pub use config::{Config, Version};
pub use control::{Change, modification_field, shows};
pub use error::{Error, Result};
pub use jobs::SlurmJob;
pub use limits::Limits;
pub use original::{OriginalRequest, Pin};
pub use probe::{Digests, Probe};
pub use reading::Verdict;
pub use table::{Conditions, JobTable};

/// Slurm's reasons for a job with priority 0.
pub const HELD_BY_USER: &str = "JobHeldUser";
pub const HELD_BY_ADMINISTRATOR: &str = "JobHeldAdmin";

#[derive(Clone)]
pub struct Slurm(Arc<dyn Commands>);

impl Slurm {
    /// `bin` is the folder of Slurm's commands, if they are not on `PATH`.
    pub fn installed(bin: Option<PathBuf>, conf: Option<PathBuf>) -> Self {
        Self::new(Arc::new(programs::Programs::new(bin, conf)))
    }

    pub fn new(commands: Arc<dyn Commands>) -> Self {
        Self(commands)
    }
}
