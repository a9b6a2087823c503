use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    num::NonZeroU32,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;
use reqwest::Method;
use wikigate_agent::broadcast::{self, Recipient, SendOptions, Summary};
use wikigate_core::{
    hostlist::{Folder, Hostlist, Name},
    import::slurm_conf::read_topology,
    inventory::Gres,
};
use wikigate_wire::{
    Encoded, NodeKey, Seal,
    broadcast::{Delivery, MAX_BLOCK_BYTES, MAX_TIMEOUT, MIN_BLOCK_BYTES},
};

use crate::{
    api::{self, BroadcastFile},
    cli::{Remote, block_on, inventory::Filter, output},
    client::Client,
};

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
    #[arg(
        short = 'C',
        long,
        default_value = "lz4",
        default_missing_value = "lz4",
        num_args = 0..=1,
        require_equals = true
    )]
    compress: Compression,
    /// The size of a block, from 1K to 16M
    #[arg(short, long, default_value = "256K", value_parser = block_size)]
    size: usize,
    /// The most nodes that this machine, or a node, sends to [default: fewer for a larger file]
    #[arg(short = 'F', long, alias = "fanout", value_name = "WIDTH")]
    treewidth: Option<NonZeroU32>,
    /// How long a node may make no progress before it is given up
    #[arg(
        long,
        value_name = "SECONDS",
        default_value_t = 20,
        value_parser = clap::value_parser!(u64).range(1..=MAX_TIMEOUT.as_secs())
    )]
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

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Compression {
    Lz4,
    None,
}

/// A local file, and where it goes on the nodes.
struct FileCopy {
    source: PathBuf,
    destination: String,
    make_folder: bool,
}

impl Bcast {
    pub fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        let mut failed = BTreeSet::new();

        for copy in self.copies()? {
            let summary = self.send(&client, &copy)?;
            for (name, delivery) in summary.deliveries {
                if !matches!(delivery, Delivery::Written | Delivery::Unchanged) {
                    failed.insert(name);
                }
            }
        }

        let count = output::nodes(failed.len());
        ensure!(failed.is_empty(), "the broadcast failed on {count}");
        Ok(())
    }

    /// The libraries come first, so that the executable does not appear before them.
    fn copies(&self) -> Result<Vec<FileCopy>> {
        let mut destination = self.dest.clone();
        if destination.ends_with('/') {
            destination += &self.file.file_name().unwrap_or_default().to_string_lossy();
        }

        let mut copies = Vec::new();
        if self.send_libs {
            for library in broadcast::shared_libraries(&self.file, &self.exclude)? {
                copies.push(FileCopy {
                    source: library.path,
                    destination: format!("{destination}_libs/{}", library.name),
                    make_folder: true,
                });
            }
        }

        copies.push(FileCopy {
            source: self.file.clone(),
            destination,
            make_folder: false,
        });
        Ok(copies)
    }

    fn send(&self, client: &Client, copy: &FileCopy) -> Result<Summary> {
        let cannot_read = || format!("cannot read {}", copy.source.display());
        let file = open_regular(&copy.source)?;
        let described = self.describe(&file, copy).with_context(cannot_read)?;

        // The names are in the body, which holds more than a URL does.
        let query = [
            ("state", &self.filter.state),
            ("partition", &self.filter.partition),
            ("feature", &self.filter.feature),
        ];
        let request = client.request(Method::POST, &["v1", "broadcasts"]);
        let permit: api::Permit = client.json(request.query(&query).json(&described))?;
        let without_agent = match &permit.without_agent {
            Some(nodes) => nodes.parse::<Hostlist>()?.names(),
            None => Vec::new(),
        };

        let permit = read_permit(permit)?;
        let options = SendOptions {
            width: self.treewidth,
            block_bytes: self.size,
            compress: self.compress == Compression::Lz4,
            timeout: Duration::from_secs(self.timeout),
        };

        let bar = output::progress(described.size, &copy.destination);
        let sending = broadcast::send(file, permit, &options, |sent| bar.set_position(sent));
        let sent = block_on(async { Ok(sending.await?) });
        bar.finish_and_clear();

        let mut summary = sent?;
        for name in without_agent {
            let delivery = Delivery::Failed("it has no agent".into());
            summary.deliveries.insert(name, delivery);
        }

        print_summary(&described, &summary)?;
        Ok(summary)
    }

    fn describe(&self, file: &File, copy: &FileCopy) -> Result<BroadcastFile> {
        let metadata = file.metadata()?;
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(file)?;

        // A time before 1970 is not kept.
        let modified = u32::try_from(metadata.mtime()).ok();

        Ok(BroadcastFile {
            destination: copy.destination.clone(),
            size: hasher.count(),
            hash: hasher.finalize().to_string(),
            mode: metadata.mode(),
            modified: modified.filter(|_| self.preserve),
            force: self.force,
            make_folder: copy.make_folder,
            nodes: self.filter.nodes.clone(),
        })
    }
}

/// The kind is checked first, since opening a named pipe would wait for a writer.
fn open_regular(path: &Path) -> Result<File> {
    let cannot_read = || format!("cannot read {}", path.display());
    let metadata = path.metadata().with_context(cannot_read)?;
    ensure!(
        metadata.is_file(),
        "{} is not a regular file",
        path.display()
    );

    File::open(path).with_context(cannot_read)
}

fn read_permit(permit: api::Permit) -> Result<broadcast::Permit> {
    let recipient = |target: api::Target| -> (Name, Recipient) {
        let recipient = Recipient {
            endpoint: target.endpoint.into(),
            ticket: Seal::from_bytes(&target.ticket),
            answer_key: NodeKey(target.receipt_key),
        };
        (target.name, recipient)
    };
    let topology = permit.topology.as_deref().map(read_topology).transpose()?;

    Ok(broadcast::Permit {
        manifest: Encoded::from_bytes(permit.manifest.encoded.into()),
        credentials: permit.credentials.into(),
        recipients: permit.targets.into_iter().map(recipient).collect(),
        width: permit.width,
        topology: topology.unwrap_or_default(),
    })
}

fn print_summary(file: &BroadcastFile, summary: &Summary) -> Result<()> {
    let destination = output::printable(&file.destination);
    let size = HumanBytes(file.size);
    let sent = HumanBytes(summary.sent);
    output::line(format!("{destination}: {size}, {sent} sent from here"))?;

    let mut groups: BTreeMap<&Delivery, Folder> = BTreeMap::new();
    for (name, delivery) in &summary.deliveries {
        groups.entry(delivery).or_default().push(name);
    }

    for (delivery, names) in groups {
        let nodes = names.finish();
        output::line(match delivery {
            Delivery::Written => format!("  written    {nodes}"),
            Delivery::Unchanged => format!("  unchanged  {nodes}"),
            Delivery::Lacking => format!("  failed     {nodes}"),
            Delivery::Failed(cause) | Delivery::Missed(cause) => {
                format!("  failed     {nodes}: {}", output::printable(cause))
            }
        })?;
    }

    Ok(())
}

fn block_size(text: &str) -> Result<usize, &'static str> {
    Gres::count(text)
        .and_then(|size| usize::try_from(size).ok())
        .filter(|size| (MIN_BLOCK_BYTES..=MAX_BLOCK_BYTES).contains(size))
        .ok_or("expected a size from 1K to 16M")
}
