//! Replies that depend on all the nodes that they cover, kept up to date by difference.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Instant,
};

use bytes::Bytes;
use wikigate_core::{
    inventory::{Difference, Filter, Fold, Folding, Page, Snapshot, Tally},
    wiki::{
        checksum::Crc,
        nodes::{Level, Style},
    },
};
use wikigate_host::lock;

use super::{
    Piece, Shared,
    forms::{JsonGroups, WikiRecords},
};
use crate::api::{self, Describer, FieldSet};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Whole {
    Folded(Style, Level, Fold),
    /// JSON objects, each after a comma.
    Groups(FieldSet),
    /// The members `cluster` and `partitions` of a JSON object.
    Partitions,
}

/// The records of a whole reply.
#[derive(Debug)]
pub struct Rendered {
    pub records: usize,
    pub length: usize,
    /// For Wiki text only.
    pub crc: Crc,
    pages: Vec<(Arc<Page>, Piece)>,
}

impl Rendered {
    fn new(pages: Vec<(Arc<Page>, Piece)>) -> Self {
        let pieces = || {
            pages
                .iter()
                .map(|(_, piece)| piece)
                .filter(|piece| !piece.bytes.is_empty())
        };
        Self {
            records: pieces().map(|piece| piece.records).sum(),
            length: pieces().map(|piece| piece.bytes.len()).sum(),
            crc: pieces().fold(Crc::of(&[]), |crc, piece| crc.then(piece.crc)),
            pages,
        }
    }

    pub fn pieces(&self) -> Vec<Piece> {
        let pieces = self.pages.iter().map(|(_, piece)| piece);
        pieces
            .filter(|piece| !piece.bytes.is_empty())
            .cloned()
            .collect()
    }

    /// The pieces that hold `limit` records, after the first `offset`.
    pub fn page(&self, mut offset: usize, mut limit: usize) -> Vec<Piece> {
        let mut pieces = Vec::new();
        for (page, piece) in &self.pages {
            let skipped = offset.min(piece.records);
            let taken = limit.min(piece.records - skipped);
            if taken > 0 {
                pieces.push(piece.slice(page.span(skipped..skipped + taken), taken));
            }

            offset -= skipped;
            limit -= taken;
        }
        pieces
    }
}

/// One whole reply, for a filter that does not go by name.
pub(super) struct LiveView {
    whole: Whole,
    filter: Filter,
    is_schedulers: AtomicBool,
    /// Held while it renders, and taken before `recent`.
    source: Mutex<Source>,
    recent: Mutex<Recent>,
}

/// What the reply is made from.
struct Source {
    snapshot: Arc<Snapshot>,
    folding: Folding,
    tally: Tally,
}

struct Recent {
    asked_at: Instant,
    bytes: usize,
    /// By snapshot id, the newest first. Readers still need the older while the newer awaits publishing.
    replies: [Option<(u64, Arc<Rendered>)>; 2],
}

impl LiveView {
    pub fn new(whole: Whole, filter: Filter) -> Self {
        let fold = if let Whole::Folded(_, _, fold) = whole {
            fold
        } else {
            Fold::Global
        };
        let source = Source {
            snapshot: Arc::default(),
            folding: Folding::new(fold),
            tally: Tally::default(),
        };
        let recent = Recent {
            asked_at: Instant::now(),
            bytes: 0,
            replies: [None, None],
        };
        Self {
            whole,
            filter,
            is_schedulers: AtomicBool::new(false),
            source: Mutex::new(source),
            recent: Mutex::new(recent),
        }
    }

    /// Whether a scheduler has ever asked for it.
    pub fn is_schedulers(&self) -> bool {
        self.is_schedulers.load(Ordering::Relaxed)
    }

    pub fn note_scheduler(&self) {
        self.is_schedulers.store(true, Ordering::Relaxed);
    }

    pub fn asked_at(&self) -> Instant {
        lock(&self.recent).asked_at
    }

    pub fn bytes(&self) -> usize {
        lock(&self.recent).bytes
    }

    /// Whether the last reply that it rendered is for this snapshot.
    pub fn is_at(&self, snapshot: &Snapshot) -> bool {
        lock(&self.recent).replies[0]
            .as_ref()
            .is_some_and(|(id, _)| *id == snapshot.id())
    }

