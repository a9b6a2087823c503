use std::{
    collections::BTreeMap,
    fs::File,
    num::NonZeroU32,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;
use reqwest::Method;

use crate::cli::{Remote, inventory::Filter, output};
use crate::client::Client;
use wikigate_agent::broadcast::{self, MAX_BLOCK_BYTES, Manner, Outcome, Results};
use wikigate_core::{
    hostlist::{Folder, Name},
    inventory::Gres,
};
use wikigate_wire::permit::Parcel;

#[derive(clap::Args)]
pub struct Bcast {
    file: PathBuf,
    /// An absolute path on the nodes; after a final /, the file keeps its name
    dest: String,
    #[command(flatten)]
    filter: Filter,
    /// Replace a file with other content
    #[arg(short, long)]
    force: bool,
    /// Keep the time of last change; permissions are always kept, but never setuid or setgid
    #[arg(short, long)]
    preserve: bool,
    /// lz4 is used only on the blocks that it shrinks
    #[arg(short = 'C', long, default_value = "lz4", default_missing_value = "lz4", num_args = 0..=1, require_equals = true, value_parser = ["lz4", "none"])]
    compress: String,
    /// The size of a block, from 1K to 16M
    #[arg(short, long, default_value = "64K", value_parser = block_size)]
    size: usize,
    /// The most nodes that this machine, or a node, sends to [default: the gateway's tree_width]
    #[arg(short = 'F', long, alias = "fanout", value_name = "WIDTH")]
    treewidth: Option<NonZeroU32>,
    /// How long to wait for one node
    #[arg(long, value_name = "SECONDS", default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..=3600))]
    timeout: u64,
    /// Also send the shared libraries that FILE needs, into DEST_libs/
    #[arg(long)]
    send_libs: bool,
    /// Send no library from under these folders; none sends them all
    #[arg(
        long,
        value_name = "DIR,...",
        value_delimiter = ',',
        default_value = "/lib,/usr/lib,/lib64,/usr/lib64",
        requires = "send_libs"
    )]
    exclude: Vec<PathBuf>,
    #[command(flatten)]
    remote: Remote,
}

impl Bcast {
    pub fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        let name = self.file.file_name().unwrap_or_default().to_string_lossy();
        let dest = if self.dest.ends_with('/') {
            format!("{}{name}", self.dest)
        } else {
            self.dest.clone()
        };
        let libraries = if self.send_libs {
            broadcast::shared_libraries(&self.file, &self.exclude)?
        } else {
            Vec::new()
        };
        let mut failed = std::collections::BTreeSet::new();
        // The libraries go first, so that the executable does not appear before them.
        for (library, path) in &libraries {
            failed.extend(self.send(&client, path, format!("{dest}_libs/{library}"), true)?);
        }
        failed.extend(self.send(&client, &self.file, dest, false)?);
        ensure!(
            failed.is_empty(),
            "the broadcast failed on {}",
            output::nodes(failed.len())
        );
        Ok(())
    }

    /// Returns the nodes that failed.
    fn send(
        &self,
        client: &Client,
        path: &Path,
        destination: String,
        make_folder: bool,
    ) -> Result<Vec<Name>> {
        let cannot_read = || format!("cannot read {}", path.display());
        let metadata = path.metadata().with_context(cannot_read)?;
        ensure!(
            metadata.is_file(),
            "{} is not a regular file",
            path.display()
        );
        let file = File::open(path).with_context(cannot_read)?;
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(&file).with_context(cannot_read)?;
        let (size, hash) = (hasher.count(), hasher.finalize().to_string());
        let modified = metadata.mtime().try_into().ok().filter(|_| self.preserve);
        let parcel = Parcel {
            destination,
            size,
            hash,
            mode: metadata.mode(),
            modified,
            force: self.force,
            make_folder,
        };
        let permit = client.json(
            client
                .request(Method::POST, &["v1", "broadcasts"])
                .query(&self.filter)
                .json(&parcel),
        )?;
        let timeout = Duration::from_secs(self.timeout);
        let manner = Manner {
            width: self.treewidth,
            block_bytes: self.size,
            compress: self.compress == "lz4",
            timeout,
        };
        let bar = output::progress(size, &parcel.destination);
        let results = crate::cli::block_on(broadcast::send(&file, permit, &manner, &|done| {
            bar.set_position(done)
        }));
        bar.finish_and_clear();
        let Results { outcomes, sent } = results?;
        output::line(output::printable(&format!(
            "{}: {}, {} sent from here",
            parcel.destination,
            HumanBytes(size),
            HumanBytes(sent)
        )))?;
        print(&outcomes)?;
        Ok(outcomes
            .into_iter()
            .filter(|(_, outcome)| !matches!(outcome, Outcome::Written | Outcome::Unchanged))
            .map(|(name, _)| name)
            .collect())
    }
}

fn print(outcomes: &BTreeMap<Name, Outcome>) -> Result<()> {
    let mut groups: BTreeMap<&Outcome, Folder> = BTreeMap::new();
    outcomes
        .iter()
        .for_each(|(name, outcome)| groups.entry(outcome).or_default().push(name));
    groups.into_iter().try_for_each(|(outcome, names)| {
        let (word, why) = match outcome {
            Outcome::Written => ("written", String::new()),
            Outcome::Unchanged => ("unchanged", String::new()),
            Outcome::Lacking => ("failed", String::new()),
            Outcome::Failed(why) | Outcome::Missed(why) => {
                ("failed", format!(": {}", output::printable(why)))
            }
        };
        output::line(format!("  {word:9}  {}{why}", names.finish()))
    })
}

fn block_size(text: &str) -> Result<usize, &'static str> {
    let size = Gres::count(text).and_then(|size| size.try_into().ok());
    size.filter(|size| (1024..=MAX_BLOCK_BYTES).contains(size))
        .ok_or("expected a size from 1K to 16M")
}
