//! Folding equal nodes wherever they are.

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::{Key, Move, Names, Rewrite, UNLISTED};

/// Roughly what the table takes for each kind.
const KIND_BYTES: usize = 160;

/// The nodes that have each key.
#[derive(Default)]
pub(super) struct Kinds(HashMap<Key, Kind>);

#[derive(Default)]
struct Kind {
    /// Sorted, and neither touching nor overlapping.
    members: Vec<Range<u32>>,
    /// The first position of each of its records.
    record_starts: Vec<u32>,
}

impl Kinds {
    pub fn bytes(&self) -> usize {
        self.0.capacity() * KIND_BYTES
    }

    /// Moves nodes between kinds, and refolds the kinds that gained or lost one.
    pub fn apply(&mut self, moves: &[Move], keys: &[Key], names: &Names<'_>) -> Rewrite {
        let mut touched = HashSet::default();
        for &Move { position, from } in moves {
            if let Some(kind) = self.0.get_mut(&from) {
                kind.remove(position as u32);
                touched.insert(from);
            }

            let to = keys[position];
            if to != UNLISTED {
                self.0.entry(to).or_default().insert(position as u32);
                touched.insert(to);
            }
        }

        let mut rewrite = Rewrite::default();
        for key in touched {
            let Some(kind) = self.0.get_mut(&key) else {
                continue;
            };
            kind.refold(names, &mut rewrite);
            if kind.members.is_empty() {
                self.0.remove(&key);
            }
        }
        rewrite
    }
}

impl Kind {
    fn refold(&mut self, names: &Names<'_>, rewrite: &mut Rewrite) {
        let old_starts = self.record_starts.iter().map(|start| *start as usize);
        rewrite
            .dropped
            .extend(old_starts.map(|start| start..start + 1));

        let known = rewrite.added.len();
        names.fold(
            self.members
                .iter()
                .map(|span| span.start as usize..span.end as usize),
            &mut rewrite.added,
        );
        self.record_starts = rewrite.added[known..]
            .iter()
            .map(|record| record.first as u32)
            .collect();
    }

    fn insert(&mut self, position: u32) {
        let next = self.members.partition_point(|span| span.start <= position);
        let joins_previous = next > 0 && self.members[next - 1].end == position;
        let joins_next = self
            .members
            .get(next)
            .is_some_and(|span| span.start == position + 1);

        match (joins_previous, joins_next) {
            (true, true) => self.members[next - 1].end = self.members.remove(next).end,
            (true, false) => self.members[next - 1].end += 1,
            (false, true) => self.members[next].start -= 1,
            (false, false) => self.members.insert(next, position..position + 1),
        }
    }

    fn remove(&mut self, position: u32) {
        let index = self.members.partition_point(|span| span.end <= position);
        let Some(span) = self.members.get(index).cloned() else {
            return;
        };

        let parts = [span.start..position, position + 1..span.end];
        self.members.splice(
            index..=index,
            parts.into_iter().filter(|part| !part.is_empty()),
        );
    }
}
