//! `serve --demo`: an invented cluster, in a store that is gone when the server stops.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    net::{IpAddr, Ipv4Addr, SocketAddr},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::PathBuf,
};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::config::Settings;

/// Not the usual port, where a real scheduler might ask and be told of the invented nodes.
const WIKI_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7320);
const CLUSTER: &str = include_str!("../examples/slurm.conf");

/// The demo's state folder, which is removed when this is dropped.
pub struct Demo {
    _folder: TempDir,
    /// The file from which commands read the token. It is locked for as long as the demo runs.
    token_file: Option<(PathBuf, File)>,
}

impl Demo {
    /// Turns the settings away from the site's own store, files, scheduler, Slurm and agents.
    pub fn new(settings: &mut Settings) -> Result<Self> {
        let folder = TempDir::with_prefix("wikigate-demo-")
            .context("cannot create a folder for the demo")?;
        let cluster = folder.path().join("slurm.conf");
        fs::write(&cluster, CLUSTER)
            .with_context(|| format!("cannot write {}", cluster.display()))?;

        settings.state_dir = Some(folder.path().join("state"));
        settings.import = vec![cluster];
        settings.wiki = WIKI_ADDRESS;
        settings.clusters.clear();
        settings.database = None;
        settings.slurm = false;
        settings.agents = None;
        settings.queue = false;
        Ok(Self {
            _folder: folder,
            token_file: None,
        })
    }

    /// Leaves the token where this user's commands look for it. The server holds the port, so a
    /// file that is there already was left by a demo that was killed.
    pub fn publish_token(&mut self, port: u16, token: &str) -> Result<()> {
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
        self.token_file = Some((path, file));
        Ok(())
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        if let Some((path, _)) = &self.token_file
            && let Err(error) = fs::remove_file(path)
        {
            tracing::warn!("cannot remove {}: {error}", path.display());
        }
    }
}

/// The token of the demo that this user runs on a port of this machine, if there is one.
pub fn token(port: u16) -> Option<String> {
    let file = File::open(token_path(port)).ok()?;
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
