use std::{
    io,
    path::{Path, PathBuf},
};

use lddtree::DependencyAnalyzer;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Library {
    /// The name that it is loaded by.
    pub name: String,
    pub path: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum LibraryError {
    #[error("cannot find the libraries of {}: {cause}", executable.display())]
    Unreadable {
        executable: PathBuf,
        cause: lddtree::Error,
    },
    #[error("{} needs {library}, which is not found here", executable.display())]
    NotFound {
        executable: PathBuf,
        library: String,
    },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The shared libraries that an executable needs, apart from those under `excluded`.
/// The files are read, and nothing is run.
pub fn shared_libraries(
    executable: &Path,
    excluded: &[PathBuf],
) -> Result<Vec<Library>, LibraryError> {
    let tree = DependencyAnalyzer::new("/".into())
        .analyze(std::path::absolute(executable)?)
        .map_err(|cause| LibraryError::Unreadable {
            executable: executable.into(),
            cause,
        })?;
    let is_excluded = |path: &Path| excluded.iter().any(|folder| path.starts_with(folder));

    let mut libraries = Vec::new();
    for (needed, found) in tree.libraries {
        let Some(path) = found.realpath else {
            return Err(LibraryError::NotFound {
                executable: executable.into(),
                library: needed,
            });
        };

        if is_excluded(&found.path) || is_excluded(&path) {
            continue;
        }

        if let Some(name) = Path::new(&needed).file_name() {
            let name = name.to_string_lossy().into_owned();
            libraries.push(Library { name, path });
        }
    }

    libraries.sort();
    libraries.dedup_by(|a, b| a.name == b.name);
    Ok(libraries)
}
