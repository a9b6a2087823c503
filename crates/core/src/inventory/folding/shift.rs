//! How the positions of nodes shift when others are added or removed.

use std::ops::Range;

use super::span::cut;

#[derive(Debug, Default)]
pub(super) struct Shift {
    /// The old positions of the nodes that go, in order.
    removed: Vec<usize>,
    /// For each node that comes, in order, the old position that it comes before.
    inserted_before: Vec<usize>,
}

impl Shift {
    /// Nodes are removed and inserted in natural order.
    pub fn remove(&mut self, old_position: usize) {
        self.removed.push(old_position);
    }

    pub fn insert(&mut self, new_position: usize) {
        let old_position = new_position + self.removed.len() - self.inserted_before.len();
        self.inserted_before.push(old_position);
    }

    pub fn count(&self) -> usize {
        self.removed.len() + self.inserted_before.len()
    }

    pub fn removed(&self) -> &[usize] {
        &self.removed
    }

    /// The new position of a node that stays. For one that goes, it is that of the next node.
    pub fn position(&self, old: usize) -> usize {
        let inserted = self.inserted_before.partition_point(|at| *at <= old);
        let removed = self.removed.partition_point(|at| *at < old);
        old + inserted - removed
    }

    /// Whether a node comes or goes within a span of old positions, or at one of its ends.
    pub fn touches(&self, span: Range<usize>) -> bool {
        [&self.removed, &self.inserted_before]
            .into_iter()
            .any(|all| {
                let next = all.get(all.partition_point(|at| *at < span.start));
                next.is_some_and(|at| *at <= span.end)
            })
    }

    /// The new positions of a span of nodes that all stay, which new nodes cut into parts.
    pub fn span(&self, old: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let parts = cut(old, &self.inserted_before);
        parts.filter(|part| !part.is_empty()).map(|part| {
            let start = self.position(part.start);
            start..start + part.len()
        })
    }

    /// The new positions, in order, of the nodes that have come or have got another neighbour.
    pub fn neighbourhood(&self, node_count: usize) -> Vec<usize> {
        let inserted = self
            .inserted_before
            .iter()
            .enumerate()
            .flat_map(|(count, before)| {
                let position = before + count - self.removed.partition_point(|at| at < before);
                position.saturating_sub(1)..position + 2
            });
        let removed = self.removed.iter().flat_map(|old| {
            let next = self.position(*old);
            next.saturating_sub(1)..next + 1
        });

        let mut positions: Vec<_> = inserted.chain(removed).collect();
        positions.retain(|position| *position < node_count);
        positions.sort_unstable();
        positions.dedup();
        positions
    }

    /// Moves a value for each node to that node's new position. New nodes get `blank`.
    pub fn apply_to<T: Copy>(&self, values: &mut Vec<T>, blank: T) {
        let count = values.len() + self.inserted_before.len() - self.removed.len();
        let mut shifted = Vec::with_capacity(count);

        let mut start = 0;
        for end in self.removed.iter().copied().chain([values.len()]) {
            for part in self.span(start..end) {
                shifted.resize(part.start, blank);
                shifted.extend_from_slice(&values[start..start + part.len()]);
                start += part.len();
            }
            start = end + 1;
        }

        shifted.resize(count, blank);
        *values = shifted;
    }
}
