//! Rendered replies, shared by every reader and bounded whatever they ask for.
//!
//! A listing with a record for each node is cached chunk by chunk, so a change renders one chunk
//! again, and a reader that stalls holds one chunk. A folded reply depends on every node, so it is
//! kept up to date by difference. What readers keep asking for is rendered before a change is
//! published, so that none of them waits for it.

mod forms;
mod listing;
mod piece;
mod view;

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};
pub use listing::{Listing, View};
pub use piece::{Deflated, Piece};
use quick_cache::{OptionsBuilder, Weighter, sync::Cache};
use tokio::{sync::Semaphore, task::block_in_place};
use view::LiveView;
pub use view::{Rendered, Whole};
use wikigate_core::inventory::{Filter, Mask, Plan, Selection, Snapshot};
use wikigate_host::lock;

use super::InventoryError;
use crate::service::Result;

const CACHE_BYTES_PER_NODE: usize = 2048;
const MIN_CACHE_BYTES: usize = 8 << 20;
const MAX_CACHE_BYTES: usize = 128 << 20;
/// Whole replies that are kept or on their way to readers. Past this, HTTP readers are told to come back.
const MAX_WHOLE_BYTES: usize = 256 << 20;
/// How many folded replies are kept up to date, and how many listings are rendered ahead.
const MAX_VIEWS: usize = 12;
/// A reply that nobody has asked for in this time is no longer kept up to date.
const VIEW_LIFETIME: Duration = Duration::from_secs(300);
/// A change to more nodes than this is large, and so is a filter with more names.
const MANY_NODES: usize = 1024;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Key {
    /// By the chunk's id.
    Chunk(u64, Mask, View),
    /// By the snapshot's id, for a filter that goes by name.
    Whole(u64, Whole, Box<Filter>),
}

#[derive(Clone)]
enum Cached {
    Piece(Piece),
    Whole(Arc<Rendered>),
}

#[derive(Clone)]
struct Size;

impl Weighter<Key, Cached> for Size {
    fn weight(&self, key: &Key, cached: &Cached) -> u64 {
        const OVERHEAD: usize = 512;
        let key_bytes = if let Key::Whole(.., filter) = key {
            filter.bytes()
        } else {
            0
        };
        let text_bytes = match cached {
            Cached::Piece(piece) => piece.bytes.len(),
            Cached::Whole(rendered) => rendered.length,
        };

        // The quarter is for the compressed form, which may be added later.
        (text_bytes + text_bytes / 4 + key_bytes + OVERHEAD) as u64
    }
}

#[derive(Clone)]
pub struct Replies(Arc<Shared>);

struct Shared {
    cache: Cache<Key, Cached, Size>,
    views: Mutex<HashMap<(Whole, Filter), Arc<LiveView>>>,
    /// The listings of Wiki text that were asked for, and when.
    listings: Mutex<HashMap<(View, Filter), Instant>>,
    hidden_partitions: Vec<String>,
    whole_bytes: Arc<AtomicUsize>,
    render_turns: Semaphore,
}

impl Replies {
    pub fn new(hidden_partitions: Vec<String>) -> Self {
        const ESTIMATED_ENTRIES: usize = 4096;
        let capacity = MIN_CACHE_BYTES as u64;

        // A reply must fit in one shard to be kept. These options are complete, so they do build.
        let options = OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(ESTIMATED_ENTRIES)
            .weight_capacity(capacity)
            .build();
        let cache = match options {
            Ok(options) => {
                Cache::with_options(options, Size, Default::default(), Default::default())
            }
            Err(_) => Cache::with_weighter(ESTIMATED_ENTRIES, capacity, Size),
        };

        Self(Arc::new(Shared {
            cache,
            views: Mutex::default(),
            listings: Mutex::default(),
            hidden_partitions,
            whole_bytes: Arc::default(),
            render_turns: Semaphore::new(2),
        }))
    }

    /// A record for each node that the filter admits.
    pub fn listing(&self, snapshot: Arc<Snapshot>, filter: &Filter, view: View) -> Listing {
        if matches!(view, View::Text(..)) && !filter.goes_by_name() {
            let mut listings = lock(&self.0.listings);
            let key = (view, filter.clone());
            if listings.len() < MAX_VIEWS || listings.contains_key(&key) {
                listings.insert(key, Instant::now());
            }
        }

        let selection = off_the_workers_if_large(filter, || Selection::new(&snapshot, filter));
        Listing::new(self.clone(), snapshot, selection, view)
    }

    /// For the scheduler, which waits for no other reader and is never turned away.
    pub fn whole_at_once(
        &self,
        snapshot: &Arc<Snapshot>,
        filter: Filter,
        whole: Whole,
    ) -> Arc<Rendered> {
        let key = (whole, filter);
        if !key.1.goes_by_name() {
            self.view(key.clone()).note_scheduler();
        }

        let ready = self.ready(snapshot, &key);
        ready.unwrap_or_else(|| block_in_place(|| self.render(snapshot, key)))
    }

