use std::path::PathBuf;

use anyhow::{Result, anyhow};

use crate::cli::output;
use wikigate_host::files;

#[derive(clap::Args)]
pub struct Keygen {
    /// Write the key to this new file, for its owner alone [default: print it]
    file: Option<PathBuf>,
}

impl Keygen {
    pub fn run(self) -> Result<()> {
        let random = getrandom::u32()
            .map_err(|error| anyhow!("the system gives no random numbers: {error}"))?;
        // The top bit stays clear, for schedulers that read the key into a signed integer.
        let key = (random >> 1).max(1);

        match self.file {
            Some(path) => files::write_private(&path, |file| Ok(writeln!(file, "{key}")?)),
            None => output::line(key),
        }
    }
}
