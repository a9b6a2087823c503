use super::{Chunk, Info, Memo, Node, Owner, Snapshot, State, snapshot::CHUNK_NODES};
use crate::hostlist::{Hostlist, Run};

/// Which nodes a reader wants. A node must have one of the states, one of the partitions, and every feature.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Filter {
    pub nodes: Option<Hostlist>,
    pub states: Vec<State>,
    pub partitions: Vec<String>,
    pub features: Vec<String>,
    pub owner: Option<Owner>,
}

impl Filter {
    fn admits(&self, info: &Info) -> bool {
        self.owner.is_none_or(|owner| owner == info.owner)
            && (self.states.is_empty() || self.states.contains(&info.state()))
            && (self.partitions.is_empty()
                || self
                    .partitions
                    .iter()
                    .any(|name| info.partitions.contains(name)))
            && self
                .features
                .iter()
                .all(|feature| info.features.contains(feature))
    }

    /// Roughly the memory that it takes.
    pub fn bytes(&self) -> usize {
        let words: usize = self
            .partitions
            .iter()
            .chain(&self.features)
            .map(|word| word.len() + 48)
            .sum();
        words + self.states.len() + self.nodes.as_ref().map_or(0, |nodes| nodes.as_str().len())
    }
}

/// Some of one chunk's nodes, a bit each.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Mask([u64; CHUNK_NODES / 64]);

impl Mask {
    fn first(count: usize) -> Self {
        Self(std::array::from_fn(|word| {
            u64::MAX.unbounded_shr(64 - count.saturating_sub(64 * word).min(64) as u32)
        }))
    }

    fn has(&self, index: usize) -> bool {
        self.0[index / 64] & (1 << (index % 64)) != 0
    }

    fn set(&mut self, index: usize, on: bool) {
        let word = &mut self.0[index / 64];
        *word = *word & !(1 << (index % 64)) | u64::from(on) << (index % 64);
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn nodes(self, chunk: &Chunk) -> impl Iterator<Item = &Node> {
        chunk
            .nodes()
            .iter()
            .enumerate()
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
        let chunks = snapshot.chunks();
        let mut selection = Self(vec![Mask::default(); chunks.len()]);
        match &filter.nodes {
            Some(hostlist) => hostlist.for_each_run(|run| selection.add(snapshot, run)),
            None => {
                selection.0 = chunks
                    .iter()
                    .map(|chunk| Mask::first(chunk.nodes().len()))
                    .collect()
            }
        }
        if filter.owner.is_some()
            || !(filter.states.is_empty()
                && filter.partitions.is_empty()
                && filter.features.is_empty())
        {
            let mut admitted = Memo::default();
            for (mask, chunk) in selection
                .0
                .iter_mut()
                .zip(chunks)
                .filter(|(mask, _)| mask.count() > 0)
            {
                for (index, node) in chunk.nodes().iter().enumerate() {
                    mask.set(
                        index,
                        mask.has(index) && *admitted.get(&node.info, |info| filter.admits(info)),
                    );
                }
            }
        }
        selection
    }

    /// Tests the nodes between the run's ends, or looks up each of its names, whichever is less work.
    fn add(&mut self, snapshot: &Snapshot, run: Run<'_>) {
        if run.count() >= CHUNK_NODES / 4 {
            let (first, last) = run.ends();
            let span = snapshot.seek(&first).chunk
                ..snapshot.chunks().len().min(snapshot.seek(&last).chunk + 1);
            if span.len() * CHUNK_NODES <= 16 * run.count() {
                for (mask, chunk) in self
                    .0
                    .iter_mut()
                    .zip(snapshot.chunks())
                    .take(span.end)
                    .skip(span.start)
                {
                    for (index, node) in chunk.nodes().iter().enumerate() {
                        mask.set(index, mask.has(index) || run.contains(&node.name));
                    }
                }
                return;
            }
        }
        let mut cursor = super::snapshot::Cursor::default();
        run.for_each(|name| {
            if let Some((super::snapshot::Cursor { chunk, index }, _)) =
                snapshot.find(name, &mut cursor)
            {
                self.0[chunk].set(index, true);
            }
        });
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(Mask::count).sum()
    }

    /// Keeps `limit` nodes, after the first `offset`.
    pub fn page(&mut self, offset: usize, limit: usize) {
        let (wanted, mut seen) = (offset..offset.saturating_add(limit), 0);
        for mask in &mut self.0 {
            let end = seen + mask.count();
            if end <= wanted.start || seen >= wanted.end {
                *mask = Mask::default();
            } else if seen < wanted.start || end > wanted.end {
                let whole = *mask;
                for (rank, index) in (0..CHUNK_NODES)
                    .filter(|index| whole.has(*index))
                    .enumerate()
                {
                    mask.set(index, wanted.contains(&(seen + rank)));
                }
            }
            seen = end;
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
