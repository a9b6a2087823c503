//! Jobs by id, in chunks that snapshots share.

use std::sync::Arc;

use super::{Job, JobId};

const MAX_CHUNK_JOBS: usize = 128;

/// Some neighbouring jobs, in the order of their ids. A chunk is never empty.
pub type JobChunk = Vec<Arc<Job>>;

/// A clone shares all chunks, and a change copies only the one that it touches. So whatever was worked out from a chunk
/// holds for as long as the chunk has the same address.
#[derive(Debug, Clone, Default)]
pub struct JobMap {
    chunks: Vec<Arc<JobChunk>>,
    len: usize,
}

impl JobMap {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn chunks(&self) -> &[Arc<JobChunk>] {
        &self.chunks
    }

    pub fn values(&self) -> impl DoubleEndedIterator<Item = &Arc<Job>> {
        self.chunks.iter().flat_map(|chunk| chunk.iter())
    }

    /// The jobs with this id or a later one.
    pub fn values_from(&self, first: JobId) -> impl Iterator<Item = &Arc<Job>> {
        let chunks = self.chunks.iter().skip(self.chunk_index(first));
        let jobs = chunks.flat_map(|chunk| chunk.iter());
        jobs.skip_while(move |job| job.id < first)
    }

    pub fn get(&self, id: &JobId) -> Option<&Arc<Job>> {
        let chunk = self.chunks.get(self.chunk_index(*id))?;
        chunk.get(position(chunk, *id).ok()?)
    }

    /// Adds the job, or replaces the one that has its id.
    pub fn insert(&mut self, job: Arc<Job>) {
        let index = self.chunk_index(job.id);
        let Some(chunk) = self.chunks.get_mut(index) else {
            self.chunks.push(Arc::new(vec![job]));
            self.len += 1;
            return;
        };

        let chunk = Arc::make_mut(chunk);
        match position(chunk, job.id) {
            Ok(at) => chunk[at] = job,
            Err(at) => {
                chunk.insert(at, job);
                self.len += 1;
            }
        }

        if chunk.len() > MAX_CHUNK_JOBS {
            let upper_half = chunk.split_off(MAX_CHUNK_JOBS / 2);
            self.chunks.insert(index + 1, Arc::new(upper_half));
        }
    }

    pub fn remove(&mut self, id: &JobId) -> Option<Arc<Job>> {
        let index = self.chunk_index(*id);
        let chunk = self.chunks.get_mut(index)?;
        let at = position(chunk, *id).ok()?;
        let removed = Arc::make_mut(chunk).remove(at);
        self.len -= 1;

        self.merge_if_small(index);
        Some(removed)
    }

    /// Keeps the chunks from dwindling to a job each as their neighbours end.
    fn merge_if_small(&mut self, index: usize) {
        let size = self.chunks[index].len();
        let earlier = index
            .checked_sub(1)
            .filter(|&earlier| self.chunks[earlier].len() + size <= MAX_CHUNK_JOBS / 2);

        if size == 0 {
            self.chunks.remove(index);
        } else if let Some(earlier) = earlier {
            let small = self.chunks.remove(index);
            Arc::make_mut(&mut self.chunks[earlier]).extend(small.iter().cloned());
        }
    }

    /// The chunk that has this id, or that would get it.
    fn chunk_index(&self, id: JobId) -> usize {
        let begins_by = |chunk: &Arc<JobChunk>| chunk.first().is_some_and(|first| first.id <= id);
        self.chunks.partition_point(begins_by).saturating_sub(1)
    }
}

fn position(chunk: &JobChunk, id: JobId) -> Result<usize, usize> {
    chunk.binary_search_by_key(&id, |job| job.id)
}

impl<J: Into<Arc<Job>>> FromIterator<J> for JobMap {
    fn from_iter<I: IntoIterator<Item = J>>(jobs: I) -> Self {
        let mut map = Self::default();
        for job in jobs {
            map.insert(job.into());
        }
        map
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::job::examples::job;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 30, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn it_holds_what_a_plain_set_does_and_a_clone_never_changes(
            added in prop::collection::vec(0..600_u32, 0..900),
            removed in prop::collection::vec(0..600_u32, 0..1500),
            first in 0..600_u32,
        ) {
            let mut map: JobMap = added.iter().map(|&number| job(number, |_| ())).collect();
            let before = map.clone();
            let mut model = BTreeSet::from_iter(added.iter().copied());

            for number in removed {
                prop_assert_eq!(map.remove(&number.into()).is_some(), model.remove(&number));
            }

            prop_assert_eq!(map.len(), model.len());
            prop_assert!(model.iter().all(|&number| map.get(&number.into()).is_some()));
            prop_assert!(map.values_from(first.into()).map(|job| &job.id.number).eq(model.range(first..)));
            prop_assert!(before.values().map(|job| job.id.number).eq(BTreeSet::from_iter(added)));
        }
    }
}