    /// The reply for a reader, if it has been rendered.
    pub fn ready(&self, snapshot: &Snapshot) -> Option<Arc<Rendered>> {
        let mut recent = lock(&self.recent);
        recent.asked_at = Instant::now();

        let found = recent
            .replies
            .iter()
            .flatten()
            .find(|(id, _)| *id == snapshot.id());
        found.map(|(_, rendered)| rendered.clone())
    }

    pub fn render(&self, snapshot: &Arc<Snapshot>, shared: &Shared) -> Arc<Rendered> {
        let mut source = lock(&self.source);
        self.ready(snapshot)
            .unwrap_or_else(|| self.update(&mut source, snapshot, shared))
    }

    /// A writer does not wait for a reader that is rendering. The next reader then does the work.
    pub fn render_ahead(&self, snapshot: &Arc<Snapshot>, shared: &Shared) {
        if let Ok(mut source) = self.source.try_lock() {
            self.update(&mut source, snapshot, shared);
        }
    }

    fn update(
        &self,
        source: &mut Source,
        snapshot: &Arc<Snapshot>,
        shared: &Shared,
    ) -> Arc<Rendered> {
        let filter = &self.filter;
        let pages = match self.whole {
            Whole::Folded(style, level, _) => {
                source.folding.update(
                    snapshot,
                    &WikiRecords {
                        printer: shared.printer(style, level),
                        filter,
                    },
                );
                self.pieces_of(&source.folding, Piece::wiki_text, shared)
            }
            Whole::Groups(fields) => {
                source.folding.update(
                    snapshot,
                    &JsonGroups {
                        describer: Describer::for_groups(fields),
                        filter,
                    },
                );
                self.pieces_of(&source.folding, Piece::plain, shared)
            }
            Whole::Partitions => {
                source.update_tally(snapshot, filter);
                vec![(
                    Arc::default(),
                    Piece::plain(api::totals_json(&source.tally).into(), 0),
                )]
            }
        };
        let rendered = Arc::new(Rendered::new(pages));

        let mut recent = lock(&self.recent);
        recent.bytes = source.folding.bytes().max(rendered.length);
        recent.replies.swap(0, 1);
        recent.replies[0] = Some((snapshot.id(), rendered.clone()));
        rendered
    }

    /// A page that has not changed keeps its piece, with its checksum and compressed form.
    fn pieces_of(
        &self,
        folding: &Folding,
        new_piece: fn(Bytes, usize) -> Piece,
        shared: &Shared,
    ) -> Vec<(Arc<Page>, Piece)> {
        let last = lock(&self.recent).replies[0].clone();
        let old_pages = last
            .as_ref()
            .map_or(&[][..], |(_, rendered)| &rendered.pages);

        let piece_of = |(index, page): (usize, &Arc<Page>)| match old_pages.get(index) {
            Some(old) if Arc::ptr_eq(&old.0, page) => old.clone(),
            _ => {
                let text = Counted::new(page.text().clone(), shared.whole_bytes.clone());
                (
                    page.clone(),
                    new_piece(Bytes::from_owner(text), page.record_count()),
                )
            }
        };
        folding.pages().iter().enumerate().map(piece_of).collect()
    }
}

impl Source {
    fn update_tally(&mut self, snapshot: &Arc<Snapshot>, filter: &Filter) {
        let older = std::mem::replace(&mut self.snapshot, snapshot.clone());
        if older.count() == 0 {
            self.tally = Tally::of(snapshot.nodes().filter(|node| filter.admits(&node.info)));
            return;
        }

        let differences = Difference::between(&older, snapshot);
        for Difference { old, new } in differences.filter(|node| !node.is_only_of_gauges()) {
            for (side, count) in [(old, -1), (new, 1)] {
                if let Some((_, node)) = side.filter(|(_, node)| filter.admits(&node.info)) {
                    self.tally.add(&node.info, count);
                }
            }
        }
    }
}

/// Text that counts towards a total for as long as anybody holds it.
struct Counted {
    text: Bytes,
    total: Arc<AtomicUsize>,
}

impl Counted {
    fn new(text: Bytes, total: Arc<AtomicUsize>) -> Self {
        total.fetch_add(text.len(), Ordering::Relaxed);
        Self { text, total }
    }
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.text
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.total.fetch_sub(self.text.len(), Ordering::Relaxed);
    }
}