    pub async fn whole(
        &self,
        snapshot: &Arc<Snapshot>,
        filter: Filter,
        whole: Whole,
    ) -> Result<Arc<Rendered>> {
        let key = (whole, filter);
        if let Some(rendered) = self.ready(snapshot, &key) {
            return Ok(rendered);
        }

        // Whoever had the turn before may have rendered the very same.
        let _turn = self.0.render_turns.acquire().await;
        if let Some(rendered) = self.ready(snapshot, &key) {
            return Ok(rendered);
        }

        if self.0.whole_bytes.load(Ordering::Relaxed) > MAX_WHOLE_BYTES {
            return Err(InventoryError::TooManySlowReaders.into());
        }
        Ok(block_in_place(|| self.render(snapshot, key)))
    }

    fn ready(&self, snapshot: &Snapshot, key: &(Whole, Filter)) -> Option<Arc<Rendered>> {
        let (whole, filter) = key;
        if !filter.goes_by_name() {
            return lock(&self.0.views).get(key)?.ready(snapshot);
        }

        match self
            .0
            .cache
            .get(&Key::Whole(snapshot.id(), *whole, Box::new(filter.clone())))?
        {
            Cached::Whole(rendered) => Some(rendered),
            Cached::Piece(_) => None,
        }
    }

    fn render(&self, snapshot: &Arc<Snapshot>, (whole, filter): (Whole, Filter)) -> Arc<Rendered> {
        if filter.goes_by_name() {
            let chosen = Arc::new(Snapshot::of_nodes(
                Selection::new(snapshot, &filter).nodes(snapshot),
            ));
            let rendered = LiveView::new(whole, Filter::default()).render(&chosen, &self.0);
            self.0.cache.insert(
                Key::Whole(snapshot.id(), whole, Box::new(filter)),
                Cached::Whole(rendered.clone()),
            );
            return rendered;
        }

        let rendered = self.view((whole, filter)).render(snapshot, &self.0);
        self.trim_views();
        rendered
    }

    fn view(&self, key: (Whole, Filter)) -> Arc<LiveView> {
        let new_view =
            |(whole, filter): &(Whole, Filter)| Arc::new(LiveView::new(*whole, filter.clone()));
        lock(&self.0.views)
            .entry(key)
            .or_insert_with_key(new_view)
            .clone()
    }

    /// Drops the views that were asked for longest ago until the rest fit, and the scheduler's last.
    fn trim_views(&self) {
        let mut views = lock(&self.0.views);
        views.retain(|_, view| view.asked_at().elapsed() < VIEW_LIFETIME);

        let room = self.0.cache.capacity() as usize;
        while views.len() > MAX_VIEWS
            || views.values().map(|view| view.bytes()).sum::<usize>() > room
        {
            let least_wanted = views
                .iter()
                .min_by_key(|(_, view)| (view.is_schedulers(), view.asked_at()));
            let Some(key) = least_wanted.map(|(key, _)| key.clone()) else {
                break;
            };
            views.remove(&key);
        }
    }

    /// Sizes the cache for the inventory.
    pub(super) fn fit(&self, nodes: usize) {
        let capacity =
            (nodes * CACHE_BYTES_PER_NODE).clamp(MIN_CACHE_BYTES, MAX_CACHE_BYTES) as u64;
        if capacity != self.0.cache.capacity() {
            self.0.cache.set_capacity(capacity);
        }
    }

    /// Renders what readers keep asking for, before `next` takes the place of `current`.
    pub(super) fn prepare(&self, current: &Snapshot, next: &Arc<Snapshot>, plan: &Plan) {
        self.fit(next.count());
        self.trim_views();

        // Where a view must be folded afresh, a writer waits only for the scheduler's.
        let is_small = plan.stored().take(MANY_NODES + 1).count() <= MANY_NODES;

        let views: Vec<_> = lock(&self.0.views).values().cloned().collect();
        for view in views {
            if view.is_schedulers() || (is_small && view.is_at(current)) {
                view.render_ahead(next, &self.0);
            }
        }

        if plan.steps.len() > MANY_NODES {
            self.prepare_listings(current, next);
        }
    }

    fn prepare_listings(&self, current: &Snapshot, next: &Arc<Snapshot>) {
        // Pieces of chunks that are gone would otherwise crowd the new ones out.
        let alive: HashSet<u64> = current
            .chunks()
            .iter()
            .chain(next.chunks())
            .map(|chunk| chunk.id())
            .collect();
        self.0
            .cache
            .retain(|key, _| matches!(key, Key::Chunk(id, ..) if alive.contains(id)));

        let mut listings = lock(&self.0.listings);
        listings.retain(|_, asked_at| asked_at.elapsed() < VIEW_LIFETIME);
        let wanted: Vec<_> = listings.keys().cloned().collect();
        drop(listings);

        // A listing that the cache cannot hold would be rendered for nothing.
        let mut room = self.0.cache.capacity() as usize / 2;
        for (view, filter) in wanted {
            let listing = Listing::new(
                self.clone(),
                next.clone(),
                Selection::new(next, &filter),
                view,
            );
            for piece in listing.pieces() {
                let Some(left) = room.checked_sub(piece.bytes.len()) else {
                    return;
                };
                room = left;
            }
        }
    }
}

/// Keeps the look-up of many names from holding up the other connections of a worker thread.
pub fn off_the_workers_if_large<T>(filter: &Filter, work: impl FnOnce() -> T) -> T {
    let is_large = filter.name_count() > MANY_NODES || filter.expression.is_some();
    if is_large {
        block_in_place(work)
    } else {
        work()
    }
}
