//! Replies with a record for each node.

use std::sync::Arc;

use wikigate_core::{
    import::csv_rows,
    inventory::{Chunk, Mask, Selection, Snapshot},
    wiki::nodes::{Level, Style},
};

use super::{Cached, Key, Piece, Replies};
use crate::api::{self, FieldSet};

/// A way to print one record for each node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum View {
    Text(Style, Level),
    Json(FieldSet),
    Csv,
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
    pub(super) fn new(
        replies: Replies,
        snapshot: Arc<Snapshot>,
        selection: Selection,
        view: View,
    ) -> Self {
        Self {
            replies,
            snapshot,
            selection,
            view,
        }
    }

    pub fn pieces(self) -> impl Iterator<Item = Piece> + Send {
        (0..self.snapshot.chunks().len()).filter_map(move |index| self.piece(index))
    }

    fn piece(&self, index: usize) -> Option<Piece> {
        let chunk = &self.snapshot.chunks()[index];
        let mask = self.selection.masks()[index];
        if mask.count() == 0 {
            return None;
        }

        let cache = &self.replies.0.cache;
        let key = Key::Chunk(chunk.id(), mask, self.view);
        if let Some(Cached::Piece(piece)) = cache.get(&key) {
            return Some(piece);
        }

        let piece = self.render(chunk, mask);
        cache.insert(key, Cached::Piece(piece.clone()));
        Some(piece)
    }

    /// The text is boxed so that the cache holds no spare capacity.
    fn render(&self, chunk: &Chunk, mask: Mask) -> Piece {
        match self.view {
            View::Text(style, level) => {
                let (text, records) = self
                    .replies
                    .0
                    .printer(style, level)
                    .unfolded(mask.nodes(chunk));
                Piece::wiki_text(text.into_bytes().into_boxed_slice().into(), records)
            }
            View::Json(fields) => {
                let json = api::nodes_json(mask.nodes(chunk), fields);
                Piece::plain(json.into_boxed_slice().into(), mask.count())
            }
            View::Csv => {
                let rows = csv_rows(mask.nodes(chunk)).into_bytes();
                Piece::plain(rows.into_boxed_slice().into(), mask.count())
            }
        }
    }
}
