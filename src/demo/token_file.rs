//! The file in which a demo leaves its token for the commands of the same user.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::PathBuf,
};

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags};

/// It is locked for as long as the demo runs, and removed when this is dropped.
pub(super) struct TokenFile {
    path: PathBuf,
    _lock: File,
}

impl TokenFile {
    /// The server holds the port, so a file that is there already was left by a demo that was killed.
    pub fn create(port: u16, token: &str) -> Result<Self> {
        let path = token_path(port);
        let write = || {
            if path.symlink_metadata().is_ok() {
                fs::remove_file(&path)?;
            }

            let mut file = File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&path)?;
            file.lock()?;
            file.write_all(token.as_bytes())?;
            io::Result::Ok(file)
        };

        let file = write().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path, _lock: file })
    }
}

impl Drop for TokenFile {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_file(&self.path) {
            tracing::warn!("cannot remove {}: {error}", self.path.display());
        }
    }
}

/// The token of the demo that this user runs on a port of this machine, if there is one.
pub fn token(port: u16) -> Option<String> {
    // Any user can put a link or a named pipe there, and opening a pipe would wait for a writer.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(token_path(port), flags, Mode::empty()).ok()?);
    let is_own = file.metadata().ok()?.uid() == rustix::process::geteuid().as_raw();
    let is_running = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));

    if is_own && is_running {
        io::read_to_string(file).ok()
    } else {
        None
    }
}

fn token_path(port: u16) -> PathBuf {
    let user = rustix::process::geteuid().as_raw();
    std::env::temp_dir().join(format!("wikigate-demo-{user}-{port}.token"))
}
