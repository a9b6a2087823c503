use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// The shared libraries that an executable needs, each with the name that it is loaded by, but for those under
/// `excluded`. The files are read, and nothing is run.
pub fn shared_libraries(executable: &Path, excluded: &[PathBuf]) -> Result<Vec<(String, PathBuf)>> {
    let tree =
        lddtree::DependencyAnalyzer::new("/".into()).analyze(std::path::absolute(executable)?);
    let tree =
        tree.with_context(|| format!("cannot find the libraries of {}", executable.display()))?;
    let mut found = Vec::new();
    for (needed, library) in tree.libraries {
        let real = library.realpath.with_context(|| {
            format!(
                "{} needs {needed}, which is not found here",
                executable.display()
            )
        })?;
        let name = Path::new(&needed)
            .file_name()
            .map(|name| name.to_string_lossy().into_owned());
        if !excluded
            .iter()
            .any(|folder| library.path.starts_with(folder) || real.starts_with(folder))
        {
            found.extend(name.map(|name| (name, real)));
        }
    }
    found.sort();
    found.dedup_by(|a, b| a.0 == b.0);
    Ok(found)
}
