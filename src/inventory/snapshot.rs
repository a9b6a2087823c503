use std::{
    hash::BuildHasher,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use super::{Gauges, Node, Step};
use crate::hostlist::natural_order;

pub(super) const CHUNK_NODES: usize = 256;

/// The whole inventory at one moment, in natural order. It never changes; its successor shares its untouched chunks.
#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    pub revision: i64,
    chunks: Vec<Arc<Chunk>>,
    count: usize,
    gauge_digest: u64,
}

/// Neighbouring nodes: the unit of copying on a change, and of caching in a reply. Never empty.
#[derive(Debug)]
pub struct Chunk {
    id: u64,
    nodes: Vec<Node>,
    gauge_digest: u64,
}

/// The index of a chunk, and of a node in it.
pub(super) type Place = (usize, usize);

impl Snapshot {
    pub fn count(&self) -> usize {
        self.count
    }

    /// Equal for equal gauges, and 0 without any.
    pub fn gauge_digest(&self) -> u64 {
        self.gauge_digest
    }

    pub fn chunks(&self) -> &[Arc<Chunk>] {
        &self.chunks
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.chunks.iter().flat_map(|chunk| &chunk.nodes)
    }

    pub fn get(&self, name: &str) -> Option<&Node> {
        self.at(self.seek(name)).filter(|node| &*node.name == name)
    }

    /// Looks a name up, at no cost if it is the one at `cursor`, and leaves `cursor` on the next.
    pub(super) fn find(&self, name: &str, cursor: &mut Place) -> Option<(Place, &Node)> {
        let is_named = |node: &&Node| &*node.name == name;
        if self.at(*cursor).filter(is_named).is_none() {
            *cursor = self.seek(name);
        }
        let (place, node) = (*cursor, self.at(*cursor).filter(is_named)?);
        *cursor =
            if place.1 + 1 < self.chunks[place.0].nodes.len() { (place.0, place.1 + 1) } else { (place.0 + 1, 0) };
        Some((place, node))
    }

    /// The place of the first node that is not before `name`.
    pub(super) fn seek(&self, name: &str) -> Place {
        let before = |node: &Node| natural_order(&node.name, name).is_lt();
        let chunk = self.chunks.partition_point(|chunk| chunk.nodes.last().is_some_and(before));
        (chunk, self.chunks.get(chunk).map_or(0, |chunk| chunk.nodes.partition_point(before)))
    }

    fn at(&self, (chunk, index): Place) -> Option<&Node> {
        self.chunks.get(chunk)?.nodes.get(index)
    }

    /// The snapshot after `steps`, which are in natural order and name no node twice.
    pub fn after(&self, mut steps: &[Step], revision: i64) -> Self {
        let mut chunks = Vec::with_capacity(self.chunks.len() + 1);
        let mut copied = 0;
        while let Some(first) = steps.first() {
            let index = self.seek(&first.name).0.min(self.chunks.len().saturating_sub(1));
            let old = self.chunks.get(index).map_or(&[][..], |chunk| &chunk.nodes);
            let inside = match old.last() {
                Some(last) if index + 1 < self.chunks.len() => steps.partition_point(|step| step.name <= last.name),
                _ => steps.len(),
            };
            chunks.extend_from_slice(&self.chunks[copied..index]);
            merge(old, &steps[..inside], &mut chunks);
            (copied, steps) = (index + 1, &steps[inside..]);
        }
        chunks.extend(self.chunks.iter().skip(copied).cloned());
        let count = chunks.iter().map(|chunk| chunk.nodes.len()).sum();
        let gauge_digest = chunks.iter().fold(0u64, |sum, chunk| sum.wrapping_add(chunk.gauge_digest));
        Self { revision, chunks, count, gauge_digest }
    }
}

fn merge(old: &[Node], steps: &[Step], chunks: &mut Vec<Arc<Chunk>>) {
    let mut nodes = Vec::new();
    let mut old = old.iter().peekable();
    for step in steps {
        while let Some(node) = old.next_if(|node| node.name != step.name && node.name < step.name) {
            nodes.push(node.clone());
        }
        let before = old.next_if(|node| node.name == step.name);
        nodes.extend(step.after.clone().map(|info| Node {
            name: step.name.clone(),
            info,
            gauges: step.gauges.or(before.map(|node| node.gauges)).unwrap_or_default(),
            updated_at: step.updated_at,
        }));
        if nodes.len() >= 2 * CHUNK_NODES {
            chunks.push(Chunk::new(nodes.drain(..CHUNK_NODES).collect()));
        }
    }
    nodes.extend(old.cloned());
    for left in (1..=nodes.len().div_ceil(CHUNK_NODES)).rev() {
        chunks.push(Chunk::new(nodes.drain(..nodes.len().div_ceil(left)).collect()));
    }
}

impl Chunk {
    fn new(nodes: Vec<Node>) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let hasher = foldhash::quality::FixedState::default();
        let measured = nodes.iter().filter(|node| node.gauges != Gauges::default());
        let gauge_digest =
            measured.fold(0u64, |sum, node| sum.wrapping_add(hasher.hash_one((&node.name, node.gauges))));
        Arc::new(Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), nodes, gauge_digest })
    }

    /// No other chunk in this process has had it.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }
}
