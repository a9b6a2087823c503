//! A folded reply that is kept up to date by difference.
//!
//! Nodes fold when the text that is printed for them is equal, so nothing can be printed and not
//! compared. A change to one node refolds the two groups that it leaves and joins, and rewrites
//! the pages that hold their records.

mod adjacent;
mod global;
mod page;

use std::{ops::Range, sync::Arc};

pub use page::Page;
use serde::Deserialize;
use utoipa::ToSchema;

use self::page::{PAGE_NODES, Record};
use super::{Info, Memo, Node, Snapshot};
use crate::hostlist::{Folder, Name};

/// Once more than one node in this many has changed, starting afresh is quicker.
const REFOLD_SHARE: usize = 8;
/// What a hostlist can grow by with one more range, apart from the name that starts it.
const RANGE_BYTES: usize = 24;
/// A longer run of names would be written as several ranges.
const MAX_RUN: usize = 1 << 16;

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

/// How a group of nodes is printed.
pub trait RecordForm {
    /// What is printed from a description. `None` leaves the node out.
    fn describe(&self, info: &Info) -> Option<String>;

    /// What is printed from a node's gauges.
    fn gauge(&self, node: &Node) -> Option<u32>;

    /// A group is split before its hostlist is this long.
    fn max_hostlist_bytes(&self) -> usize;

    fn write(&self, group: Group<'_>, out: &mut String);
}

/// Nodes for which the same is printed.
#[derive(Debug, Clone, Copy)]
pub struct Group<'a> {
    pub nodes: &'a str,
    pub count: usize,
    pub description: &'a str,
    pub gauge: Option<u32>,
}

/// 128 bits of the hash of what is printed for a node.
type Key = u128;
const UNLISTED: Key = 0;

/// The records of one snapshot. A node is known by its position in that snapshot.
pub struct Folding {
    fold: Fold,
    snapshot: Arc<Snapshot>,
    /// The positions at which a name is not the next number after the name before it.
    run_starts: Vec<usize>,
    keys: Vec<Key>,
    /// Used for [`Fold::Global`] only.
    kinds: global::Kinds,
    pages: Vec<Arc<Page>>,
}

/// A node whose key has changed.
struct Move {
    position: usize,
    from: Key,
}

/// Records to drop, by the positions of their first nodes, and records to add.
#[derive(Default)]
struct Rewrite {
    dropped: Vec<Range<usize>>,
    added: Vec<Record>,
}

impl Folding {
    pub fn new(fold: Fold) -> Self {
        Self {
            fold,
            snapshot: Arc::default(),
            run_starts: Vec::new(),
            keys: Vec::new(),
            kinds: global::Kinds::default(),
            pages: Vec::new(),
        }
    }

    /// The records, in the order of their first nodes. A page that has not changed stays the same object.
    pub fn pages(&self) -> &[Arc<Page>] {
        &self.pages
    }

    /// Roughly the memory that it takes.
    pub fn bytes(&self) -> usize {
        let text: usize = self.pages.iter().map(|page| page.text().len()).sum();
        text + self.keys.len() * size_of::<Key>() + self.kinds.bytes()
    }

    /// Brings the records to any snapshot, newer or older. `form` must be the same at every call.
    pub fn update(&mut self, snapshot: &Arc<Snapshot>, form: &impl RecordForm) {
        let older = std::mem::replace(&mut self.snapshot, snapshot.clone());
        let mut keyer = Keyer {
            form,
            hashes: Memo::default(),
        };

        let mut moves = Vec::new();
        match snapshot.changes_since(&older) {
            Some(changes) => {
                for (position, old, new) in changes {
                    if !Arc::ptr_eq(&old.info, &new.info) || form.gauge(old) != form.gauge(new) {
                        moves.extend(self.set_key(position, keyer.key(new)));
                    }
                }
            }
            None => {
                self.run_starts = run_starts(snapshot);
                self.keys = snapshot.nodes().map(|node| keyer.key(node)).collect();
                drop(keyer);
                return self.refold(form);
            }
        }

        if moves.len() > self.keys.len() / REFOLD_SHARE {
            self.refold(form);
        } else {
            self.apply(&moves, form);
        }
    }

