//! The name under which a `run` inside a job finds its checkpoint again after a restart.

use std::{
    fs::OpenOptions,
    io::{self, Seek, Write},
    path::Path,
};

use wikigate_wire::checkpoint::StepName;

/// Counts this run of the command in `job_folder`, which is new with each start of the script.
pub(super) fn next(job_folder: &Path, directory: &str, command: &[String]) -> io::Result<StepName> {
    let mut hasher = blake3::Hasher::new();
    hasher.update(directory.as_bytes());
    for word in command {
        hasher.update(b"\0").update(word.as_bytes());
    }
    let mut hash = [0; 8];
    hasher.finalize_xof().fill(&mut hash);

    // Each run appends a byte, which is atomic among commands that run side by side.
    let path = job_folder.join(format!("runs-{}", hex::encode(hash)));
    let mut tally = OpenOptions::new().create(true).append(true).open(path)?;
    tally.write_all(b".")?;

    Ok(StepName {
        command: u64::from_le_bytes(hash),
        occurrence: tally.stream_position()?,
    })
}
