//! Tells from a program's libraries whether its ranks could want PMIx, which is slow to start.

use std::{fs, path::Path};

use goblin::elf::Elf;
use lddtree::DependencyAnalyzer;
use wikigate_wire::launch::Mpi;

/// Libraries that start no other program, and load no other library, by themselves.
const RUNTIMES: [&str; 9] = [
    "ld-linux",
    "libc.so",
    "libdl.so",
    "libgcc_s.so",
    "libgfortran.so",
    "libm.so",
    "libpthread.so",
    "librt.so",
    "libstdc++.so",
];
/// The beginnings of the functions by which a program could come to run an MPI that it does not link.
const INDIRECTIONS: [&str; 8] = [
    "_gfortran_execute",
    "dlmopen",
    "dlopen",
    "exec",
    "fexecve",
    "popen",
    "posix_spawn",
    "system",
];
/// A larger program is not read whole. Its own start will outweigh that of PMIx.
const MAX_READ_BYTES: u64 = 8 << 20;

/// What to serve, if the program's libraries show it. The files are read, and nothing is run.
pub fn mpi_for(program: &Path) -> Option<Mpi> {
    wants_pmix(program).map(|wants| if wants { Mpi::Both } else { Mpi::Pmi })
}

/// `None` if the libraries do not show it, as with a shell or Python.
fn wants_pmix(program: &Path) -> Option<bool> {
    if is_self_contained(program) == Some(true) {
        return Some(false);
    }

    let analyzer = DependencyAnalyzer::new("/".into());
    let libraries = analyzer.analyze(program).ok()?.libraries;
    let links = |prefix| libraries.keys().any(|name| name.starts_with(prefix));
    if links("libpmix.") {
        return Some(true);
    }

    let is_complete = libraries.values().all(|library| library.found());
    let has_other_mpi = ["libmpi.", "libmpich.", "libpmi2."].into_iter().any(links);
    (is_complete && has_other_mpi).then_some(false)
}

fn is_self_contained(program: &Path) -> Option<bool> {
    program
        .metadata()
        .ok()
        .filter(|file| file.len() <= MAX_READ_BYTES)?;
    let bytes = fs::read(program).ok()?;
    let elf = Elf::parse(&bytes).ok()?;

    let is_among =
        |prefixes: &[&str], name: &str| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let mut imports = elf
        .dynsyms
        .iter()
        .filter_map(|symbol| elf.dynstrtab.get_at(symbol.st_name));

    // A static program has no list of what it holds.
    let is_dynamic = !elf.libraries.is_empty();
    Some(
        is_dynamic
            && elf.libraries.iter().all(|name| is_among(&RUNTIMES, name))
            && !imports.any(|name| is_among(&INDIRECTIONS, name)),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pmix_is_skipped_only_for_a_program_that_can_run_nothing_else() {
        let mpi = |program| mpi_for(Path::new(program));

        assert_eq!(mpi("/bin/true"), Some(Mpi::Pmi));
        assert_eq!(
            ["/bin/sh", "/usr/bin/env", "/nonexistent"].map(mpi),
            [None; 3]
        );
    }
}
