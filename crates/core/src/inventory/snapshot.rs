//! The whole inventory at one moment.

use std::{
    hash::BuildHasher,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
};

use foldhash::HashSet;

use super::{Gauges, Node, Owner, Step, Words};
use crate::hostlist::natural_order;

pub(super) const CHUNK_NODES: usize = 256;

/// The nodes in natural order. A snapshot never changes; its successor shares its untouched chunks.
#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    pub revision: i64,
    id: u64,
    chunks: Vec<Arc<Chunk>>,
    /// For each chunk, how many nodes come before it.
    starts: Vec<usize>,
    count: usize,
    slurm_count: usize,
    gauge_digest: u64,
}

/// Neighbouring nodes: the unit of copying on a change, and of caching in a reply. Never empty.
#[derive(Debug)]
pub struct Chunk {
    id: u64,
    nodes: Vec<Node>,
    /// The distinct lists of partitions and of features that its nodes have, once somebody has asked.
    partitions: OnceLock<HashSet<Words>>,
    features: OnceLock<HashSet<Words>>,
    slurm_count: usize,
    gauge_digest: u64,
}

/// Where a node is, or would be.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Cursor {
    pub chunk: usize,
    pub index: usize,
}

impl Snapshot {
    /// No other snapshot in this process has had it, not even one of the same revision.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn has_slurm_nodes(&self) -> bool {
        self.slurm_count > 0
    }

    pub fn has_partition(&self, name: &String) -> bool {
        self.chunks
            .iter()
            .any(|chunk| chunk.lists(&chunk.partitions, |node| &node.info.partitions, name))
    }

    pub fn has_feature(&self, name: &String) -> bool {
        self.chunks
            .iter()
            .any(|chunk| chunk.lists(&chunk.features, |node| &node.info.features, name))
    }

    /// A snapshot of only these nodes, which are in natural order.
    pub fn of_nodes<'a>(nodes: impl Iterator<Item = &'a Node>) -> Self {
        let mut nodes = nodes.cloned().peekable();
        let mut chunks = Vec::new();
        while nodes.peek().is_some() {
            chunks.push(Chunk::new(nodes.by_ref().take(CHUNK_NODES).collect()));
        }
        Self::of_chunks(chunks, 0)
    }

    /// Equal for equal gauges, and 0 without any.
    pub fn gauge_digest(&self) -> u64 {
        self.gauge_digest
    }

    pub fn chunks(&self) -> &[Arc<Chunk>] {
        &self.chunks
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> + Clone {
        self.chunks.iter().flat_map(|chunk| &chunk.nodes)
    }

    pub fn get(&self, name: &str) -> Option<&Node> {
        self.at(self.seek(name)).filter(|node| &*node.name == name)
    }

    /// The node that has `position` nodes before it.
    pub fn nth(&self, position: usize) -> Option<&Node> {
        let chunk = self
            .starts
            .partition_point(|start| *start <= position)
            .checked_sub(1)?;
        self.at(Cursor {
            chunk,
            index: position - self.starts[chunk],
        })
    }

    /// Looks a name up, at no cost if it is the one at `cursor`, and leaves `cursor` on the next.
    pub(super) fn find(&self, name: &str, cursor: &mut Cursor) -> Option<(Cursor, &Node)> {
        let is_named = |node: &&Node| &*node.name == name;
        if self.at(*cursor).filter(is_named).is_none() && !self.is_gap_before(*cursor, name) {
            *cursor = self.seek(name);
        }

        let found = *cursor;
        let node = self.at(found).filter(is_named)?;

        cursor.index += 1;
        if self.at(*cursor).is_none() {
            *cursor = Cursor {
                chunk: found.chunk + 1,
                index: 0,
            };
        }
        Some((found, node))
    }

    /// Whether `name` sorts between the node at `cursor` and the one before it. In a range of names
    /// that the inventory lacks, all but the first do.
    fn is_gap_before(&self, cursor: Cursor, name: &str) -> bool {
        let previous = match cursor.index.checked_sub(1) {
            Some(index) => self.at(Cursor { index, ..cursor }),
            None => cursor
                .chunk
                .checked_sub(1)
                .and_then(|chunk| self.chunks.get(chunk)?.nodes.last()),
        };

        let is_before_next = self
            .at(cursor)
            .is_none_or(|next| natural_order(name, &next.name).is_lt());
        is_before_next
            && previous.is_none_or(|previous| natural_order(&previous.name, name).is_lt())
    }

    /// Where the first node is that is not before `name`.
    pub(super) fn seek(&self, name: &str) -> Cursor {
        let is_before = |node: &Node| natural_order(&node.name, name).is_lt();
        let chunk = self
            .chunks
            .partition_point(|chunk| chunk.nodes.last().is_some_and(is_before));
        let index = self
            .chunks
            .get(chunk)
            .map_or(0, |chunk| chunk.nodes.partition_point(is_before));
        Cursor { chunk, index }
    }

    fn at(&self, cursor: Cursor) -> Option<&Node> {
        self.chunks.get(cursor.chunk)?.nodes.get(cursor.index)
    }

    /// The snapshot after `steps`, which are in natural order and name no node twice.
    pub fn after(&self, steps: &[Step], revision: i64) -> Self {
        Self::of_chunks(self.chunks_after(steps), revision)
    }

    fn of_chunks(chunks: Vec<Arc<Chunk>>, revision: i64) -> Self {
        let mut starts = Vec::with_capacity(chunks.len());
        let mut count = 0;
        for chunk in &chunks {
            starts.push(count);
            count += chunk.nodes.len();
        }

        Self {
            revision,
            id: next_id(),
            starts,
            count,
            slurm_count: chunks.iter().map(|chunk| chunk.slurm_count).sum(),
            gauge_digest: chunks
                .iter()
                .fold(0, |sum, chunk| chunk.gauge_digest.wrapping_add(sum)),
            chunks,
        }
    }

    fn chunks_after(&self, mut steps: &[Step]) -> Vec<Arc<Chunk>> {
        let last_chunk = self.chunks.len().saturating_sub(1);
        let mut chunks = Vec::with_capacity(self.chunks.len() + 1);
        let mut next_to_copy = 0;

        while let Some(first) = steps.first() {
            let touched = self.seek(&first.name).chunk.min(last_chunk);
            let old_nodes = self
                .chunks
                .get(touched)
                .map_or(&[][..], |chunk| &chunk.nodes);

            // The last chunk takes every name after its own.
            let count = match old_nodes.last() {
                Some(last) if touched < last_chunk => {
                    steps.partition_point(|step| step.name <= last.name)
                }
                _ => steps.len(),
            };

            chunks.extend_from_slice(&self.chunks[next_to_copy..touched]);
            merge(old_nodes, &steps[..count], &mut chunks);
            next_to_copy = touched + 1;
            steps = &steps[count..];
        }

        chunks.extend(self.chunks.iter().skip(next_to_copy).cloned());
        chunks
    }
}

