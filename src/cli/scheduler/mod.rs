//! The commands about the scheduler and Slurm.

mod doctor;
mod keygen;
mod wiki;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Send one request to the Wiki socket
    Wiki(wiki::Wiki),
    /// Check Slurm, the hold rule, the key and permissions
    Doctor(doctor::Doctor),
    /// Make a key for the Wiki socket
    Keygen(keygen::Keygen),
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Wiki(command) => command.run(),
            Self::Doctor(command) => command.run(),
            Self::Keygen(command) => command.run(),
        }
    }
}
