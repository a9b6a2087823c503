//! Finds a step's program as `srun` does.

use std::{
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
};

/// Searches the folders of a `PATH`, and then the step's own folder.
pub fn find(name: &OsStr, mut folders: OsString, directory: &Path) -> which::Result<PathBuf> {
    folders.push(":");
    folders.push(directory);
    which::which_in(name, Some(folders), directory)
}
