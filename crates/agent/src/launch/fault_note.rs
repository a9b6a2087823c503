//! How a `wikigate run` tells the job around it that a node has failed its step.
//!
//! It leaves a file in the job's folder, which the shim reads before it reports the script's end.
//! So the script's status does not matter, and neither a gateway nor an agent is needed.

use std::{fs, io, path::Path};

use wikigate_core::hostlist::Name;
use wikigate_host::files::replace_private;
use wikigate_wire::{Blame, Fault};

const FILE: &str = "fault.json";

/// The first fault counts. Without one, the note says that the job's folder cannot be written.
pub fn write(folder: &Path, fault: Option<&Fault>) -> io::Result<()> {
    let path = folder.join(FILE);
    if path.exists() {
        return Ok(());
    }

    // A full disk usually still takes an empty file.
    let written = replace_private(&path, &serde_json::to_vec(&fault)?);
    written.or_else(|_| fs::File::create(path)).map(drop)
}

pub(super) fn read(folder: &Path, node: &Name) -> Option<Fault> {
    let bytes = fs::read(folder.join(FILE)).ok()?;
    Some(serde_json::from_slice(&bytes).unwrap_or_else(|_| {
        let why = format!("`wikigate run` cannot write in {}", folder.display());
        Fault::new(node, Blame::Interruption, why)
    }))
}
