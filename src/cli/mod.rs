//! The command line: one file for each command.

mod act;
mod agent;
mod agents;
mod backup;
mod bcast;
mod doctor;
mod history;
mod import;
mod jobs;
mod keygen;
mod manual;
mod nodes;
mod output;
mod route;
mod serve;
mod status;
mod token;
mod wiki;

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand};

use crate::{client::Client, config::Settings, inventory::Verb};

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
    /// List nodes, folded into hostlists
    Nodes(nodes::Nodes),
    /// Let nodes finish their jobs, and start no new ones
    Drain(act::Act),
    /// Mark nodes down; Slurm ends their jobs
    Down(act::Act),
    /// Put nodes into service
    Resume(act::Act),
    /// List Slurm's jobs
    Jobs(jobs::Jobs),
    /// Show who changed what, when and why
    History(history::History),
    /// Send one request to the Wiki socket
    Wiki(wiki::Wiki),
    /// Say how the server is doing, and fail if it is not ready
    Status(Remote),
    /// Check Slurm, the hold rule, the key and permissions
    Doctor(doctor::Doctor),
    /// Create, list and revoke named tokens
    #[command(subcommand)]
    Token(token::Token),
    /// Make a key for the Wiki socket
    Keygen(keygen::Keygen),
    /// Save the inventory, history and tokens to a file, while serving
    Backup(backup::Backup),
    /// Replace all that the server holds with a backup
    Restore(backup::Restore),
    /// Run on a compute node: report on it, and take part in broadcasts
    Agent(agent::Agent),
    /// Invite, list and revoke agents
    #[command(subcommand)]
    Agents(agents::Agents),
    /// Put a file on many nodes, through their agents
    Bcast(bcast::Bcast),
    /// Draw the tree along which reports and files travel
    Route(route::Route),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Write man pages into a folder
    Man { folder: PathBuf },
    /// Print the OpenAPI document
    Openapi,
}

/// Where the settings are.
#[derive(Args)]
#[command(next_help_heading = "Settings")]
struct Local {
    /// A TOML file of settings [default: /etc/wikigate/wikigate.toml, if it exists]
    #[arg(long, env = "WIKIGATE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The server's state folder, with its SQLite file and first token [default: ~/.local/state/wikigate]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

/// Where the server is.
#[derive(Args)]
#[command(next_help_heading = "Settings")]
struct Remote {
    /// The server, also from WIKIGATE_URL [default: http://127.0.0.1:7380]
    #[arg(long)]
    url: Option<String>,
    #[command(flatten)]
    local: Local,
}

impl Local {
    fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::load(self.config.as_deref())?;
        settings.state_dir = self.state_dir.clone().or(settings.state_dir);
        Ok(settings)
    }
}

impl Remote {
    fn client(&self) -> Result<Client> {
        let mut settings = self.local.settings()?;
        settings.url = self.url.clone().or(settings.url);
        Client::new(&settings)
    }
}

pub fn main() -> ExitCode {
    let _ = crate::net::crypto().install_default();
    let done = match Cli::parse().command {
        Command::Serve(command) => command.run(),
        Command::Import(command) => command.run(),
        Command::Nodes(command) => command.run(),
        Command::Drain(command) => command.run(Verb::Drain),
        Command::Down(command) => command.run(Verb::Down),
        Command::Resume(command) => command.run(Verb::Resume),
        Command::Jobs(command) => command.run(),
        Command::History(command) => command.run(),
        Command::Wiki(command) => command.run(),
        Command::Status(remote) => status::run(&remote),
        Command::Doctor(command) => command.run(),
        Command::Token(command) => command.run(),
        Command::Keygen(command) => command.run(),
        Command::Backup(command) => command.run(),
        Command::Restore(command) => command.run(),
        Command::Agent(command) => command.run(),
        Command::Agents(command) => command.run(),
        Command::Bcast(command) => command.run(),
        Command::Route(command) => command.run(),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man { folder } => manual::man_pages(&folder),
        Command::Openapi => output::json(&crate::http::openapi()),
    };
    match done {
        Err(error)
            if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) =>
        {
            eprintln!("wikigate: {}", output::printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Does not wait for blocking work that is still going on at the end.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Runtime::new()?;
    let done = runtime.block_on(work);
    runtime.shutdown_background();
    done
}

fn start_logging(filter: &str) -> Result<()> {
    let filter = tracing_subscriber::EnvFilter::try_new(filter)
        .context("the log setting is not a level such as info or debug")?;
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).log_internal_errors(false);
    logger.with_writer(io::stderr).with_ansi(io::stderr().is_terminal()).init();
    Ok(())
}
