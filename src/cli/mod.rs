//! The command line: a folder for each subject, and a file for each command.

mod admin;
mod batch;
mod clusters;
mod fleet;
mod import;
mod inventory;
mod jobs;
mod logging;
mod manual;
mod options;
mod output;
mod scheduler;
mod serve;
mod table;
mod terminal;
mod times;

use std::{io, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{Parser, Subcommand};
use logging::start_logging;
use options::{Local, Remote};
use wikigate_agent::launch;

/// A gateway between a cluster and those who ask about it: Moab, Maui, curl and dashboards
#[derive(Parser)]
#[command(name = "wikigate", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the inventory on the Wiki socket and over HTTP
    Serve(serve::Serve),
    /// Add and update nodes from a file
    Import(import::Import),
    #[command(flatten)]
    Inventory(inventory::Command),
    /// Put a script on the gateway's own queue
    Submit(Box<batch::Submit>),
    /// Start a program's ranks on the nodes, and wait for them
    Run(Box<batch::Run>),
    #[command(flatten)]
    Jobs(jobs::Command),
    /// List the other clusters that can be read through this server
    Clusters(clusters::Clusters),
    #[command(flatten)]
    Scheduler(scheduler::Command),
    #[command(flatten)]
    Admin(admin::Command),
    #[command(flatten)]
    Fleet(fleet::Command),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Write man pages into a folder
    Man { folder: PathBuf },
    /// Print the OpenAPI document
    Openapi,
}

pub fn main() -> ExitCode {
    // This fails only if a provider is installed already, and nothing has run yet.
    let _ = wikigate_host::net::crypto().install_default();

    // An agent starts this binary again for each step of a job, which must not wait for the parser.
    let outcome = match launch::play_role() {
        Some(played) => played.map(|()| ExitCode::SUCCESS),
        None if batch::Run::is_called_as_srun() => batch::Run::srun(),
        None => Cli::parse().command.run(),
    };

    match outcome {
        Ok(status) => status,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let cause = format!("{error:#}");
            eprintln!(
                "{}wikigate: {}",
                logging::error_prefix(),
                output::printable(&cause)
            );
            ExitCode::FAILURE
        }
    }
}

impl Command {
    fn run(self) -> Result<ExitCode> {
        let done = match self {
            Self::Run(command) => return command.run(),
            Self::Submit(command) => return command.run(),
            Self::Serve(command) => command.run(),
            Self::Import(command) => command.run(),
            Self::Inventory(command) => command.run(),
            Self::Jobs(command) => command.run(),
            Self::Clusters(command) => command.run(),
            Self::Scheduler(command) => command.run(),
            Self::Admin(command) => command.run(),
            Self::Fleet(command) => command.run(),
            Self::Completions { shell } => manual::completions(shell),
            Self::Man { folder } => manual::man_pages(&folder),
            Self::Openapi => output::json(&crate::http::openapi()),
        };
        done.map(|()| ExitCode::SUCCESS)
    }
}

/// A reader such as `head` has had enough, which is no failure.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<io::Error>();
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

/// Runs a command's asynchronous part. It does not wait for blocking work that is still going on at the end.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}
