//! The options that many commands share.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use wikigate_host::files::expand_home;

use crate::{client::Client, config::Settings};

/// Where the settings are.
#[derive(Args)]
#[command(next_help_heading = "Settings")]
pub struct Local {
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
pub struct Remote {
    /// The server, also from WIKIGATE_URL [default: http://127.0.0.1:7380]
    #[arg(long)]
    url: Option<String>,
    /// Read another cluster through this server; `wikigate clusters` lists them
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    #[command(flatten)]
    local: Local,
}

impl Local {
    pub fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::load(self.config.as_deref())?;
        settings.state_dir = self
            .state_dir
            .as_deref()
            .map(expand_home)
            .or(settings.state_dir);
        Ok(settings)
    }
}

impl Remote {
    pub fn client(&self) -> Result<Client> {
        let mut settings = self.local.settings()?;
        settings.url = self.url.clone().or(settings.url);

        let of_job = match self.url {
            Some(_) => None,
            None => Client::of_surrounding_job(&settings)?,
        };
        let client = of_job.map_or_else(|| Client::new(&settings), Ok)?;
        match &self.cluster {
            Some(cluster) => Ok(client.through_to(cluster)),
            None => Ok(client),
        }
    }
}