    fn set_key(&mut self, position: usize, key: Key) -> Option<Move> {
        let from = std::mem::replace(&mut self.keys[position], key);
        (from != key).then_some(Move { position, from })
    }

    fn refold(&mut self, form: &impl RecordForm) {
        self.kinds = global::Kinds::default();
        self.pages = vec![Arc::default(); self.keys.len().div_ceil(PAGE_NODES)];

        let listed = (0..self.keys.len()).filter(|position| self.keys[*position] != UNLISTED);
        let moves: Vec<_> = listed
            .map(|position| Move {
                position,
                from: UNLISTED,
            })
            .collect();
        self.apply(&moves, form);
    }

    /// `moves` are in the order of their positions, and `self.keys` has their new keys.
    fn apply(&mut self, moves: &[Move], form: &impl RecordForm) {
        let names = Names {
            snapshot: &self.snapshot,
            run_starts: &self.run_starts,
            max_bytes: form.max_hostlist_bytes(),
        };

        let rewrite = match self.fold {
            Fold::Global => self.kinds.apply(moves, &self.keys, &names),
            Fold::Adjacent => adjacent::apply(moves, &self.keys, &names),
            Fold::None => one_by_one(moves, &self.keys, &names),
        };
        page::rewrite(&mut self.pages, rewrite, &self.snapshot, form);
    }
}

fn one_by_one(moves: &[Move], keys: &[Key], names: &Names<'_>) -> Rewrite {
    let mut rewrite = Rewrite::default();
    for &Move { position, .. } in moves {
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
    fn key(&mut self, node: &'a Node) -> Key {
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

fn run_starts(snapshot: &Snapshot) -> Vec<usize> {
    let mut starts = Vec::new();
    let mut previous: Option<&Name> = None;
    for (position, node) in snapshot.nodes().enumerate() {
        let has_room = starts
            .last()
            .is_some_and(|start| position - start < MAX_RUN);
        if !has_room
            || !previous.is_some_and(|previous| crate::hostlist::follows(previous, &node.name))
        {
            starts.push(position);
        }
        previous = Some(&node.name);
    }
    starts
}

/// Turns positions into hostlists, at a cost that follows the hostlists' length and not their count.
struct Names<'a> {
    snapshot: &'a Snapshot,
    run_starts: &'a [usize],
    max_bytes: usize,
}

impl Names<'_> {
    /// Adds the records for one group, which are several if its hostlist is too long.
    fn fold(&self, members: impl Iterator<Item = Range<usize>>, records: &mut Vec<Record>) {
        let mut folder = Folder::default();
        let mut first = 0;

        for run in members.flat_map(|span| self.runs(span)) {
            let Some(node) = self.snapshot.nth(run.start) else {
                continue;
            };
            if folder.count() > 0
                && folder.bytes() + node.name.len() + RANGE_BYTES >= self.max_bytes
            {
                records.push(Record::new(first, std::mem::take(&mut folder)));
            }

            if folder.count() == 0 {
                first = run.start;
            }
            folder.push_run(&node.name, run.len());
        }

        if folder.count() > 0 {
            records.push(Record::new(first, folder));
        }
    }

    /// Cuts a span of positions wherever a name does not follow the one before it.
    fn runs(&self, span: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let later = match span.len() {
            1 => &[],
            _ => {
                &self.run_starts[self
                    .run_starts
                    .partition_point(|start| *start <= span.start)..]
            }
        };
        let ends = later
            .iter()
            .copied()
            .take_while(move |start| *start < span.end)
            .chain([span.end]);
        ends.scan(span.start, |start, end| {
            Some(std::mem::replace(start, end)..end)
        })
    }
}
