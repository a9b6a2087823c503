use std::{
    fs::File,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, Result};
use reqwest::{Method, blocking::Body};
use wikigate_host::files::write_private;

use crate::api::Status;
use crate::cli::{Remote, output};

#[derive(clap::Args)]
pub(in crate::cli) struct Backup {
    /// A new file, which only its owner can read, or - for standard output
    file: PathBuf,
    #[command(flatten)]
    remote: Remote,
}

impl Backup {
    pub fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        let mut backup = client.send(client.get(&["v1", "backup"]))?;
        let mut copy_to = |out: &mut dyn Write| {
            io::copy(&mut backup, out).context("the backup was cut short")?;
            Ok(())
        };

        if self.file.as_os_str() == "-" {
            copy_to(&mut io::stdout())
        } else {
            write_private(&self.file, copy_to)
        }
    }
}

#[derive(clap::Args)]
pub(in crate::cli) struct Restore {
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
        let request = client
            .request(Method::POST, &["v1", "restore"])
            .query(&[("replace", self.replace)])
            .body(self.body()?);

        let status: Status = client.json(request)?;
        let nodes = output::nodes(status.nodes);
        output::line(format!("restored {nodes} at revision {}", status.revision))
    }

    fn body(&self) -> Result<Body> {
        if self.file.as_os_str() == "-" {
            return Ok(Body::new(io::stdin()));
        }

        let file = File::open(&self.file);
        Ok(file
            .with_context(|| format!("cannot read {}", self.file.display()))?
            .into())
    }
}
