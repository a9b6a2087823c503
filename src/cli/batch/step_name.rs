//! The name under which a `run` inside a job finds its checkpoint again after a restart.

use std::{
    ffi::OsString,
    fs::{File, OpenOptions, TryLockError},
    io::{self, Seek, Write},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use wikigate_wire::checkpoint::StepName;

pub(super) struct Counted {
    pub name: StepName,
    /// Another run of this command has not ended yet.
    pub has_twin: bool,
    /// While this is open, later runs of the command see that they have a twin.
    _tally: File,
}

/// Counts this run of the command in `job_folder`, which is new with each start of the script.
pub(super) fn next(
    job_folder: &Path,
    directory: &[u8],
    command: &[OsString],
) -> io::Result<Counted> {
    let mut hasher = blake3::Hasher::new();
    hasher.update(directory);
    for word in command {
        hasher.update(b"\0").update(word.as_bytes());
    }
    let mut hash = [0; 8];
    hasher.finalize_xof().fill(&mut hash);

    // Each run appends a byte, which is atomic among commands that run side by side.
    let path = job_folder.join(format!("runs-{}", hex::encode(hash)));
    let mut tally = OpenOptions::new().create(true).append(true).open(path)?;
    tally.write_all(b".")?;

    let name = StepName {
        command: u64::from_le_bytes(hash),
        occurrence: tally.stream_position()?,
    };
    let has_twin = match tally.try_lock() {
        Ok(()) => false,
        Err(TryLockError::WouldBlock) => true,
        Err(TryLockError::Error(error)) => return Err(error),
    };
    Ok(Counted {
        name,
        has_twin,
        _tally: tally,
    })
}
