use std::{io::Cursor, path::PathBuf};

use anyhow::Result;
use reqwest::{Method, blocking::Body};

use super::{Remote, output};
use crate::files;
use wikigate_core::import::Format;

#[derive(clap::Args)]
pub(super) struct Import {
    /// The file, or - for standard input
    file: PathBuf,
    /// Show what would change, and change nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Also remove the nodes that the file lacks
    #[arg(long)]
    prune: bool,
    /// The file's format [default: recognised from the content]
    #[arg(long)]
    format: Option<Format>,
    #[command(flatten)]
    remote: Remote,
}

impl Import {
    pub fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        let (name, bytes) = files::read_import(&self.file, self.format)?;
        let request = client
            .request(Method::POST, &["v1", "import"])
            .query(&[("dry_run", self.dry_run), ("prune", self.prune)]);
        let request = request
            .query(&[("name", &name)])
            .query(&[("format", self.format)]);
        let size = bytes.len() as u64;
        let bar = output::progress(size, &format!("importing {name}"));
        let outcome =
            client.json(request.body(Body::sized(bar.wrap_read(Cursor::new(bytes)), size)));
        bar.finish_and_clear();
        output::outcome(&outcome?, self.dry_run)
    }
}
