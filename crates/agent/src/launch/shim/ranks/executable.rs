//! Receives the program that `wikigate run --bcast` sends down the tree.

use std::{
    ffi::OsStr,
    fs::OpenOptions,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use wikigate_wire::launch::{Down, Executable, MAX_STEP_MESSAGE_BYTES};

use crate::launch::shim::Downlink;

/// Saves the program in `folder` under its own name. The hash is from the gateway's launch, so no
/// forwarder can change the content.
pub(super) async fn receive(
    expected: &Executable,
    program: &OsStr,
    folder: &Path,
    downlink: &mut Downlink,
) -> Result<PathBuf> {
    let name = Path::new(program)
        .file_name()
        .context("the program has no file name")?;
    let path = folder.join("bin").join(name);
    std::fs::create_dir(folder.join("bin"))?;
    let mut file = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o700)
        .open(&path)?;

    let mut hasher = blake3::Hasher::new();
    while hasher.count() < expected.size {
        match downlink.receiver.receive(MAX_STEP_MESSAGE_BYTES).await? {
            Down::Executable(block) => {
                hasher.update(&block);
                file.write_all(&block).context("cannot save the program")?;
            }
            Down::Signal(name) => bail!("{name} came before the whole program"),
            _ => {}
        }
    }

    ensure!(
        hasher.finalize() == expected.hash,
        "the program changed while it was sent"
    );
    Ok(path)
}
