//! Rendered replies, shared by every reader and bounded whatever they ask for.
//!
//! A listing with a record for each node is cached chunk by chunk, so a change renders one chunk again, and a reader
//! that stalls holds one chunk. A folded reply depends on every node, and is cached whole.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use bytes::Bytes;
use quick_cache::{OptionsBuilder, Weighter, sync::Cache};
use tokio::{sync::Semaphore, task::block_in_place};

use super::InventoryError;
use crate::api::{self, FieldSet};
use crate::service::Result;
use wikigate_core::{
    inventory::{Filter, Fold, Mask, Selection, Snapshot, Tally},
    wiki::{
        checksum::Crc,
        nodes::{Level, Printer, Style},
    },
};

const CACHE_BYTES_PER_NODE: usize = 2048;
const MIN_CACHE_BYTES: usize = 8 << 20;
const MAX_CACHE_BYTES: usize = 128 << 20;
/// Whole replies in the cache and on their way to readers. Past this, HTTP readers are told to come back.
const MAX_WHOLE_BYTES: usize = 256 << 20;
/// Looking up more names than this is kept off the threads that serve sockets.
const MANY_NAMES: usize = 4096;

/// A way to print one record for each node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum View {
    Text(Style, Level),
    Json(FieldSet),
}

/// A reply that depends on all the nodes that it covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Whole {
    Folded(Style, Level, Fold),
    /// With an offset and a limit.
    Groups(FieldSet, (usize, usize)),
    Partitions,
}

#[derive(Debug, Clone)]
pub struct Piece {
    pub bytes: Bytes,
    pub records: usize,
    /// For Wiki text only.
    pub crc: Crc,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Key {
    Chunk(u64, Mask, View),
    /// With the revision and the gauges' digest.
    Whole(i64, u64, Whole, Box<Filter>),
}

#[derive(Clone)]
struct Size;

impl Weighter<Key, Piece> for Size {
    fn weight(&self, key: &Key, piece: &Piece) -> u64 {
        let filter = if let Key::Whole(.., filter) = key {
            filter.bytes()
        } else {
            0
        };
        (piece.bytes.len() + filter + 256) as u64
    }
}

#[derive(Clone)]
pub struct Replies(Arc<Shared>);

struct Shared {
    cache: Cache<Key, Piece, Size>,
    hidden_partitions: Vec<String>,
    whole_bytes: Arc<AtomicUsize>,
    renders: Semaphore,
}

impl Replies {
    pub fn new(hidden_partitions: Vec<String>) -> Self {
        // One shard, since a reply must fit in a shard to be kept.
        let options = OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(4096)
            .weight_capacity(MIN_CACHE_BYTES as u64)
            .build();
        let cache = match options {
            Ok(options) => {
                Cache::with_options(options, Size, Default::default(), Default::default())
            }
            Err(_) => Cache::with_weighter(4096, MIN_CACHE_BYTES as u64, Size),
        };
        Self(Arc::new(Shared {
            cache,
            hidden_partitions,
            whole_bytes: Arc::default(),
            renders: Semaphore::new(2),
        }))
    }

    pub(super) fn fit(&self, nodes: usize) {
        let capacity =
            (nodes * CACHE_BYTES_PER_NODE).clamp(MIN_CACHE_BYTES, MAX_CACHE_BYTES) as u64;
        if capacity != self.0.cache.capacity() {
            self.0.cache.set_capacity(capacity);
        }
    }

    pub fn listing(&self, snapshot: Arc<Snapshot>, filter: &Filter, view: View) -> Listing {
        let select = || Selection::new(&snapshot, filter);
        let is_long = filter
            .nodes
            .as_ref()
            .is_some_and(|nodes| nodes.count() > MANY_NAMES);
        let selection = if is_long {
            block_in_place(select)
        } else {
            select()
        };
        Listing {
            replies: self.clone(),
            snapshot,
            selection,
            view,
        }
    }

    /// For the scheduler, which waits for nobody.
    pub async fn whole_at_once(&self, snapshot: &Snapshot, filter: Filter, whole: Whole) -> Piece {
        let key = key(snapshot, filter.clone(), whole);
        let render =
            async { Ok::<_, Infallible>(block_in_place(|| self.render(snapshot, &filter, whole))) };
        let Ok(piece) = self.0.cache.get_or_insert_async(&key, render).await;
        piece
    }

