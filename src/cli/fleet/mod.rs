//! The commands about node agents.

mod agent;
mod agents;
mod bcast;
mod route;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Run on a compute node: report on it, and take part in broadcasts
    Agent(agent::Agent),
    /// Invite, list and revoke agents
    #[command(subcommand)]
    Agents(agents::Agents),
    /// Put a file on many nodes, through their agents
    Bcast(bcast::Bcast),
    /// Draw the tree along which reports and files travel
    Route(route::Route),
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Agent(command) => command.run(),
            Self::Agents(command) => command.run(),
            Self::Bcast(command) => command.run(),
            Self::Route(command) => command.run(),
        }
    }
}
