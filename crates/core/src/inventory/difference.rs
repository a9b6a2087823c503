//! How two snapshots differ, at a cost that follows the chunks that they do not share.

use std::sync::Arc;

use super::{Chunk, Node, Snapshot};

/// One node that differs. Each side has the node's position in that snapshot.
#[derive(Debug, Clone, Copy)]
pub struct Difference<'a> {
    /// `None` for a node that was added.
    pub old: Option<(usize, &'a Node)>,
    /// `None` for a node that was removed.
    pub new: Option<(usize, &'a Node)>,
}

impl<'a> Difference<'a> {
    /// The nodes that were added, removed or changed, in natural order.
    pub fn between(older: &'a Snapshot, newer: &'a Snapshot) -> impl Iterator<Item = Self> {
        let mut old = Walk::new(older);
        let mut new = Walk::new(newer);
        std::iter::from_fn(move || next_difference(&mut old, &mut new))
    }

    /// Whether the node is on both sides, and differs in its gauges alone.
    pub fn is_only_of_gauges(&self) -> bool {
        let both = self.old.zip(self.new);
        both.is_some_and(|((_, old), (_, new))| Arc::ptr_eq(&old.info, &new.info))
    }
}

fn next_difference<'a>(old: &mut Walk<'a>, new: &mut Walk<'a>) -> Option<Difference<'a>> {
    loop {
        while old.starts_chunk_with(new) {
            old.skip_chunk();
            new.skip_chunk();
        }

        // Equality is much cheaper than natural order, and most names are equal.
        let (takes_old, takes_new) = match (old.peek(), new.peek()) {
            (None, None) => return None,
            (Some(before), Some(after)) if before.name == after.name => {
                if Arc::ptr_eq(&before.info, &after.info) && before.gauges == after.gauges {
                    old.take();
                    new.take();
                    continue;
                }
                (true, true)
            }
            (Some(before), Some(after)) => {
                let was_removed = before.name < after.name;
                (was_removed, !was_removed)
            }
            (before, after) => (before.is_some(), after.is_some()),
        };

        return Some(Difference {
            old: takes_old.then(|| old.take()).flatten(),
            new: takes_new.then(|| new.take()).flatten(),
        });
    }
}

/// A place among the nodes of one snapshot.
struct Walk<'a> {
    /// The chunk that the place is in, and those after it.
    chunks: &'a [Arc<Chunk>],
    index: usize,
    position: usize,
}

impl<'a> Walk<'a> {
    fn new(snapshot: &'a Snapshot) -> Self {
        Self {
            chunks: snapshot.chunks(),
            index: 0,
            position: 0,
        }
    }

    fn starts_chunk_with(&self, other: &Self) -> bool {
        let both = self.chunks.first().zip(other.chunks.first());
        self.index == 0 && other.index == 0 && both.is_some_and(|(a, b)| Arc::ptr_eq(a, b))
    }

    fn skip_chunk(&mut self) {
        if let Some(chunk) = self.chunks.split_off_first() {
            self.position += chunk.nodes().len() - self.index;
            self.index = 0;
        }
    }

    fn peek(&self) -> Option<&'a Node> {
        self.chunks.first()?.nodes().get(self.index)
    }

    fn take(&mut self) -> Option<(usize, &'a Node)> {
        let taken = (self.position, self.peek()?);
        self.index += 1;
        self.position += 1;

        if self.peek().is_none() {
            self.skip_chunk();
        }
        Some(taken)
    }
}