    pub async fn whole(&self, snapshot: &Snapshot, filter: Filter, whole: Whole) -> Result<Piece> {
        if let Some(piece) = self.0.cache.get(&key(snapshot, filter.clone(), whole)) {
            return Ok(piece);
        }
        let _turn = self.0.renders.acquire().await;
        if self.0.whole_bytes.load(Ordering::Relaxed) > MAX_WHOLE_BYTES {
            return Err(InventoryError::TooManySlowReaders.into());
        }
        Ok(self.whole_at_once(snapshot, filter, whole).await)
    }

    fn render(&self, snapshot: &Snapshot, filter: &Filter, whole: Whole) -> Piece {
        let selection = Selection::new(snapshot, filter);
        let nodes = selection.nodes(snapshot);
        let (mut text, records) = match whole {
            Whole::Folded(style, level, fold) => self.printer(style, level).folded(nodes, fold),
            Whole::Groups(fields, page) => {
                (api::groups_json(snapshot.revision, nodes, fields, page), 0)
            }
            Whole::Partitions => {
                let tally = Tally::of(nodes);
                let cluster = tally.cluster();
                let partitions = tally
                    .partitions()
                    .map(|(name, totals)| api::Partition {
                        name: name.into(),
                        totals,
                    })
                    .collect();
                let reply = api::Partitions {
                    revision: snapshot.revision,
                    cluster,
                    partitions,
                };
                (serde_json::to_string(&reply).unwrap_or_default() + "\n", 0)
            }
        };
        text.shrink_to_fit();
        let crc = Crc::of(if records > 0 { text.as_bytes() } else { &[] });
        self.0.whole_bytes.fetch_add(text.len(), Ordering::Relaxed);
        Piece {
            bytes: Bytes::from_owner(Counted(text, self.0.whole_bytes.clone())),
            records,
            crc,
        }
    }

    fn printer(&self, style: Style, level: Level) -> Printer<'_> {
        Printer {
            style,
            level,
            hidden_partitions: &self.0.hidden_partitions,
        }
    }
}

fn key(snapshot: &Snapshot, filter: Filter, whole: Whole) -> Key {
    let gauges = if matches!(whole, Whole::Folded(..)) {
        snapshot.gauge_digest()
    } else {
        0
    };
    Key::Whole(snapshot.revision, gauges, whole, Box::new(filter))
}

/// Text that is counted for as long as anybody holds it.
struct Counted(String, Arc<AtomicUsize>);

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.1.fetch_sub(self.0.len(), Ordering::Relaxed);
    }
}

/// Some nodes of one snapshot, rendered as they are read.
#[derive(Clone)]
pub struct Listing {
    replies: Replies,
    snapshot: Arc<Snapshot>,
    pub selection: Selection,
    view: View,
}

impl Listing {
    pub fn pieces(self) -> impl Iterator<Item = Piece> + Send {
        (0..self.snapshot.chunks().len()).filter_map(move |index| self.piece(index))
    }

    fn piece(&self, index: usize) -> Option<Piece> {
        let (chunk, mask) = (
            &self.snapshot.chunks()[index],
            self.selection.masks()[index],
        );
        if mask.count() == 0 {
            return None;
        }
        let (key, cache) = (
            Key::Chunk(chunk.id(), mask, self.view),
            &self.replies.0.cache,
        );
        cache.get(&key).or_else(|| {
            let (text, records) = match self.view {
                View::Text(style, level) => self
                    .replies
                    .printer(style, level)
                    .unfolded(mask.nodes(chunk)),
                View::Json(fields) => (
                    String::from_utf8_lossy(&api::nodes_json(mask.nodes(chunk), fields))
                        .into_owned(),
                    mask.count(),
                ),
            };
            let crc = Crc::of(if matches!(self.view, View::Text(..)) {
                text.as_bytes()
            } else {
                &[]
            });
            let piece = Piece {
                bytes: text.into_bytes().into_boxed_slice().into(),
                records,
                crc,
            };
            cache.insert(key, piece.clone());
            Some(piece)
        })
    }
}
