//! The files that a shim gives a step in its folder. They stay for the shim's next script.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

/// The folder's own entry and those inside it: the inode, the mode, and the number of names.
#[derive(PartialEq)]
pub(super) struct Listing(BTreeMap<PathBuf, (u64, u32, u64)>);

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
        let facts = |found: fs::Metadata| (found.ino(), found.mode(), found.nlink());

        let mut listing = BTreeMap::from([(PathBuf::new(), facts(folder.symlink_metadata()?))]);
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            listing.insert(entry.file_name().into(), facts(entry.metadata()?));
        }
        Ok(Self(listing))
    }
}
