use std::{fs::File, io, path::PathBuf};

use anyhow::{Context, Result};
use reqwest::{Method, blocking::Body};

use crate::api::Status;
use crate::cli::{Remote, output};
use wikigate_host::files;

#[derive(clap::Args)]
pub struct Backup {
    /// A new file, which only its owner can read, or - for standard output
    file: PathBuf,
    #[command(flatten)]
    remote: Remote,
}

impl Backup {
    pub fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        let mut backup = client.send(client.get(&["v1", "backup"]))?;
        let mut copy = |out: &mut dyn io::Write| Ok(io::copy(&mut backup, out).map(drop)?);
        if self.file.as_os_str() == "-" {
            copy(&mut io::stdout())
        } else {
            files::write_private(&self.file, copy)
        }
    }
}

#[derive(clap::Args)]
pub struct Restore {
    /// A file from `wikigate backup`, or - for standard input
    file: PathBuf,
    /// Go on even though the server's database is in use, and lose what it holds
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Restore {
    pub fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        let body = match self.file.to_str() {
            Some("-") => Body::new(io::stdin()),
            _ => File::open(&self.file)
                .with_context(|| format!("cannot read {}", self.file.display()))?
                .into(),
        };
        let status: Status = client.json(
            client
                .request(Method::POST, &["v1", "restore"])
                .query(&[("replace", self.replace)])
                .body(body),
        )?;
        output::line(format!(
            "restored {} at revision {}",
            output::nodes(status.nodes),
            status.revision
        ))
    }
}
