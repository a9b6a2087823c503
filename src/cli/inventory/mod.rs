//! The commands about nodes.

mod act;
mod nodes;
mod table;

use anyhow::Result;
pub(super) use nodes::Filter;
use wikigate_core::inventory::Verb;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List nodes, folded into hostlists
    Nodes(nodes::Nodes),
    /// Let nodes finish their jobs, and start no new ones
    Drain(act::Drain),
    /// Mark nodes down; Slurm ends their jobs
    Down(act::Act),
    /// Put nodes into service
    Resume(act::Resume),
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Nodes(command) => command.run(),
            Self::Drain(command) => command.run(),
            Self::Down(command) => command.run(Verb::Down),
            Self::Resume(command) => command.run(),
        }
    }
}
