//! Where a broadcast may write. Every path is opened inside a folder that the agent was given.

use std::{
    ffi::OsString,
    fs::FileTimes,
    io,
    path::{Component, Path, PathBuf},
    sync::Mutex,
    time::{Duration, SystemTime},
};

use cap_std::fs::{Dir, MetadataExt, Permissions, PermissionsExt};
use cap_tempfile::TempFile;
use tracing::warn;
use wikigate_host::{files, lock, now_micros, random_hex};
use wikigate_wire::broadcast::{Delivery, FileSpec, Manifest};

use super::{brief, ledger::Ledger};

/// A broadcast sets no setuid, setgid or sticky bit.
const PERMISSION_BITS: u32 = 0o777;

#[derive(Debug, thiserror::Error)]
pub(super) enum WriteError {
    #[error("the agent may not write there: see its --write-under")]
    NotAllowed,
    #[error("a folder is there; to put the file in it, end the destination with /")]
    IsFolder,
    #[error("another file is there; --force replaces it")]
    Exists,
    #[error("this or a later broadcast has been there already")]
    Superseded,
    #[error("a block was damaged on the way")]
    DamagedBlock,
    #[error("the content that arrived has the wrong hash")]
    WrongHash,
    #[error("the transfer was broken off")]
    Abandoned,
    #[error("cannot {action}: {cause}")]
    Io {
        action: &'static str,
        cause: io::Error,
    },
}

pub(super) fn cannot(action: &'static str) -> impl Fn(io::Error) -> WriteError {
    move |cause| WriteError::Io { action, cause }
}

impl From<WriteError> for Delivery {
    fn from(error: WriteError) -> Self {
        use WriteError::{Abandoned, DamagedBlock, WrongHash};

        match error {
            DamagedBlock | WrongHash | Abandoned => Self::Missed(brief(error)),
            _ => Self::Failed(brief(error)),
        }
    }
}

pub(crate) struct Destinations {
    allowed: Vec<PathBuf>,
    ledger: Mutex<Ledger>,
}

/// One broadcast's folder, reached without leaving an allowed one, and its file's name there.
pub(super) struct Destination<'a> {
    manifest: &'a Manifest,
    ledger: &'a Mutex<Ledger>,
    folder: Dir,
    name: OsString,
}

impl Destinations {
    pub fn new(allowed: Vec<PathBuf>, state_dir: &Path) -> crate::Result<Self> {
        let ledger_folder = state_dir.join("broadcasts");
        files::create_private_folder(&ledger_folder)?;

        let ledger = Mutex::new(Ledger::new(ledger_folder));
        Ok(Self { allowed, ledger })
    }

    pub(super) fn open<'a>(
        &'a self,
        manifest: &'a Manifest,
    ) -> Result<Destination<'a>, WriteError> {
        let (root, inside) = self.split(Path::new(&manifest.file.destination))?;
        let name = inside.file_name().ok_or(WriteError::IsFolder)?;
        let parent = Path::new(".").join(inside.parent().unwrap_or(Path::new("")));

        let root = Dir::open_ambient_dir(root, cap_std::ambient_authority())
            .map_err(cannot("open the folder"))?;
        if manifest.file.make_folder {
            root.create_dir_all(&parent)
                .map_err(cannot("create the folder"))?;
        }

        Ok(Destination {
            manifest,
            ledger: &self.ledger,
            folder: root.open_dir(parent).map_err(cannot("open the folder"))?,
            name: name.into(),
        })
    }

    /// The innermost allowed folder that holds the path, and the rest of the path.
    fn split<'a>(&'a self, path: &'a Path) -> Result<(&'a Path, &'a Path), WriteError> {
        let is_plain = |rest: &Path| {
            rest.components()
                .all(|part| matches!(part, Component::Normal(_)))
        };

        self.allowed
            .iter()
            .filter_map(|root| Some((root.as_path(), path.strip_prefix(root).ok()?)))
            .min_by_key(|(_, rest)| rest.as_os_str().len())
            .filter(|(_, rest)| is_plain(rest))
            .ok_or(WriteError::NotAllowed)
    }
}

