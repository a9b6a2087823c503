//! Folding equal nodes wherever they are.

use std::ops::Range;

use foldhash::HashMap;

use super::{
    names::Names,
    record::{Key, Move, Rewrite, UNLISTED},
    shift::Shift,
};

/// Roughly what a group of several nodes takes beside its place in the table.
const GROUP_BYTES: usize = 160;

/// The nodes that have each key.
#[derive(Default)]
pub(super) struct Groups {
    /// The position of each node that is alone with its key, as all are where all differ.
    alone: HashMap<Key, u32>,
    several: HashMap<Key, Members>,
}

#[derive(Default)]
struct Members {
    /// Sorted, and neither touching nor overlapping.
    spans: Vec<Range<u32>>,
    /// The first position of each of their records.
    record_starts: Vec<u32>,
    /// The records no longer show the spans.
    has_changed: bool,
}

impl Groups {
    pub fn bytes(&self) -> usize {
        self.alone.capacity() * size_of::<(Key, u32)>() + self.several.capacity() * GROUP_BYTES
    }

    /// Moves nodes between groups, and refolds the groups that gained or lost one.
    pub fn apply(
        &mut self,
        moves: impl Iterator<Item = Move> + Clone,
        keys: &[Key],
        names: &Names<'_>,
    ) -> Rewrite {
        let mut rewrite = Rewrite::default();
        for Move { position, from } in moves.clone() {
            self.leave(from, position, &mut rewrite);
            self.join(keys[position], position, &mut rewrite);
        }

        for Move { position, from } in moves {
            if self.alone.contains_key(&keys[position]) {
                names.fold(std::iter::once(position..position + 1), &mut rewrite.added);
            }
            self.refold(from, names, &mut rewrite);
            self.refold(keys[position], names, &mut rewrite);
        }
        rewrite
    }

    fn leave(&mut self, key: Key, position: usize, rewrite: &mut Rewrite) {
        if let Some(members) = self.several.get_mut(&key) {
            members.remove(position as u32);
            members.has_changed = true;
        } else if self.alone.remove(&key).is_some() {
            rewrite.dropped.push(position..position + 1);
        }
    }

    fn join(&mut self, key: Key, position: usize, rewrite: &mut Rewrite) {
        if key == UNLISTED {
            return;
        }

        if let Some(members) = self.several.get_mut(&key) {
            members.insert(position as u32);
            members.has_changed = true;
        } else if let Some(other) = self.alone.remove(&key) {
            rewrite.dropped.push(other as usize..other as usize + 1);

            let members = self.several.entry(key).or_default();
            members.insert(other);
            members.insert(position as u32);
            members.has_changed = true;
        } else {
            self.alone.insert(key, position as u32);
        }
    }

    fn refold(&mut self, key: Key, names: &Names<'_>, rewrite: &mut Rewrite) {
        let members = self.several.get_mut(&key);
        let Some(members) = members.filter(|members| members.has_changed) else {
            return;
        };

        members.refold(names, rewrite);
        if members.spans.is_empty() {
            self.several.remove(&key);
        }
    }

    /// The nodes that the shift removes have left their groups.
    pub fn shift(&mut self, shift: &Shift) {
        for position in self.alone.values_mut() {
            *position = shift.position(*position as usize) as u32;
        }
        for members in self.several.values_mut() {
            members.shift(shift);
        }
    }
}

impl Members {
    fn positions(&self) -> impl Iterator<Item = Range<usize>> {
        let spans = self.spans.iter();
        spans.map(|span| span.start as usize..span.end as usize)
    }

    fn refold(&mut self, names: &Names<'_>, rewrite: &mut Rewrite) {
        let old_starts = self.record_starts.iter().map(|start| *start as usize);
        rewrite
            .dropped
            .extend(old_starts.map(|start| start..start + 1));

        let known = rewrite.added.len();
        names.fold(self.positions(), &mut rewrite.added);
        self.record_starts = rewrite.added[known..]
            .iter()
            .map(|record| record.first as u32)
            .collect();
        self.has_changed = false;
    }

    fn shift(&mut self, shift: &Shift) {
        let mut spans: Vec<Range<u32>> = Vec::with_capacity(self.spans.len());
        for part in self.positions().flat_map(|span| shift.span(span)) {
            let part = part.start as u32..part.end as u32;
            match spans.last_mut() {
                Some(last) if last.end == part.start => last.end = part.end,
                _ => spans.push(part),
            }
        }
        self.spans = spans;

        for start in &mut self.record_starts {
            *start = shift.position(*start as usize) as u32;
        }
    }

    fn insert(&mut self, position: u32) {
        let next = self.spans.partition_point(|span| span.start <= position);
        let joins_previous = next > 0 && self.spans[next - 1].end == position;
        let joins_next = self
            .spans
            .get(next)
            .is_some_and(|span| span.start == position + 1);

        match (joins_previous, joins_next) {
            (true, true) => self.spans[next - 1].end = self.spans.remove(next).end,
            (true, false) => self.spans[next - 1].end += 1,
            (false, true) => self.spans[next].start -= 1,
            (false, false) => self.spans.insert(next, position..position + 1),
        }
    }

    fn remove(&mut self, position: u32) {
        let index = self.spans.partition_point(|span| span.end <= position);
        let Some(span) = self.spans.get(index).cloned() else {
            return;
        };

        let parts = [span.start..position, position + 1..span.end];
        self.spans.splice(
            index..=index,
            parts.into_iter().filter(|part| !part.is_empty()),
        );
    }
}
