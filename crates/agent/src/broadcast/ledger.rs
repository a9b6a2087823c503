//! Remembers the last broadcast to each destination, so that no forwarder can replay one.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use tracing::warn;
use wikigate_core::time::UnixMicros;
use wikigate_wire::broadcast::{Manifest, TICKET_LIFETIME};

const PRUNE_EVERY: Duration = Duration::from_secs(3600);

/// A folder with a file for each destination, which holds a serial.
pub(super) struct Ledger {
    folder: PathBuf,
    pruned: Option<Instant>,
}

impl Ledger {
    pub fn new(folder: PathBuf) -> Self {
        let pruned = None;
        Self { folder, pruned }
    }

    /// Whether neither this broadcast nor a later one has been at its destination.
    pub fn is_new(&self, manifest: &Manifest) -> bool {
        read_serial(&self.entry(manifest)).is_none_or(|last| last < manifest.serial)
    }

    pub fn record(&mut self, manifest: &Manifest, now: UnixMicros) -> io::Result<()> {
        if self.pruned.is_none_or(|at| at.elapsed() > PRUNE_EVERY) {
            self.pruned = Some(Instant::now());
            if let Err(error) = self.prune(now) {
                warn!("cannot clear out {}: {error}", self.folder.display());
            }
        }

        fs::write(self.entry(manifest), manifest.serial.to_string())
    }

    /// A serial is no less than the date of any ticket that it guards against. So once it is a
    /// lifetime old, they have all expired. A second lifetime allows for a clock that is set back.
    fn prune(&self, now: UnixMicros) -> io::Result<()> {
        let oldest_needed = now.plus_seconds(-2 * TICKET_LIFETIME.as_secs().cast_signed());

        for entry in fs::read_dir(&self.folder)? {
            let path = entry?.path();
            if read_serial(&path).is_none_or(|serial| serial < oldest_needed.0) {
                fs::remove_file(path)?;
            }
        }

        Ok(())
    }

    /// Serials of different databases cannot be compared, so each has entries of its own.
    fn entry(&self, manifest: &Manifest) -> PathBuf {
        let destination: PathBuf = Path::new(&manifest.file.destination).components().collect();
        let name = blake3::Hasher::new()
            .update(manifest.instance.as_bytes())
            .update(destination.as_os_str().as_encoded_bytes())
            .finalize();

        self.folder.join(name.to_string())
    }
}

/// An entry that is missing, or that a crash cut short, guards against nothing.
fn read_serial(entry: &Path) -> Option<i64> {
    fs::read_to_string(entry).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use wikigate_wire::broadcast::FileSpec;

    use super::*;

    const NOW: UnixMicros = UnixMicros(1_800_000_000_000_000);

    fn manifest(destination: &str, serial: i64) -> Manifest {
        Manifest {
            file: FileSpec {
                destination: destination.into(),
                size: 0,
                hash: blake3::hash(b""),
                mode: 0o644,
                modified: None,
                force: true,
                make_folder: false,
            },
            issued: NOW,
            serial,
            instance: "one".into(),
        }
    }

    #[test]
    fn only_a_later_broadcast_is_new_however_its_path_is_spelt() {
        let folder = tempfile::tempdir().unwrap();
        let mut ledger = Ledger::new(folder.path().into());
        ledger.record(&manifest("/a/b", NOW.0), NOW).unwrap();

        assert!(!ledger.is_new(&manifest("/a/b", NOW.0)));
        assert!(!ledger.is_new(&manifest("/a/.//b", NOW.0 - 1)));
        assert!(ledger.is_new(&manifest("/a/b", NOW.0 + 1)));
        assert!(ledger.is_new(&manifest("/a/c", NOW.0 - 1)));
    }

    #[test]
    fn an_entry_lasts_as_long_as_the_tickets_that_it_guards_against() {
        let folder = tempfile::tempdir().unwrap();
        let usual = manifest("/usual", NOW.0);
        let dated_ahead = manifest("/ahead", NOW.plus_seconds(100 * 86_400).0);

        let mut ledger = Ledger::new(folder.path().into());
        ledger.record(&usual, NOW).unwrap();
        ledger.record(&dated_ahead, NOW).unwrap();
        ledger.prune(NOW.plus_seconds(86_400)).unwrap();

        assert!(ledger.is_new(&usual));
        assert!(!ledger.is_new(&dated_ahead));
    }
}
