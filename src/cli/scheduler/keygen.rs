use std::{
    fs,
    os::unix::fs::{PermissionsExt, chown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use nix::unistd::{Group, Uid};
use wikigate_host::files;

use crate::cli::output;

const SERVICE_GROUP: &str = "wikigate";

#[derive(clap::Args)]
pub struct Keygen {
    /// Write the key to this new file, which only its owner and the service can read [default: print it]
    file: Option<PathBuf>,
}

impl Keygen {
    pub fn run(self) -> Result<()> {
        let random = getrandom::u32()
            .map_err(|error| anyhow!("the system gives no random numbers: {error}"))?;
        // The top bit stays clear, for schedulers that read the key into a signed integer.
        let key = (random >> 1).max(1);

        let Some(path) = self.file else {
            return output::line(key);
        };

        files::write_private(&path, |file| Ok(writeln!(file, "{key}")?))?;
        share_with_service(&path)
            .with_context(|| format!("cannot let the service read {}", path.display()))
    }
}

/// The systemd unit has this group, whichever user it runs as.
fn share_with_service(path: &Path) -> Result<()> {
    let group = Group::from_name(SERVICE_GROUP)?;
    if let Some(group) = group.filter(|_| Uid::effective().is_root()) {
        chown(path, None, Some(group.gid.as_raw()))?;
        fs::set_permissions(path, PermissionsExt::from_mode(0o640))?;
    }
    Ok(())
}
