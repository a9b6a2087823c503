//! A cgroup (version 2) for each step, below the agent's own.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use procfs::process::Process;
use serde::{Deserialize, Serialize};

/// Makes the names of one agent's cgroups. Several agents may share a parent cgroup.
pub(super) struct Cgroups {
    parent: PathBuf,
    prefix: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Cgroup(PathBuf);

impl Cgroups {
    /// Fails where the agent may not make cgroups, or where they cannot be killed (before Linux
    /// 5.14).
    pub fn find(state_dir: &Path) -> Result<Self> {
        let agent = blake3::hash(state_dir.canonicalize()?.as_os_str().as_encoded_bytes());
        let cgroups = Self {
            parent: own_cgroup()?,
            prefix: format!("wikigate-{}-", &agent.to_hex()[..12]),
        };
        cgroups.remove_leftovers()?;

        let probe = cgroups.named("probe");
        probe.create().context("cannot make a cgroup")?;
        let can_kill = probe.0.join("cgroup.kill").exists();
        probe.remove()?;
        ensure!(can_kill, "this kernel cannot kill a cgroup");
        Ok(cgroups)
    }

    pub fn named(&self, name: &str) -> Cgroup {
        Cgroup(self.parent.join(format!("{}{name}", self.prefix)))
    }

    /// An agent that was killed together with its supervisors leaves its ranks running.
    fn remove_leftovers(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.parent)? {
            let entry = entry?;
            if entry
                .file_name()
                .to_string_lossy()
                .starts_with(&self.prefix)
            {
                Cgroup(entry.path()).destroy()?;
            }
        }
        Ok(())
    }
}

fn own_cgroup() -> Result<PathBuf> {
    let myself = Process::myself()?;
    let mut mounts = myself.mountinfo()?.into_iter();
    let mount = mounts.find(|mount| mount.fs_type == "cgroup2");
    let mount = mount.context("cgroup2 is not mounted")?;

    let mut cgroups = myself.cgroups()?.into_iter();
    let own = cgroups.find(|cgroup| cgroup.hierarchy == 0);
    let own = own.context("the agent is in no cgroup of version 2")?;

    let below_mount = Path::new(&own.pathname).strip_prefix(&mount.root)?;
    Ok(mount.mount_point.join(below_mount))
}

impl Cgroup {
    pub fn create(&self) -> io::Result<()> {
        fs::create_dir(&self.0)
    }

    /// Moves the calling process in.
    pub fn join(&self) -> io::Result<()> {
        fs::write(self.0.join("cgroup.procs"), "0")
    }

    pub fn set_frozen(&self, is_frozen: bool) -> io::Result<()> {
        fs::write(
            self.0.join("cgroup.freeze"),
            if is_frozen { "1" } else { "0" },
        )
    }

    pub fn kill(&self) -> io::Result<()> {
        fs::write(self.0.join("cgroup.kill"), "1")
    }

    /// Kills what is inside, waits until it is gone, and removes the cgroup if it is still there.
    pub fn destroy(&self) -> io::Result<()> {
        loop {
            match self.remove() {
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => self.kill()?,
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
                done => return done,
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// A job that runs as the agent's own user can make cgroups inside its own.
    fn remove(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.0)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                Self(entry.path()).remove()?;
            }
        }
        fs::remove_dir(&self.0)
    }
}
