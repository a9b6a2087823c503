//! `wikigate completions` and `wikigate man`.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use clap::CommandFactory;

use super::{Cli, output};

pub(super) fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "wikigate", &mut script);
    output::line(String::from_utf8(script)?)
}

pub(super) fn man_pages(folder: &Path) -> Result<()> {
    let failure = || format!("cannot write into {}", folder.display());
    fs::create_dir_all(folder).with_context(failure)?;
    clap_mangen::generate_to(Cli::command(), folder).with_context(failure)
}
