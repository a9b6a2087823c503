//! How a shim tells each `wikigate run` below it that the job is being stopped.
//!
//! Such a command must not fail any sooner, as it would on the gateway's word: its script would
//! then seem to have ended by itself, and would not be requeued.

use std::{fs::File, io, path::Path};

const FILE: &str = "stopping";

pub(super) fn write(folder: &Path) -> io::Result<()> {
    File::create(folder.join(FILE)).map(drop)
}

pub fn exists(folder: &Path) -> bool {
    folder.join(FILE).exists()
}
