//! Reads a file to import, with the files that it includes.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, ensure};

use wikigate_core::import::{self, Format, MAX_IMPORT_BYTES, slurm_conf};

/// A file to import, with any `Include` resolved, and the name to report it by. `-` is standard input.
pub fn read_import(path: &Path, format: Option<Format>) -> Result<(String, Vec<u8>)> {
    let (name, bytes) = match path.to_str() {
        Some("-") => (
            "standard input".into(),
            read_limited(std::io::stdin()).context("cannot read standard input")?,
        ),
        _ => (path.display().to_string(), read_path(path)?),
    };
    let (text, mut damaged) = import::decode(&bytes);
    let is_conf = format.or_else(|| Format::detect(&text).ok()) == Some(Format::SlurmConf);
    if !is_conf || !slurm_conf::has_include(&text) {
        return Ok((name, bytes));
    }
    // Slurm looks for every relative path beside the main file, however deep the Include is.
    let folder = path.parent().unwrap_or(Path::new(""));
    let mut open = |written: &str| {
        let mut paths = vec![folder.join(written)];
        if written.contains('*') {
            let pattern =
                Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(written);
            paths = glob::glob(&pattern.to_string_lossy())
                .map_err(|error| error.to_string())?
                .flatten()
                .collect();
        }
        let read = |path: &std::path::PathBuf| {
            let bytes = read_path(path).map_err(|error| format!("{error:#}"))?;
            let (text, is_damaged) = import::decode(&bytes);
            damaged |= is_damaged;
            Ok((path.display().to_string(), text.into_owned()))
        };
        paths.iter().map(read).collect()
    };
    let mut whole = slurm_conf::resolve_includes(&name, &text, &mut open)?.into_bytes();
    // Decoding hid the bytes that are not UTF-8. One in a last comment has the reader look out for them again.
    whole.extend(if damaged { &b"#\xff\n"[..] } else { &[] });
    Ok((name, whole))
}

fn read_path(path: &Path) -> Result<Vec<u8>> {
    let read = || {
        let file = File::open(path)?;
        ensure!(
            file.metadata()?.len() <= MAX_IMPORT_BYTES as u64,
            "it is over the limit of 512 MiB"
        );
        read_limited(file)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn read_limited(input: impl Read) -> Result<Vec<u8>> {
    let (mut bytes, mut input) = (Vec::new(), input.take(MAX_IMPORT_BYTES as u64));
    input.read_to_end(&mut bytes)?;
    ensure!(
        input.into_inner().read(&mut [0])? == 0,
        "it is over the limit of 512 MiB"
    );
    Ok(bytes)
}
