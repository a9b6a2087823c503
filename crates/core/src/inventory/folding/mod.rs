//! A folded reply that is kept up to date by difference.
//!
//! Nodes fold when the text that is printed for them is equal, so nothing can be printed and not
//! compared. A change to one node refolds the two groups that it leaves and joins, and rewrites
//! the pages that hold their records. A node is unlisted before it is removed, and a new one is
//! unlisted at first, so the positions can shift in between while all the text stays as it is.

mod adjacent;
mod global;
mod names;
mod page;
mod record;
mod shift;
mod span;

use std::sync::Arc;

pub use page::Page;
pub use record::{Group, RecordForm};
use serde::Deserialize;
use utoipa::ToSchema;

use self::{
    names::{Names, RunStarts},
    page::Pages,
    record::{Key, Move, Rewrite, UNLISTED},
    shift::Shift,
};
use super::{Difference, Memo, Node, Snapshot};

/// Once more than one node in this many has changed, starting afresh is quicker.
const REFOLD_SHARE: usize = 8;
/// Where all nodes differ, a memory of more of their descriptions would only take room.
const MAX_REMEMBERED: usize = 1 << 16;

/// Which equal nodes share a record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Fold {
    /// All of them, wherever they are.
    #[default]
    Global,
    /// Neighbours only, which keeps the order of nodes.
    Adjacent,
    None,
}

/// The records of one snapshot. A node is known by its position in that snapshot.
pub struct Folding {
    fold: Fold,
    snapshot: Arc<Snapshot>,
    run_starts: RunStarts,
    keys: Vec<Key>,
    /// Used for [`Fold::Global`] only.
    groups: global::Groups,
    pages: Pages,
}

impl Folding {
    pub fn new(fold: Fold) -> Self {
        Self {
            fold,
            snapshot: Arc::default(),
            run_starts: RunStarts::default(),
            keys: Vec::new(),
            groups: global::Groups::default(),
            pages: Pages::default(),
        }
    }

    /// The records, in the order of their first nodes. A page that has not changed stays the same object.
    pub fn pages(&self) -> &[Arc<Page>] {
        self.pages.all()
    }

    /// Roughly the memory that it takes.
    pub fn bytes(&self) -> usize {
        let text: usize = self.pages().iter().map(|page| page.text().len()).sum();
        text + self.keys.len() * size_of::<Key>() + self.groups.bytes()
    }

    /// Brings the records to any snapshot, newer or older. `form` must be the same at every call.
    pub fn update(&mut self, snapshot: &Arc<Snapshot>, form: &impl RecordForm) {
        if self.keys.is_empty() {
            let mut keyer = Keyer::new(form);
            self.keys = snapshot.nodes().map(|node| keyer.key(node)).collect();
            self.run_starts = RunStarts::of(snapshot);
            self.snapshot = snapshot.clone();
            return self.refold(form);
        }

        let (shift, new_keys) = self.compare(snapshot, form);
        let is_large = shift.count() + new_keys.len() > self.keys.len() / REFOLD_SHARE;
        if is_large {
            self.clear_records();
        }

        let mut moves = Vec::new();
        if shift.count() > 0 {
            if !is_large {
                self.unlist(shift.removed(), form);
            }
            moves = self.shift(&shift, snapshot);
        }
        self.snapshot = snapshot.clone();

        for (position, key) in new_keys {
            let from = std::mem::replace(&mut self.keys[position], key);
            moves.push(Move { position, from });
        }

        if is_large || self.pages.have_outgrown(self.keys.len()) {
            drop(moves);
            return self.refold(form);
        }

        // A neighbour that has also changed has two moves, and both have its old key.
        moves.sort_by_key(|node| node.position);
        moves.dedup_by_key(|node| node.position);
        self.apply(moves.into_iter(), form);
    }

