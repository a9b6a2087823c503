//! The only code of an agent that writes for others. Every path is opened inside a folder that the agent was given.

use std::{
    ffi::OsStr,
    fs,
    io::{self, Write},
    path::{Component, Path, PathBuf},
    sync::Mutex,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use cap_std::fs::{Dir, MetadataExt, Permissions, PermissionsExt};
use cap_tempfile::TempFile;

use super::{Outcome, block, relay::TICKET_LIFETIME};
use wikigate_host::{files, lock};
use wikigate_wire::permit::{Manifest, Parcel};

/// No setuid, setgid or sticky bit.
const PERMISSIONS: u32 = 0o777;
const IS_FOLDER: &str = "a folder is there; to put the file in it, end the destination with /";
const EXISTS: &str = "another file is there; --force replaces it";

pub(crate) struct Folders {
    allowed: Vec<PathBuf>,
    /// For each destination, when the last manifest to be settled was issued, so that none is replayed over a later one.
    ledger: Mutex<PathBuf>,
}

impl Folders {
    pub fn new(allowed: Vec<PathBuf>, ledger: PathBuf) -> Result<Self> {
        files::create_private_folder(&ledger)?;
        Ok(Self {
            allowed,
            ledger: Mutex::new(ledger),
        })
    }

    pub(super) fn examine(&self, manifest: &Manifest) -> Outcome {
        let examine = || {
            let (folder, name) = self.open(&manifest.parcel)?;
            match folder.symlink_metadata(name) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Outcome::Lacking),
                Err(error) => Err(error.into()),
                Ok(found) if found.is_dir() => bail!(IS_FOLDER),
                Ok(found) if is_same(&folder, name, &found, &manifest.parcel) => {
                    let _ = self.settle(manifest, || Ok(()));
                    Ok(Outcome::Unchanged)
                }
                Ok(_) if manifest.parcel.force => Ok(Outcome::Lacking),
                Ok(_) => bail!(EXISTS),
            }
        };
        examine().unwrap_or_else(failed)
    }

    /// The file has no name until it is whole and verified, so nothing is left behind if the agent dies.
    pub(super) fn write(
        &self,
        manifest: &Manifest,
        blocks: impl Iterator<Item = Bytes>,
    ) -> Outcome {
        let parcel = &manifest.parcel;
        let write = || {
            let (folder, name) = self.open(parcel)?;
            let (mut file, mut hasher) = (
                TempFile::new(&folder).context("cannot create a file")?,
                blake3::Hasher::new(),
            );
            file.as_file()
                .set_permissions(Permissions::from_mode(0o600))?;
            for block in blocks {
                let Some(content) = block::unpack(&block)
                    .ok()
                    .filter(|content| hasher.count() + content.len() as u64 <= parcel.size)
                else {
                    return Ok(Outcome::Missed("a block was damaged on the way".into()));
                };
                hasher.update(&content);
                file.write_all(&content).context("cannot write")?;
            }
            if hasher.finalize() != parcel.hash.parse::<blake3::Hash>()? {
                return Ok(Outcome::Missed(
                    "the content that arrived has the wrong hash".into(),
                ));
            }
            let handle = file.as_file().try_clone()?.into_std();
            if let Some(seconds) = parcel.modified {
                let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.into());
                handle.set_times(fs::FileTimes::new().set_modified(time).set_accessed(time))?;
            }
            file.as_file()
                .set_permissions(Permissions::from_mode(parcel.mode & PERMISSIONS))?;
            handle.sync_all().context("cannot write")?;
            self.settle(manifest, || place(&folder, file, name, parcel))?;
            anyhow::Ok(Outcome::Written)
        };
        write().unwrap_or_else(failed)
    }

    /// The destination's folder, reached without leaving an allowed one, and its name in it.
    fn open<'a>(&self, parcel: &'a Parcel) -> Result<(Dir, &'a OsStr)> {
        let path = Path::new(&parcel.destination);
        let inside = self
            .allowed
            .iter()
            .filter_map(|root| Some((root, path.strip_prefix(root).ok()?)))
            .min_by_key(|(_, rest)| rest.as_os_str().len());
        let inside = inside.filter(|(_, rest)| {
            rest.components()
                .all(|part| matches!(part, Component::Normal(_)))
        });
        ensure!(
            inside.is_none_or(|(_, rest)| rest.file_name().is_some()),
            IS_FOLDER
        );
        let inside = inside.and_then(|(root, rest)| {
            Some((root, Path::new(".").join(rest.parent()?), rest.file_name()?))
        });
        let (root, parent, name) =
            inside.context("the agent may not write there: see its --write-under")?;
        let root = Dir::open_ambient_dir(root, cap_std::ambient_authority())
            .context("cannot open the folder")?;
        if parcel.make_folder {
            root.create_dir_all(&parent)
                .context("cannot create the folder")?;
        }
        Ok((
            root.open_dir(parent).context("cannot open the folder")?,
            name,
        ))
    }

    fn settle(&self, manifest: &Manifest, act: impl FnOnce() -> Result<()>) -> Result<()> {
        let ledger = lock(&self.ledger);
        let destination: PathBuf = Path::new(&manifest.parcel.destination)
            .components()
            .collect();
        let entry =
            ledger.join(blake3::hash(destination.as_os_str().as_encoded_bytes()).to_string());
        let last = fs::read_to_string(&entry)
            .ok()
            .and_then(|text| text.parse::<i64>().ok());
        ensure!(
            last < Some(manifest.issued),
            "this or a later broadcast has been there already"
        );
        fs::write(entry, manifest.issued.to_string())
            .context("cannot write to the agent's state folder")?;
        for entry in fs::read_dir(&*ledger)?.flatten() {
            let age = entry
                .metadata()
                .and_then(|metadata| metadata.modified())
                .ok()
                .and_then(|time| time.elapsed().ok());
            if age.is_some_and(|age| age.as_secs() > 2 * TICKET_LIFETIME.unsigned_abs()) {
                let _ = fs::remove_file(entry.path());
            }
        }
        act()
    }
}

/// Both ways replace or refuse a link at the destination, and neither follows it.
fn place(folder: &Dir, file: TempFile<'_>, name: &OsStr, parcel: &Parcel) -> Result<()> {
    if parcel.force {
        return file.replace(name).context("cannot put the file in place");
    }
    let staging = format!(".wikigate-{}", wikigate_host::random_hex(8)?);
    file.replace(&staging)
        .context("cannot put the file in place")?;
    let linked = folder.hard_link(&staging, folder, name);
    folder.remove_file(&staging)?;
    match linked {
        // On a shared file system, another node may just have written the very same.
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            ensure!(
                is_same(folder, name, &folder.symlink_metadata(name)?, parcel),
                EXISTS
            );
            Ok(())
        }
        linked => linked.context("cannot put the file in place"),
    }
}

fn is_same(folder: &Dir, name: &OsStr, found: &cap_std::fs::Metadata, parcel: &Parcel) -> bool {
    let hash = || {
        io::Result::Ok(
            blake3::Hasher::new()
                .update_reader(folder.open(name)?)?
                .finalize(),
        )
    };
    found.is_file()
        && (found.len(), found.permissions().mode() & 0o7777)
            == (parcel.size, parcel.mode & PERMISSIONS)
        && parcel
            .modified
            .is_none_or(|seconds| found.mtime() == i64::from(seconds))
        && hash().is_ok_and(|hash| Some(hash) == parcel.hash.parse().ok())
}

fn failed(error: anyhow::Error) -> Outcome {
    Outcome::Failed(format!("{error:#}").chars().take(200).collect())
}
