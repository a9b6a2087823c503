//! `wikigate serve`.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::Result;

use super::Local;
use crate::{config::Settings, demo::Demo, server};

#[derive(clap::Args)]
pub(super) struct Serve {
    /// Serve an invented cluster with invented jobs, and keep nothing afterwards
    #[arg(long, conflicts_with_all = ["import", "database", "wiki_conf", "slurm", "agents", "queue"])]
    demo: bool,
    /// Import this file at every start; may be repeated
    #[arg(long, value_name = "FILE")]
    import: Vec<PathBuf>,
    /// postgres://... or sqlite:FILE; give a password in PGPASSWORD or ~/.pgpass [default: SQLite in the state folder]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// Where HTTP listens [default: 127.0.0.1:7380]
    #[arg(long, value_name = "ADDR")]
    http: Option<SocketAddr>,
    /// Where the Wiki socket listens [default: 127.0.0.1:7321, or 127.0.0.1:7320 for the demo]
    #[arg(long, value_name = "ADDR")]
    wiki: Option<SocketAddr>,
    /// Take the key, the events, the host format and the partitions from a site's old wiki.conf, and speak to Moab
    #[arg(long, value_name = "FILE")]
    wiki_conf: Option<PathBuf>,
    /// Follow Slurm, and carry a scheduler's job commands to it
    #[arg(long)]
    slurm: bool,
    /// Where node agents report, such as 0.0.0.0:7322 [default: off]
    #[arg(long, value_name = "ADDR")]
    agents: Option<SocketAddr>,
    /// Keep the jobs here, without Slurm, and have the agents run them
    #[arg(long)]
    queue: bool,
    #[command(flatten)]
    local: Local,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let mut settings = self.local.settings()?;
        super::start_logging(&settings.log)?;

        if self.database.as_deref().is_some_and(has_password) {
            tracing::warn!(
                "every user of this machine can read the password in --database: \
                 move it to PGPASSWORD or ~/.pgpass"
            );
        }

        let demo = self.demo.then(|| Demo::new(&mut settings)).transpose()?;
        self.apply_to(&mut settings);
        super::block_on(server::run(settings.with_wiki_conf()?, demo))
    }

    /// An option goes before the environment and the settings file.
    fn apply_to(self, settings: &mut Settings) {
        if !self.import.is_empty() {
            settings.import = self.import;
        }

        settings.database = self.database.or(settings.database.take());
        settings.http = self.http.unwrap_or(settings.http);
        settings.wiki = self.wiki.unwrap_or(settings.wiki);
        settings.wiki_conf = self.wiki_conf.or(settings.wiki_conf.take());
        settings.agents = self.agents.or(settings.agents);
        settings.slurm |= self.slurm;
        settings.queue |= self.queue;
    }
}

fn has_password(url: &str) -> bool {
    reqwest::Url::parse(url).is_ok_and(|url| url.password().is_some())
}