    /// How positions shift on the way to `snapshot`, and the keys that are new there.
    fn compare(&self, snapshot: &Snapshot, form: &impl RecordForm) -> (Shift, Vec<(usize, Key)>) {
        let mut keyer = Keyer::new(form);
        let mut shift = Shift::default();
        let mut new_keys = Vec::new();

        for difference in Difference::between(&self.snapshot, snapshot) {
            match (difference.old, difference.new) {
                (Some((old_position, old)), Some((position, new))) => {
                    if difference.is_only_of_gauges() && form.gauge(old) == form.gauge(new) {
                        continue;
                    }

                    let key = keyer.key(new);
                    if key != self.keys[old_position] {
                        new_keys.push((position, key));
                    }
                }
                (None, Some((position, new))) => {
                    shift.insert(position);
                    new_keys.push((position, keyer.key(new)));
                }
                (Some((old_position, _)), None) => shift.remove(old_position),
                (None, None) => {}
            }
        }
        (shift, new_keys)
    }

    fn unlist(&mut self, positions: &[usize], form: &impl RecordForm) {
        let unlist = |&position: &usize| {
            let from = std::mem::replace(&mut self.keys[position], UNLISTED);
            Move { position, from }
        };

        let moves: Vec<_> = positions.iter().map(unlist).collect();
        self.apply(moves.into_iter(), form);
    }

    /// Returns the nodes that have other neighbours now, since their hostlists may be split elsewhere.
    fn shift(&mut self, shift: &Shift, snapshot: &Snapshot) -> Vec<Move> {
        let neighbourhood = shift.neighbourhood(snapshot.count());

        self.pages.shift(shift, self.keys.len());
        self.groups.shift(shift);
        self.run_starts.shift(shift, &neighbourhood, snapshot);
        shift.apply_to(&mut self.keys, UNLISTED);

        let stay = |position: usize| Move {
            position,
            from: self.keys[position],
        };
        neighbourhood.into_iter().map(stay).collect()
    }

    fn clear_records(&mut self) {
        self.groups = global::Groups::default();
        self.pages = Pages::default();
    }

    fn refold(&mut self, form: &impl RecordForm) {
        self.clear_records();
        self.pages = Pages::blank(self.keys.len());

        let from = UNLISTED;
        let moves = (0..self.keys.len()).map(|position| Move { position, from });
        self.apply(moves, form);
    }

    /// `moves` are in the order of their positions, and `self.keys` has their new keys.
    fn apply(&mut self, moves: impl Iterator<Item = Move> + Clone, form: &impl RecordForm) {
        let names = Names {
            snapshot: &self.snapshot,
            run_starts: &self.run_starts,
            max_bytes: form.max_hostlist_bytes(),
        };

        let rewrite = match self.fold {
            Fold::Global => self.groups.apply(moves, &self.keys, &names),
            Fold::Adjacent => adjacent::apply(moves, &self.keys, &names),
            Fold::None => one_by_one(moves, &self.keys, &names),
        };
        self.pages.rewrite(rewrite, &self.snapshot, form);
    }
}

fn one_by_one(moves: impl Iterator<Item = Move>, keys: &[Key], names: &Names<'_>) -> Rewrite {
    let mut rewrite = Rewrite::default();
    for Move { position, .. } in moves {
        let alone = position..position + 1;
        rewrite.dropped.push(alone.clone());
        if keys[position] != UNLISTED {
            names.fold(std::iter::once(alone), &mut rewrite.added);
        }
    }
    rewrite
}

/// Works out keys, and prints each distinct description once.
struct Keyer<'a, F> {
    form: &'a F,
    hashes: Memo<'a, Option<Key>>,
}

impl<'a, F: RecordForm> Keyer<'a, F> {
    fn new(form: &'a F) -> Self {
        let hashes = Memo::default();
        Self { form, hashes }
    }

    fn key(&mut self, node: &'a Node) -> Key {
        if self.hashes.count() == MAX_REMEMBERED {
            self.hashes = Memo::default();
        }

        let hash = self.hashes.get(&node.info, |info| {
            let hash = blake3::hash(self.form.describe(info)?.as_bytes());
            Some(Key::from_le_bytes(*hash.as_bytes().first_chunk()?))
        });

        let gauge = self
            .form
            .gauge(node)
            .map_or(0, |gauge| Key::from(gauge) + 1);
        hash.map_or(UNLISTED, |hash| hash ^ gauge)
    }
}
