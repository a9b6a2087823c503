//! The commands about jobs.

mod list;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List Slurm's jobs
    Jobs(list::Jobs),
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Jobs(command) => command.run(),
        }
    }
}