/// Applies steps to one chunk's nodes, and appends the chunks that come of it.
fn merge(old_nodes: &[Node], steps: &[Step], chunks: &mut Vec<Arc<Chunk>>) {
    let mut nodes = Vec::new();
    let mut old_nodes = old_nodes.iter().peekable();

    for step in steps {
        while let Some(node) =
            old_nodes.next_if(|node| node.name != step.name && node.name < step.name)
        {
            nodes.push(node.clone());
        }

        let old_gauges = old_nodes
            .next_if(|node| node.name == step.name)
            .map(|node| node.gauges);
        if let Some(info) = &step.after {
            nodes.push(Node {
                name: step.name.clone(),
                info: info.clone(),
                gauges: step.gauges.or(old_gauges).unwrap_or_default(),
                updated_at: step.updated_at,
            });
        }

        if nodes.len() >= 2 * CHUNK_NODES {
            chunks.push(Chunk::new(nodes.drain(..CHUNK_NODES).collect()));
        }
    }
    nodes.extend(old_nodes.cloned());

    // The rest is shared evenly, so that adding one node to a full chunk leaves no tiny one.
    for chunks_left in (1..=nodes.len().div_ceil(CHUNK_NODES)).rev() {
        let size = nodes.len().div_ceil(chunks_left);
        chunks.push(Chunk::new(nodes.drain(..size).collect()));
    }
}

impl Chunk {
    fn new(nodes: Vec<Node>) -> Arc<Self> {
        let hasher = foldhash::quality::FixedState::default();
        let measured = nodes.iter().filter(|node| node.gauges != Gauges::default());
        let hashes = measured.map(|node| hasher.hash_one((&node.name, node.gauges)));

        Arc::new(Self {
            id: next_id(),
            partitions: OnceLock::new(),
            features: OnceLock::new(),
            gauge_digest: hashes.fold(0, u64::wrapping_add),
            slurm_count: nodes
                .iter()
                .filter(|node| node.info.owner == Owner::Slurm)
                .count(),
            nodes,
        })
    }

    /// No other chunk in this process has had it.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub(super) fn is_all_slurms(&self) -> bool {
        self.slurm_count == self.nodes.len()
    }

    /// Whether some node's list has the name.
    fn lists(
        &self,
        distinct: &OnceLock<HashSet<Words>>,
        list: fn(&Node) -> &Words,
        name: &String,
    ) -> bool {
        let distinct = distinct.get_or_init(|| {
            let mut distinct = HashSet::default();
            for node in &self.nodes {
                distinct.insert(list(node).clone());
            }
            distinct
        });
        distinct.iter().any(|words| words.contains(name))
    }
}

/// Ids start at 1, since 0 is the empty snapshot's.
fn next_id() -> u64 {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    NEXT_ID.fetch_add(1, Ordering::Relaxed)
}
