use std::{net::SocketAddr, path::PathBuf};

use anyhow::Result;

use super::Local;

#[derive(clap::Args)]
pub(super) struct Serve {
    /// Import this file at every start; may be repeated
    #[arg(long, value_name = "FILE")]
    import: Vec<PathBuf>,
    /// postgres://... or sqlite:FILE; give a password in PGPASSWORD or ~/.pgpass [default: SQLite in the state folder]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// Where HTTP listens [default: 127.0.0.1:7380]
    #[arg(long, value_name = "ADDR")]
    http: Option<SocketAddr>,
    /// Where the Wiki socket listens [default: 127.0.0.1:7321]
    #[arg(long, value_name = "ADDR")]
    wiki: Option<SocketAddr>,
    /// Follow Slurm, and carry a scheduler's job commands to it
    #[arg(long)]
    slurm: bool,
    /// Where node agents report, such as 0.0.0.0:7322 [default: off]
    #[arg(long, value_name = "ADDR")]
    agents: Option<SocketAddr>,
    #[command(flatten)]
    local: Local,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let mut settings = self.local.settings()?;
        super::start_logging(&settings.log)?;
        if self
            .database
            .as_ref()
            .and_then(|url| reqwest::Url::parse(url).ok())
            .is_some_and(|url| url.password().is_some())
        {
            tracing::warn!(
                "every user of this machine can read the password in --database: move it to PGPASSWORD or ~/.pgpass"
            );
        }
        if !self.import.is_empty() {
            settings.import = self.import;
        }
        settings.database = self.database.or(settings.database);
        settings.http = self.http.unwrap_or(settings.http);
        settings.wiki = self.wiki.unwrap_or(settings.wiki);
        settings.agents = self.agents.or(settings.agents);
        settings.slurm |= self.slurm;
        super::block_on(crate::server::run(settings))
    }
}
