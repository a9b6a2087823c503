//! Files that hold secrets, and text files.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// Reads text as editors save it, such as with a byte-order mark or in UTF-16.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(wikigate_core::import::decode(&bytes).0.into_owned())
}

/// Puts the home folder in place of a leading `~`, which a shell leaves alone in a file or after `=`.
pub fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

pub fn create_private_folder(path: &Path) -> Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .with_context(|| format!("cannot create {}", path.display()))
}

/// Makes sure that a folder is the caller's alone. One that others could only read is closed to
/// them. One that they could write in is refused, since nothing in it can be trusted.
pub fn claim_private_folder(path: &Path) -> Result<()> {
    create_private_folder(path)?;
    let folder = fs::metadata(path).with_context(|| format!("cannot read {}", path.display()))?;

    let is_own = folder.uid() == rustix::process::geteuid().as_raw();
    ensure!(
        is_own && folder.mode() & 0o022 == 0,
        "{} must belong to the user who runs this, and nobody else may write in it",
        path.display()
    );

    if folder.mode() & 0o077 != 0 {
        fs::set_permissions(path, PermissionsExt::from_mode(0o700))
            .with_context(|| format!("cannot make {} private", path.display()))?;
    }
    Ok(())
}

/// Writes a file that only its owner can read. It appears whole or not at all, and replaces none.
pub fn write_private(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let write = || {
        // `persist_noclobber` would notice too, but only after all the work.
        ensure!(!path.exists(), "it exists already");

        let mut file = NamedTempFile::new_in(path.parent().unwrap_or(Path::new("")))?;
        fill(&mut file)?;
        file.as_file().sync_all()?;
        file.persist_noclobber(path)?;
        Ok(())
    };

    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Replaces a private file, so that a reader finds the old content or the new. It does not wait for
/// the disk, so the file that is returned must be synced if it has to outlast a loss of power.
pub fn replace_private(path: &Path, content: &[u8]) -> io::Result<fs::File> {
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(Path::new("")))?;
    file.write_all(content)?;
    Ok(file.persist(path)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_that_others_can_read_is_closed_and_one_that_they_can_write_in_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let claim = |mode| {
            fs::set_permissions(&folder, PermissionsExt::from_mode(mode)).unwrap();
            claim_private_folder(folder.path())
        };

        claim(0o1777).unwrap_err();
        claim(0o770).unwrap_err();
        claim(0o755).unwrap();
        assert_eq!(folder.path().metadata().unwrap().mode() & 0o777, 0o700);
    }

    #[test]
    fn a_private_file_is_whole_or_absent_and_is_never_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("secret");

        write_private(&path, |_| anyhow::bail!("cut off")).unwrap_err();
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);

        write_private(&path, |file| Ok(write!(file, "first")?)).unwrap();
        write_private(&path, |file| Ok(write!(file, "second")?)).unwrap_err();
        assert_eq!(read_text(&path).unwrap(), "first");
        assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o600);
    }
}
