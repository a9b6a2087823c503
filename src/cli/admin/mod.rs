//! The commands about the server's upkeep.

mod backup;
mod history;
mod status;
mod token;

use anyhow::Result;

use super::Remote;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show who changed what, when and why
    History(history::History),
    /// Say how the server is doing, and fail if it is not ready
    Status(Remote),
    /// Create, list and revoke named tokens
    #[command(subcommand)]
    Token(token::Token),
    /// Save the inventory, history and tokens to a file, while serving
    Backup(backup::Backup),
    /// Replace all that the server holds with a backup
    Restore(backup::Restore),
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::History(command) => command.run(),
            Self::Status(remote) => status::run(&remote),
            Self::Token(command) => command.run(),
            Self::Backup(command) => command.run(),
            Self::Restore(command) => command.run(),
        }
    }
}
