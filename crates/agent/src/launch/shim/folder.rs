//! The files that a shim gives a step in its folder. They stay for the shim's next script.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

/// The folder's own entry, and all that are inside it.
#[derive(PartialEq)]
pub(super) struct Listing(BTreeMap<PathBuf, Entry>);

#[derive(PartialEq)]
struct Entry {
    inode: u64,
    mode: u32,
    names: u64,
    /// Only a symbolic link has one.
    target: Option<PathBuf>,
}

/// A shim's own files are fewer, so the rest of a job's need not be read.
const MAX_ENTRIES: usize = 16;

/// Gives a file this content, if it has any other. `mode` is for a new one.
pub(super) fn provide(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let mut options = File::options();
    options.read(true).write(true).create(true).mode(mode);
    let file = options.open(path)?;

    let limit = content.len() + 1;
    let mut found = Vec::with_capacity(limit);
    (&file).take(limit as u64).read_to_end(&mut found)?;
    if found == content {
        return Ok(());
    }

    file.write_all_at(content, 0)?;
    if found.len() > content.len() {
        file.set_len(content.len() as u64)?;
    }
    Ok(())
}

impl Listing {
    /// It changes if a job adds, removes, replaces or links a file, or changes who may use one.
    pub fn of(folder: &Path) -> io::Result<Self> {
        let mut listing = BTreeMap::new();
        let mut unvisited = vec![folder.to_owned()];

        while let Some(path) = unvisited.pop().filter(|_| listing.len() < MAX_ENTRIES) {
            let found = path.symlink_metadata()?;
            if found.is_dir() {
                for entry in fs::read_dir(&path)?.take(MAX_ENTRIES) {
                    unvisited.push(entry?.path());
                }
            }

            let entry = Entry {
                inode: found.ino(),
                mode: found.mode(),
                names: found.nlink(),
                target: found.is_symlink().then(|| path.read_link()).transpose()?,
            };
            listing.insert(path, entry);
        }
        Ok(Self(listing))
    }
}
