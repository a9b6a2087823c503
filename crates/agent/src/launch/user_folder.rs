//! The temporary folders of a job, which root makes and the job's user fills.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown},
    path::{Path, PathBuf},
    thread,
};

use nix::unistd::{geteuid, setfsgid, setfsuid};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde::{Deserialize, Serialize};
use wikigate_wire::launch::Launch;

use super::account::Account;

/// The removal recurses once for each level of folders, as deep as there are descriptors for.
const STACK_BYTES: usize = 256 << 20;
const JOB_FOLDER_PREFIX: &str = "wikigate-tmp-";
const PRIVATE: u32 = 0o700;

/// Its JSON form is a store format.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Owner {
    uid: u32,
    gid: u32,
}

/// The `TMPDIR` that all steps of a job share on this node. Its JSON form is a store format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct JobFolder {
    pub path: PathBuf,
    pub owner: Owner,
}

impl JobFolder {
    /// Other users cannot guess the name and take it first. It is the same on all nodes, unless
    /// their agents share a machine, and so have different state folders.
    pub fn new(state_folder: &Path, launch: &Launch, owner: Owner) -> io::Result<Self> {
        let parent = std::path::absolute(std::env::temp_dir())?;
        let seed = format!("{} {}", launch.secret, state_folder.display());
        let hash = blake3::hash(seed.as_bytes()).to_hex();

        Ok(Self {
            path: parent.join(format!("{JOB_FOLDER_PREFIX}{}", &hash[..16])),
            owner,
        })
    }

    /// Whether a path is that of some job's folder.
    pub fn is_any(path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default();
        name.to_string_lossy().starts_with(JOB_FOLDER_PREFIX)
    }

    /// Fails if the job has removed its folder, and another user has taken the name.
    pub fn make_or_find(&self) -> io::Result<()> {
        self.owner.make_folder(&self.path).or_else(|error| {
            // It is root's for a moment while another step makes it.
            let found = self.path.symlink_metadata()?;
            match found.is_dir() && [0, self.owner.uid].contains(&found.uid()) {
                true => Ok(()),
                false => Err(error),
            }
        })
    }

    /// Whether it is as it was made. To rename it then costs far less than to make another.
    pub fn is_unused(&self) -> bool {
        let is_as_made = |found: fs::Metadata| {
            found.is_dir() && found.uid() == self.owner.uid && found.mode() & 0o7777 == PRIVATE
        };
        let is_empty = |mut entries: fs::ReadDir| entries.next().is_none();
        self.path.symlink_metadata().is_ok_and(is_as_made)
            && fs::read_dir(&self.path).is_ok_and(is_empty)
    }

    /// Gives the folder to another job of its user, or removes it if that job has one.
    pub fn pass_on(&self, next: &Self) -> io::Result<()> {
        let renamed = renameat_with(CWD, &self.path, CWD, &next.path, RenameFlags::NOREPLACE);
        renamed.or_else(|_| self.remove())
    }

    pub fn remove(&self) -> io::Result<()> {
        self.owner.remove_folder(&self.path)
    }
}

impl Owner {
    pub fn of(account: &Account) -> Self {
        Self {
            uid: account.uid,
            gid: account.gid,
        }
    }

    pub fn make_folder(self, path: &Path) -> io::Result<()> {
        DirBuilder::new().mode(PRIVATE).create(path)?;
        chown(path, Some(self.uid), None)
    }

    /// Removes as much as the user could. Root could also remove what the user has moved there of
    /// other users' files.
    pub fn remove_folder(self, path: &Path) -> io::Result<()> {
        // Most are empty, and need no thread.
        match fs::remove_dir(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {}
            _ => return Ok(()),
        }

        let remove = || {
            self.use_files_as_user()?;
            fs::remove_dir_all(path).or_else(|_| {
                make_writable(path);
                fs::remove_dir_all(path)
            })
        };
        let removed = thread::scope(|scope| {
            let removing = thread::Builder::new().stack_size(STACK_BYTES);
            let removed = removing.spawn_scoped(scope, remove)?.join();
            removed.unwrap_or_else(|_| Err(io::ErrorKind::Other.into()))
        });

        match removed {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            // The user may be unable to write in the folder above. This removes only an empty one.
            Err(error) => fs::remove_dir(path).map_err(|_| error),
            Ok(()) => Ok(()),
        }
    }

    /// Changes the calling thread for good, and no other.
    fn use_files_as_user(self) -> io::Result<()> {
        if !geteuid().is_root() || self.uid == 0 {
            return Ok(());
        }

        rustix::thread::set_thread_groups(&[])?;
        setfsgid(self.gid.into());
        setfsuid(self.uid.into());

        // The call reports no failure, but returns the id from before.
        match setfsuid(self.uid.into()).as_raw() == self.uid {
            true => Ok(()),
            false => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }
}

/// Some tools leave read-only folders, such as Go in its cache of modules.
fn make_writable(top: &Path) {
    let mut unvisited = vec![top.to_owned()];
    while let Some(path) = unvisited.pop() {
        if !path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            continue;
        }

        // Another user's folder stays as it is, and the removal then says so.
        let _ = fs::set_permissions(&path, PermissionsExt::from_mode(PRIVATE));
        let entries = fs::read_dir(&path).into_iter().flatten().flatten();
        unvisited.extend(entries.map(|entry| entry.path()));
    }
}
