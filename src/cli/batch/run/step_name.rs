//! The number of a `run` inside a job, and the name under which it finds its checkpoint again after
//! a restart.

use std::{
    ffi::OsString,
    fs::{File, OpenOptions, TryLockError},
    io::{self, Seek, Write},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use wikigate_wire::checkpoint::StepName;

pub(super) struct Counted {
    pub number: u32,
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

    let (tally, occurrence) = count(&job_folder.join(format!("runs-{}", hex::encode(hash))))?;
    let name = StepName {
        command: u64::from_le_bytes(hash),
        occurrence,
    };
    let has_twin = match tally.try_lock() {
        Ok(()) => false,
        Err(TryLockError::WouldBlock) => true,
        Err(TryLockError::Error(error)) => return Err(error),
    };
    Ok(Counted {
        number: next_number(job_folder)?,
        name,
        has_twin,
        _tally: tally,
    })
}

/// A step that a rank asks for has no count in common with the script's, so it draws a large number.
fn next_number(job_folder: &Path) -> io::Result<u32> {
    if std::env::var_os("SLURM_STEP_ID").is_some() {
        return Ok(getrandom::u32()? >> 2 | 1 << 30);
    }

    let (_, steps) = count(&job_folder.join("runs"))?;
    Ok((steps - 1) as u32)
}

/// Appends a byte, which is atomic among commands that run side by side, and returns the new length.
fn count(path: &Path) -> io::Result<(File, u64)> {
    let mut tally = OpenOptions::new().create(true).append(true).open(path)?;
    tally.write_all(b".")?;

    let length = tally.stream_position()?;
    Ok((tally, length))
}