impl Destination<'_> {
    /// Answers a survey.
    pub fn examine(&self) -> Result<Delivery, WriteError> {
        let found = match self.folder.symlink_metadata(&self.name) {
            Ok(found) => found,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Delivery::Lacking),
            Err(error) => return Err(cannot("look at the destination")(error)),
        };

        if found.is_dir() {
            return Err(WriteError::IsFolder);
        }

        if self.holds_the_file() {
            self.record_unchanged();
            return Ok(Delivery::Unchanged);
        }

        if !self.spec().force {
            return Err(WriteError::Exists);
        }

        Ok(Delivery::Lacking)
    }

    /// Keeps an earlier broadcast from replacing a file that this one has confirmed.
    fn record_unchanged(&self) {
        let mut ledger = lock(self.ledger);
        if !ledger.is_new(self.manifest) {
            return;
        }

        if let Err(error) = ledger.record(self.manifest, now_micros()) {
            warn!("cannot write to the agent's state folder: {error}");
        }
    }

    /// The file has no name until it is whole, so nothing is left behind if the agent dies.
    pub fn create(&self) -> Result<TempFile<'_>, WriteError> {
        let file = TempFile::new(&self.folder).map_err(cannot("create a file"))?;
        file.as_file()
            .set_permissions(Permissions::from_mode(0o600))
            .map_err(cannot("create a file"))?;

        Ok(file)
    }

    /// Flushes a file whose content has been verified, and gives it its name.
    pub fn publish(&self, file: TempFile<'_>) -> Result<(), WriteError> {
        self.finish(file.as_file()).map_err(cannot("write"))?;

        // The lock is held until the file is in place, so broadcasts land in the ledger's order.
        let mut ledger = lock(self.ledger);
        if !ledger.is_new(self.manifest) {
            drop(ledger);
            return self.require_same(WriteError::Superseded);
        }

        ledger
            .record(self.manifest, now_micros())
            .map_err(cannot("write to the agent's state folder"))?;
        self.put_in_place(file)
    }

    fn finish(&self, file: &cap_std::fs::File) -> io::Result<()> {
        if let Some(seconds) = self.spec().modified {
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.into());
            let times = FileTimes::new().set_modified(time).set_accessed(time);
            file.try_clone()?.into_std().set_times(times)?;
        }

        file.set_permissions(Permissions::from_mode(self.spec().mode & PERMISSION_BITS))?;
        file.sync_all()
    }

    /// A link at the destination is replaced or refused, and never followed.
    fn put_in_place(&self, file: TempFile<'_>) -> Result<(), WriteError> {
        let failed = cannot("put the file in place");
        if self.spec().force {
            return file.replace(&self.name).map_err(failed);
        }

        // Unlike a rename, a hard link fails if the name is taken, on every file system.
        let staging = format!(".wikigate-{}", random_hex(8).map_err(&failed)?);
        file.replace(&staging).map_err(&failed)?;
        let linked = self.folder.hard_link(&staging, &self.folder, &self.name);
        self.folder.remove_file(&staging).map_err(&failed)?;

        match linked {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                self.require_same(WriteError::Exists)
            }
            linked => linked.map_err(failed),
        }
    }

    /// An earlier attempt, or another node on a shared file system, may have written the very same.
    fn require_same(&self, otherwise: WriteError) -> Result<(), WriteError> {
        self.holds_the_file().then_some(()).ok_or(otherwise)
    }

    /// A file that cannot be read counts as another file.
    fn holds_the_file(&self) -> bool {
        self.compare().unwrap_or(false)
    }

    fn compare(&self) -> io::Result<bool> {
        let spec = self.spec();
        let found = self.folder.symlink_metadata(&self.name)?;

        let has_same_time = |seconds| found.mtime() == i64::from(seconds);
        let looks_the_same = found.is_file()
            && found.len() == spec.size
            && found.permissions().mode() & 0o7777 == spec.mode & PERMISSION_BITS
            && spec.modified.is_none_or(has_same_time);
        if !looks_the_same {
            return Ok(false);
        }

        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(self.folder.open(&self.name)?)?;
        Ok(hasher.finalize() == spec.hash)
    }

    fn spec(&self) -> &FileSpec {
        &self.manifest.file
    }
}
