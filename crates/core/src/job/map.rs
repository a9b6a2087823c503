//! Jobs by id, in chunks that snapshots share.

use std::{hash::BuildHasher, sync::Arc};

use foldhash::quality::FixedState;

use super::{Job, JobId, JobState};

const MAX_CHUNK_JOBS: usize = 128;

/// A job, with what a pass over all jobs needs to know of it without reading the job itself from memory.
#[derive(Debug, Clone)]
pub struct JobEntry {
    pub id: JobId,
    pub state: JobState,
    /// It is the same for the jobs of one user that name the same partitions.
    pub line: u64,
    pub job: Arc<Job>,
}

impl JobEntry {
    fn new(job: Arc<Job>) -> Self {
        Self {
            id: job.id,
            state: job.state(),
            line: FixedState::default().hash_one((&job.user, &job.request.partitions)),
            job,
        }
    }
}

/// Some neighbouring jobs, in the order of their ids. A chunk is never empty.
#[derive(Debug, Clone)]
pub struct JobChunk(Vec<JobEntry>);

impl JobChunk {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Arc<Job>> {
        self.0.iter().map(|entry| &entry.job)
    }

    pub(super) fn entries(&self) -> &[JobEntry] {
        &self.0
    }

    fn position(&self, id: JobId) -> Result<usize, usize> {
        self.0.binary_search_by_key(&id, |entry| entry.id)
    }
}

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

    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &JobEntry> {
        self.chunks.iter().flat_map(|chunk| &chunk.0)
    }

    /// The jobs with this id or a later one.
    pub fn values_from(&self, first: JobId) -> impl Iterator<Item = &Arc<Job>> {
        let chunks = self.chunks.iter().skip(self.chunk_index(first));
        let jobs = chunks.flat_map(|chunk| chunk.iter());
        jobs.skip_while(move |job| job.id < first)
    }

    /// The job with this id, or the tasks of the array whose bare number it is.
    pub fn covered_by(&self, id: JobId) -> impl Iterator<Item = &Arc<Job>> {
        self.values_from(id)
            .take_while(move |job| id.covers(job.id))
    }

    pub fn get(&self, id: &JobId) -> Option<&Arc<Job>> {
        self.entry(id).map(|entry| &entry.job)
    }

    pub fn entry(&self, id: &JobId) -> Option<&JobEntry> {
        let chunk = self.chunks.get(self.chunk_index(*id))?;
        chunk.0.get(chunk.position(*id).ok()?)
    }

    /// Adds the job, or replaces the one that has its id.
    pub fn insert(&mut self, job: Arc<Job>) {
        let entry = JobEntry::new(job);
        let index = self.chunk_index(entry.id);
        let Some(chunk) = self.chunks.get_mut(index) else {
            self.chunks.push(Arc::new(JobChunk(vec![entry])));
            self.len += 1;
            return;
        };

        let chunk = Arc::make_mut(chunk);
        match chunk.position(entry.id) {
            Ok(at) => chunk.0[at] = entry,
            Err(at) => {
                chunk.0.insert(at, entry);
                self.len += 1;
            }
        }

        if chunk.0.len() > MAX_CHUNK_JOBS {
            let upper_half = JobChunk(chunk.0.split_off(MAX_CHUNK_JOBS / 2));
            self.chunks.insert(index + 1, Arc::new(upper_half));
        }
    }

    pub fn remove(&mut self, id: &JobId) -> Option<Arc<Job>> {
        let index = self.chunk_index(*id);
        let chunk = self.chunks.get_mut(index)?;
        let at = chunk.position(*id).ok()?;

        let removed = Arc::make_mut(chunk).0.remove(at);
        self.len -= 1;
        self.merge_if_small(index);
        Some(removed.job)
    }

    /// Keeps the chunks from dwindling to a job each as their neighbours end.
    fn merge_if_small(&mut self, index: usize) {
        let size = self.chunks[index].0.len();
        let earlier = index
            .checked_sub(1)
            .filter(|&earlier| self.chunks[earlier].0.len() + size <= MAX_CHUNK_JOBS / 2);

        if size == 0 {
            self.chunks.remove(index);
        } else if let Some(earlier) = earlier {
            let small = self.chunks.remove(index);
            let earlier = Arc::make_mut(&mut self.chunks[earlier]);
            earlier.0.extend_from_slice(&small.0);
        }
    }

    /// The chunk that has this id, or that would get it.
    fn chunk_index(&self, id: JobId) -> usize {
        let begins_by = |chunk: &Arc<JobChunk>| chunk.0.first().is_some_and(|first| first.id <= id);
        self.chunks.partition_point(begins_by).saturating_sub(1)
    }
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
