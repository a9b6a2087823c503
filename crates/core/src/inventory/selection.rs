//! The nodes of one snapshot that a filter chooses.

use super::{
    Chunk, Expression, Filter, Info, Node, Operand, Operator, Owner, Snapshot,
    snapshot::{CHUNK_NODES, Cursor},
};
use crate::hostlist::{Hostlist, Run};

/// Looking one name up costs about as much as testing this many nodes against a range.
const TESTS_PER_LOOKUP: usize = 4;

/// Some of one chunk's nodes, a bit each.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Mask([u64; CHUNK_NODES / 64]);

impl Mask {
    fn all_of(chunk: &Chunk) -> Self {
        Self(std::array::from_fn(|word| {
            let bits = chunk.nodes().len().saturating_sub(64 * word).min(64);
            u64::MAX.unbounded_shr(64 - bits as u32)
        }))
    }

    fn of(chunk: &Chunk, mut is_wanted: impl FnMut(&Node) -> bool) -> Self {
        let mut mask = Self::default();
        for (index, node) in chunk.nodes().iter().enumerate() {
            if is_wanted(node) {
                mask.insert(index);
            }
        }
        mask
    }

    fn has(&self, index: usize) -> bool {
        self.0[index / 64] & (1 << (index % 64)) != 0
    }

    fn insert(&mut self, index: usize) {
        self.0[index / 64] |= 1 << (index % 64);
    }

    fn combine(&mut self, operator: Operator, other: Self) {
        for (word, other) in self.0.iter_mut().zip(other.0) {
            match operator {
                Operator::Union => *word |= other,
                Operator::Difference => *word &= !other,
                Operator::Intersection => *word &= other,
                Operator::SymmetricDifference => *word ^= other,
            }
        }
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn nodes(self, chunk: &Chunk) -> impl Iterator<Item = &Node> {
        let indexed = chunk.nodes().iter().enumerate();
        indexed
            .filter(move |(index, _)| self.has(*index))
            .map(|(_, node)| node)
    }
}

/// Some of one snapshot's nodes: a mask for each of its chunks.
#[derive(Debug, Clone)]
pub struct Selection(Vec<Mask>);

impl Selection {
    /// Names that the snapshot lacks are passed over.
    pub fn new(snapshot: &Snapshot, filter: &Filter) -> Self {
        let mut selection = match &filter.nodes {
            Some(hostlist) => Self::named(snapshot, hostlist),
            None => Self::all(snapshot),
        };

        if let Some(expression) = &filter.expression {
            selection.combine(
                Operator::Intersection,
                &Self::evaluate(snapshot, expression),
            );
        }

        // A scheduler asks for all of Slurm's nodes at every poll, and most chunks hold no others.
        let is_by_owner_alone =
            filter.states.is_empty() && filter.partitions.is_empty() && filter.features.is_empty();
        let passes_whole = |chunk: &Chunk| match filter.owner {
            None => is_by_owner_alone,
            Some(owner) => is_by_owner_alone && owner == Owner::Slurm && chunk.is_all_slurms(),
        };

        for (mask, chunk) in selection.0.iter_mut().zip(snapshot.chunks()) {
            if mask.count() > 0 && !passes_whole(chunk) {
                mask.combine(
                    Operator::Intersection,
                    described(chunk, |info| filter.admits(info)),
                );
            }
        }
        selection
    }

    fn none(snapshot: &Snapshot) -> Self {
        Self(vec![Mask::default(); snapshot.chunks().len()])
    }

    fn all(snapshot: &Snapshot) -> Self {
        Self(
            snapshot
                .chunks()
                .iter()
                .map(|chunk| Mask::all_of(chunk))
                .collect(),
        )
    }

    fn evaluate(snapshot: &Snapshot, expression: &Expression) -> Self {
        let matching = |admits: &dyn Fn(&Info) -> bool| {
            Self(
                snapshot
                    .chunks()
                    .iter()
                    .map(|chunk| described(chunk, admits))
                    .collect(),
            )
        };

        let mut selection = Self::none(snapshot);
        for (operator, operand) in &expression.terms {
            let nodes = match operand {
                Operand::Names(hostlist) => Self::named(snapshot, hostlist),
                Operand::All => Self::all(snapshot),
                Operand::Partition(name) => matching(&|info| info.partitions.contains(name)),
                Operand::State(state) => matching(&|info| info.state() == *state),
                Operand::Feature(name) => matching(&|info| info.features.contains(name)),
                Operand::Job(_) => Self::none(snapshot),
            };
            selection.combine(*operator, &nodes);
        }
        selection
    }

    fn combine(&mut self, operator: Operator, other: &Self) {
        for (mask, other) in self.0.iter_mut().zip(&other.0) {
            mask.combine(operator, *other);
        }
    }

    fn named(snapshot: &Snapshot, hostlist: &Hostlist) -> Self {
        let mut selection = Self::none(snapshot);
        let mut cursor = Cursor::default();
        hostlist.for_each_run(|run| selection.add_run(snapshot, run, &mut cursor));
        selection
    }

    /// Tests the nodes between the run's ends, or looks up each of its names, whichever is less work.
    fn add_run(&mut self, snapshot: &Snapshot, run: Run<'_>, cursor: &mut Cursor) {
        if run.count() * TESTS_PER_LOOKUP >= CHUNK_NODES {
            let (first, last) = run.ends();
            let end = snapshot.chunks().len().min(snapshot.seek(&last).chunk + 1);
            let span = snapshot.seek(&first).chunk..end;

            if span.len() * CHUNK_NODES <= run.count() * TESTS_PER_LOOKUP {
                for index in span {
                    let named =
                        Mask::of(&snapshot.chunks()[index], |node| run.contains(&node.name));
                    self.0[index].combine(Operator::Union, named);
                }
                return;
            }
        }

        run.for_each(|name| {
            if let Some((found, _)) = snapshot.find(name, cursor) {
                self.0[found.chunk].insert(found.index);
            }
        });
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(Mask::count).sum()
    }

    /// Keeps `limit` nodes, after the first `offset`.
    pub fn page(&mut self, offset: usize, limit: usize) {
        let wanted = offset..offset.saturating_add(limit);

        let mut before = 0;
        for mask in &mut self.0 {
            let ranks = before..before + mask.count();
            before = ranks.end;
            if wanted.start <= ranks.start && ranks.end <= wanted.end {
                continue;
            }

            let whole = std::mem::take(mask);
            if ranks.end <= wanted.start || wanted.end <= ranks.start {
                continue;
            }

            let indexes = (0..CHUNK_NODES).filter(|index| whole.has(*index));
            for (_, index) in ranks.zip(indexes).filter(|(rank, _)| wanted.contains(rank)) {
                mask.insert(index);
            }
        }
    }

    pub fn masks(&self) -> &[Mask] {
        &self.0
    }

    pub fn nodes<'a>(&self, snapshot: &'a Snapshot) -> impl Iterator<Item = &'a Node> {
        let used = self
            .0
            .iter()
            .zip(snapshot.chunks())
            .filter(|(mask, _)| mask.count() > 0);
        used.flat_map(|(mask, chunk)| mask.nodes(chunk))
    }
}

/// The nodes whose description is admitted. Equal neighbours are judged once.
fn described(chunk: &Chunk, admits: impl Fn(&Info) -> bool) -> Mask {
    let mut last = (std::ptr::null(), false);
    Mask::of(chunk, |node| {
        if !std::ptr::eq(last.0, &*node.info) {
            last = (&raw const *node.info, admits(&node.info));
        }
        last.1
    })
}
