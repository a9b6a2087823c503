//! One file on its way to this node's disk. It outlives the upstream that began it.

use std::{fs::File, io::Write, num::NonZeroU64, sync::Arc, time::Instant};

use bytes::Bytes;
use rustix::fs::{Advice, FallocateFlags, fadvise, fallocate};
use tokio::sync::{mpsc, watch};
use tracing::{debug, info};
use wikigate_wire::broadcast::{Delivery, Manifest, Options};

use super::{
    block,
    blocks::Blocks,
    destination::{Destinations, WriteError, cannot},
};

const WAITING_BLOCKS: usize = 2;
/// The disk is set to work after each such part, so that little is left for the final flush.
const WRITEBACK_BYTES: u64 = 8 << 20;

/// Dropping it discards the file, unless that is already whole.
pub(super) struct Download {
    pub blocks: Arc<Blocks>,
    incoming: mpsc::Sender<(u64, Bytes)>,
    delivery: watch::Receiver<Option<Delivery>>,
}

/// The blocking half of a download.
struct Writer {
    manifest: Manifest,
    blocks: Arc<Blocks>,
    incoming: mpsc::Receiver<(u64, Bytes)>,
}

impl Download {
    pub fn start(destinations: Arc<Destinations>, manifest: Manifest, options: &Options) -> Self {
        let blocks = Arc::new(Blocks::awaited(manifest.file.size, options));
        let (incoming, waiting) = mpsc::channel(WAITING_BLOCKS);
        let (finished, delivery) = watch::channel(None);

        let mut writer = Writer {
            manifest,
            blocks: blocks.clone(),
            incoming: waiting,
        };
        tokio::task::spawn_blocking(move || {
            let delivery = match writer.run(&destinations) {
                Ok(()) => Delivery::Written,
                Err(error) => error.into(),
            };

            let destination = &writer.manifest.file.destination;
            info!("broadcast to {destination:?}: {delivery:?}");
            finished.send_replace(Some(delivery));
        });

        Self {
            blocks,
            incoming,
            delivery,
        }
    }

    pub async fn write(&self, offset: u64, block: Bytes) {
        // If the writer has ended, `delivery` says why.
        let _ = self.incoming.send((offset, block)).await;
    }

    pub async fn delivery(&self) -> Delivery {
        let mut delivery = self.delivery.clone();
        let finished = delivery.wait_for(Option::is_some).await;

        let delivery = finished.ok().and_then(|delivery| delivery.clone());
        delivery.unwrap_or_else(|| WriteError::Abandoned.into())
    }

    pub fn has_failed(&self) -> bool {
        !matches!(*self.delivery.borrow(), None | Some(Delivery::Written))
    }
}

impl Writer {
    fn run(&mut self, destinations: &Destinations) -> Result<(), WriteError> {
        let manifest = self.manifest.clone();
        let destination = destinations.open(&manifest)?;
        let temporary = destination.create()?;

        let handle = || {
            let file = temporary.as_file().try_clone();
            file.map(cap_std::fs::File::into_std)
                .map_err(cannot("create a file"))
        };
        self.blocks.attach(handle()?);

        let hash = self.write_blocks(handle()?)?;
        if hash != manifest.file.hash {
            return Err(WriteError::WrongHash);
        }

        destination.publish(temporary)
    }

    fn write_blocks(&mut self, mut file: File) -> Result<blake3::Hash, WriteError> {
        reserve_space(&file, self.blocks.size());

        let started = Instant::now();
        let mut hasher = blake3::Hasher::new();
        let mut written_back = 0;

        while hasher.count() < self.blocks.size() {
            let (offset, block) = self.incoming.blocking_recv().ok_or(WriteError::Abandoned)?;

            // A new upstream may repeat the blocks that were still waiting when it took over.
            if offset < hasher.count() {
                continue;
            }

            let content = block::unpack(&block, self.blocks.length_at(offset));
            let content = content.ok_or(WriteError::DamagedBlock)?;
            hasher.update(&content);
            file.write_all(&content).map_err(cannot("write"))?;
            self.blocks.add(offset, block, started);

            if hasher.count() - written_back >= WRITEBACK_BYTES {
                start_writeback(&file, written_back, hasher.count() - written_back);
                written_back = hasher.count();
            }
        }

        Ok(hasher.finalize())
    }
}

/// Writes into reserved space take a third less processor time on ext4. A file system that cannot
/// reserve works all the same, and one that is full fails the writes too.
fn reserve_space(file: &File, size: u64) {
    if let Err(error) = fallocate(file, FallocateFlags::KEEP_SIZE, 0, size) {
        debug!(%error, "no space was reserved for a file");
    }
}

/// On this advice Linux starts to write the range's dirty pages. It does not wait for them, and
/// so they stay in the cache.
fn start_writeback(file: &File, offset: u64, length: u64) {
    if let Err(error) = fadvise(file, offset, NonZeroU64::new(length), Advice::DontNeed) {
        debug!(%error, "the whole file is left to the final flush");
    }
}
