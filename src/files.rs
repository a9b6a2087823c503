//! Reads a file to import or a topology from disk, with the files that it includes.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use wikigate_core::{
    import::{
        self, ConfError, Format, MAX_IMPORT_BYTES,
        slurm_conf::{self, Included},
    },
    route::Topology,
};

const TOO_LARGE: &str = "it is over the limit of 512 MiB";

/// The name to report a file by, and its bytes with any `Include` resolved. `-` is standard input.
pub fn read_import(path: &Path, format: Option<Format>) -> Result<(String, Vec<u8>)> {
    let (name, bytes) = if path == Path::new("-") {
        let bytes = read_limited(io::stdin()).context("cannot read standard input")?;
        ("standard input".to_owned(), bytes)
    } else {
        (path.display().to_string(), read_file(path)?)
    };

    // A format that is not recognised here is refused by the reader, with the cause.
    let (text, is_damaged) = import::decode(&bytes);
    let format = format.or_else(|| Format::detect(&text).ok());
    if format != Some(Format::SlurmConf) || !slurm_conf::has_include(&text) {
        return Ok((name, bytes));
    }

    let mut includes = Includes::beside(path);
    let mut whole = includes.resolve(&name, &text)?.into_bytes();

    // Decoding hid the bytes that are not UTF-8. One in a last comment has the reader look out for
    // them again.
    if is_damaged || includes.found_damage {
        whole.extend(b"#\xff\n");
    }
    Ok((name, whole))
}

/// Reads topology.conf or topology.yaml. It also gives a text without `Include`, from which
/// another machine reads the same topology.
pub fn read_topology(path: &Path) -> Result<(Topology, String)> {
    let name = path.display().to_string();
    let mut text = import::decode(&read_file(path)?).0.into_owned();
    if slurm_conf::has_include(&text) {
        text = Includes::beside(path).resolve(&name, &text)?;
    }

    let topology = slurm_conf::read_topology(&text).map_err(|error| error.in_file(&name))?;
    Ok((topology, text))
}

/// Slurm looks for every relative path beside the main file, however deep the `Include` is.
struct Includes<'a> {
    folder: &'a Path,
    /// An included file had bytes that are not UTF-8.
    found_damage: bool,
    bytes_read: usize,
}

impl<'a> Includes<'a> {
    fn beside(main_file: &'a Path) -> Self {
        let folder = main_file.parent().unwrap_or(Path::new(""));
        Self {
            folder,
            found_damage: false,
            bytes_read: 0,
        }
    }

    fn resolve(&mut self, name: &str, text: &str) -> Result<String, import::Error> {
        slurm_conf::resolve_includes(name, text, &mut |written| self.open(written))
    }

    fn open(&mut self, written: &str) -> Result<Vec<Included>, ConfError> {
        let unreadable = |error: anyhow::Error| ConfError::UnreadableInclude(format!("{error:#}"));

        let mut files = Vec::new();
        for path in self.matching_paths(written).map_err(unreadable)? {
            let bytes = read_file(&path).map_err(unreadable)?;
            self.bytes_read += bytes.len();
            if self.bytes_read > MAX_IMPORT_BYTES {
                return Err(ConfError::TooLarge);
            }

            let (text, is_damaged) = import::decode(&bytes);
            self.found_damage |= is_damaged;
            files.push(Included {
                name: path.display().to_string(),
                text: text.into_owned(),
            });
        }
        Ok(files)
    }

    fn matching_paths(&self, written: &str) -> Result<Vec<PathBuf>> {
        if !written.contains('*') {
            return Ok(vec![self.folder.join(written)]);
        }

        let folder = glob::Pattern::escape(&self.folder.to_string_lossy());
        let pattern = Path::new(&folder).join(written);
        Ok(glob::glob(&pattern.to_string_lossy())?.collect::<Result<_, _>>()?)
    }
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    let read = || {
        let file = File::open(path)?;
        ensure!(file.metadata()?.len() <= MAX_IMPORT_BYTES as u64, TOO_LARGE);
        read_limited(file)
    };

    read().with_context(|| format!("cannot read {}", path.display()))
}

fn read_limited(input: impl Read) -> Result<Vec<u8>> {
    let mut input = input.take(MAX_IMPORT_BYTES as u64);
    let mut bytes = Vec::new();
    input.read_to_end(&mut bytes)?;

    let more_bytes = input.into_inner().read(&mut [0])?;
    ensure!(more_bytes == 0, TOO_LARGE);
    Ok(bytes)
}
