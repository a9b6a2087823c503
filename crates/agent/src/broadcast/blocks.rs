//! The blocks that this machine can send: the newest from memory, and the others from the file.

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    os::unix::fs::FileExt,
    sync::{Arc, Mutex, OnceLock},
    time::Instant,
};

use bytes::Bytes;
use tokio::sync::watch;
use wikigate_host::lock;
use wikigate_wire::broadcast::Options;

use super::block::Packer;

/// A child that is no further behind than this costs no read, and no second compression.
const CACHE_BYTES: usize = 8 << 20;

pub(super) struct Blocks {
    size: u64,
    block_bytes: usize,
    file: OnceLock<File>,
    supply: watch::Sender<Supply>,
    cache: Mutex<Cache>,
    /// Also makes branches take turns to read, so that each block is compressed once.
    packer: Mutex<Packer>,
}

/// How much of the file this machine has.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Supply {
    pub available: u64,
    /// Whether more is still to arrive.
    pub is_growing: bool,
    /// The bytes a second at which they arrived. The source has no such figure.
    pub inbound_rate: Option<f64>,
}

#[derive(Default)]
struct Cache {
    by_offset: BTreeMap<u64, Bytes>,
    bytes: usize,
}

impl Blocks {
    /// For the source, which has the whole file.
    pub fn of_file(file: File, size: u64, options: &Options) -> Self {
        let blocks = Self::awaited(size, options);
        blocks.attach(file);
        blocks.supply.send_replace(Supply {
            available: size,
            ..Supply::default()
        });
        blocks
    }

    /// For an agent, which calls `attach` and then `add`.
    pub fn awaited(size: u64, options: &Options) -> Self {
        Self {
            size,
            block_bytes: options.block_bytes,
            file: OnceLock::new(),
            supply: watch::Sender::new(Supply {
                is_growing: size > 0,
                ..Supply::default()
            }),
            cache: Mutex::default(),
            packer: Mutex::new(Packer::new(options.compress)),
        }
    }

    pub fn attach(&self, file: File) {
        self.file.get_or_init(|| file);
    }

    /// Offers a block that has been written. `started` is when the first one began to arrive.
    pub fn add(&self, offset: u64, block: Bytes, started: Instant) {
        // Without a branch that waits for blocks, this node is a leaf and needs no cache.
        if self.supply.receiver_count() > 0 {
            lock(&self.cache).insert(offset, block);
        }

        let available = offset + self.length_at(offset) as u64;
        self.supply.send_replace(Supply {
            available,
            is_growing: available < self.size,
            inbound_rate: Some(available as f64 / started.elapsed().as_secs_f64()),
        });
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn supply(&self) -> Supply {
        *self.supply.borrow()
    }

    pub fn watch_supply(&self) -> watch::Receiver<Supply> {
        self.supply.subscribe()
    }

    /// How many bytes of the file the block at this offset holds.
    pub fn length_at(&self, offset: u64) -> usize {
        let rest = self.size.saturating_sub(offset);
        rest.min(self.block_bytes as u64) as usize
    }

    /// The block must be available.
    pub async fn get(self: &Arc<Self>, offset: u64) -> io::Result<Bytes> {
        if let Some(block) = self.cached(offset) {
            return Ok(block);
        }

        let blocks = self.clone();
        tokio::task::spawn_blocking(move || blocks.read(offset)).await?
    }

    fn read(&self, offset: u64) -> io::Result<Bytes> {
        let mut packer = lock(&self.packer);
        if let Some(block) = self.cached(offset) {
            return Ok(block);
        }

        // The spare byte is for the block's kind.
        let length = self.length_at(offset);
        let mut content = vec![0; length + 1];
        content.truncate(length);

        let file = self.file.get().ok_or(io::ErrorKind::NotFound)?;
        file.read_exact_at(&mut content, offset)?;

        let block = packer.pack(content);
        lock(&self.cache).insert(offset, block.clone());
        Ok(block)
    }

    fn cached(&self, offset: u64) -> Option<Bytes> {
        lock(&self.cache).by_offset.get(&offset).cloned()
    }
}

impl Cache {
    fn insert(&mut self, offset: u64, block: Bytes) {
        self.bytes += block.len();
        if let Some(replaced) = self.by_offset.insert(offset, block) {
            self.bytes -= replaced.len();
        }

        while self.bytes > CACHE_BYTES
            && self.by_offset.len() > 1
            && let Some((_, oldest)) = self.by_offset.pop_first()
        {
            self.bytes -= oldest.len();
        }
    }
}
