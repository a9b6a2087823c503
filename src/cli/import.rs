//! `wikigate import`.

use std::{io::Cursor, path::PathBuf};

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use reqwest::{Method, blocking::Body};
use wikigate_core::import::Format;

use super::{Remote, output};
use crate::files;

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
    #[arg(long, value_parser = format_parser())]
    format: Option<Format>,
    #[command(flatten)]
    remote: Remote,
}

impl Import {
    pub fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        let (name, bytes) = files::read_import(&self.file, self.format)?;

        let size = bytes.len() as u64;
        let bar = output::progress(size, &format!("importing {name}"));
        let request = client
            .request(Method::POST, &["v1", "import"])
            .query(&[("dry_run", self.dry_run), ("prune", self.prune)])
            .query(&[("name", &name)])
            .query(&[("format", self.format)])
            .body(Body::sized(bar.wrap_read(Cursor::new(bytes)), size));

        let outcome = client.json(request);
        bar.finish_and_clear();
        output::outcome(&outcome?, self.dry_run)
    }
}

fn format_parser() -> impl TypedValueParser<Value = Format> {
    let names = PossibleValuesParser::new(Format::NAMES.map(|(_, name)| name));
    names.try_map(|name| Format::named(&name).ok_or("it is not a format"))
}
