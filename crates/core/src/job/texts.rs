//! The text of every job in one form, kept so that a listing costs only what has changed.
//!
//! What depends on the time or on the reader is left as a gap, which is filled as the text is sent.

use std::{
    ptr,
    sync::{Arc, Weak},
};

use bytes::Bytes;

use super::{Job, JobChunk, JobEntry, JobId, JobList, Omissions, Site};

/// A way of writing jobs. A job's text may depend on the job, on the site, and on why Maui is not offered the job.
pub trait Form {
    type Gap: Clone;
    /// Whatever is worth keeping about the text between two gaps.
    type Digest;

    /// Appends the job's text, or nothing for a job that is not listed.
    fn write(&self, job: &Job, jobs: &JobList, draft: &mut Draft<Self::Gap>);

    fn digest(text: &[u8]) -> Self::Digest;
}

/// Text with gaps, each of which has its offset.
pub struct Draft<G> {
    pub text: Vec<u8>,
    gaps: Vec<(usize, G)>,
}

impl<G> Draft<G> {
    pub fn push(&mut self, text: &str) {
        self.text.extend_from_slice(text.as_bytes());
    }

    pub fn leave_gap(&mut self, gap: G) {
        self.gaps.push((self.text.len(), gap));
    }
}

/// The text of some jobs.
pub struct Piece<F: Form> {
    /// How many of the jobs are listed.
    pub records: usize,
    text: Bytes,
    gaps: Vec<(usize, F::Gap)>,
    /// One for the text before each gap, and one for the rest.
    digests: Vec<F::Digest>,
    spans: Vec<Span>,
}

/// Where one job's text and gaps end.
struct Span {
    id: JobId,
    /// It keeps the job's address from being given to another.
    job: Weak<Job>,
    text_end: usize,
    gaps_end: usize,
}

impl<F: Form> Piece<F> {
    /// Writes the jobs anew.
    pub fn of<'j>(form: &F, entries: impl Iterator<Item = &'j JobEntry>, jobs: &JobList) -> Self {
        Self::build(entries, 0, |entry, draft| {
            form.write(&entry.job, jobs, draft)
        })
    }

    fn build<'j>(
        entries: impl Iterator<Item = &'j JobEntry>,
        expected_bytes: usize,
        mut write: impl FnMut(&JobEntry, &mut Draft<F::Gap>),
    ) -> Self {
        let mut draft = Draft {
            text: Vec::with_capacity(expected_bytes),
            gaps: Vec::new(),
        };
        let mut records = 0;
        let mut spans = Vec::new();
        for entry in entries {
            let start = draft.text.len();
            write(entry, &mut draft);

            records += usize::from(draft.text.len() > start);
            spans.push(Span {
                id: entry.id,
                job: Arc::downgrade(&entry.job),
                text_end: draft.text.len(),
                gaps_end: draft.gaps.len(),
            });
        }

        let mut piece = Self {
            records,
            text: draft.text.into_boxed_slice().into(),
            gaps: draft.gaps,
            digests: Vec::new(),
            spans,
        };
        piece.digests = piece.stretches().map(|(text, _)| F::digest(text)).collect();
        piece
    }

    /// The length and the digest of each stretch of text, with the gap that follows it.
    pub fn outline(&self) -> impl Iterator<Item = (usize, &F::Digest, Option<&F::Gap>)> {
        let stretches = self.stretches().zip(&self.digests);
        stretches.map(|((text, gap), digest)| (text.len(), digest, gap))
    }

    /// The whole text. It is not copied unless it has gaps.
    pub fn filled(&self, mut fill: impl FnMut(&F::Gap, &mut Vec<u8>)) -> Bytes {
        const USUAL_GAP_BYTES: usize = 10;
        if self.gaps.is_empty() {
            return self.text.clone();
        }

        let mut filled = Vec::with_capacity(self.text.len() + self.gaps.len() * USUAL_GAP_BYTES);
        for (text, gap) in self.stretches() {
            filled.extend_from_slice(text);
            if let Some(gap) = gap {
                fill(gap, &mut filled);
            }
        }
        filled.into()
    }

    fn stretches(&self) -> impl Iterator<Item = (&[u8], Option<&F::Gap>)> {
        let ends = self.gaps.iter().map(|(at, gap)| (*at, Some(gap)));
        let mut start = 0;
        ends.chain([(self.text.len(), None)])
            .map(move |(end, gap)| {
                let text = &self.text[start..end];
                start = end;
                (text, gap)
            })
    }

    /// Appends a job's text, if this piece has it for just this state of the job.
    fn copy_job(&self, entry: &JobEntry, draft: &mut Draft<F::Gap>) -> Option<()> {
        let found = self.spans.binary_search_by_key(&entry.id, |span| span.id);
        let index = found.ok()?;
        let span = &self.spans[index];
        if !ptr::eq(span.job.as_ptr(), &*entry.job) {
            return None;
        }

        let before = index.checked_sub(1).map(|index| &self.spans[index]);
        let (text_start, gaps_start) = before.map_or((0, 0), |span| (span.text_end, span.gaps_end));
        for (at, gap) in &self.gaps[gaps_start..span.gaps_end] {
            draft
                .gaps
                .push((draft.text.len() + at - text_start, gap.clone()));
        }
        draft
            .text
            .extend_from_slice(&self.text[text_start..span.text_end]);
        Some(())
    }
}

/// One piece for each chunk of the jobs that were last listed.
pub struct JobTexts<F: Form> {
    form: F,
    pieces: Vec<Kept<F>>,
    site: Arc<Site>,
    omitted: Arc<Omissions>,
}

struct Kept<F: Form> {
    first: JobId,
    chunk: Weak<JobChunk>,
    piece: Arc<Piece<F>>,
}

impl<F: Form> JobTexts<F> {
    pub fn new(form: F) -> Self {
        Self {
            form,
            pieces: Vec::new(),
            site: Arc::default(),
            omitted: Arc::default(),
        }
    }

    /// The text of all the jobs, in the order of their ids.
    pub fn of(&mut self, jobs: &JobList) -> Vec<Arc<Piece<F>>> {
        if self.site != jobs.site {
            self.pieces.clear();
        }

        let keep = |chunk: &Arc<JobChunk>| {
            Some(Kept {
                first: chunk.entries().first()?.id,
                chunk: Arc::downgrade(chunk),
                piece: self.piece(chunk, jobs),
            })
        };
        self.pieces = jobs.all.chunks().iter().filter_map(keep).collect();
        self.site = jobs.site.clone();
        self.omitted = jobs.omitted.clone();
        self.pieces.iter().map(|kept| kept.piece.clone()).collect()
    }

    fn piece(&self, chunk: &JobChunk, jobs: &JobList) -> Arc<Piece<F>> {
        let entries = chunk.entries();
        let are_offers_same = Arc::ptr_eq(&self.omitted, &jobs.omitted);
        let is_offer_same = |entry: &JobEntry| {
            are_offers_same || self.omitted.get(entry.id) == jobs.omitted.get(entry.id)
        };

        let earlier = entries.first().and_then(|first| self.kept_for(first.id));
        if let Some(earlier) = earlier
            && ptr::eq(earlier.chunk.as_ptr(), chunk)
            && (are_offers_same || entries.iter().all(is_offer_same))
        {
            return earlier.piece.clone();
        }

        let expected_bytes = earlier.map_or(0, |kept| kept.piece.text.len() * 9 / 8);
        let piece = Piece::build(entries.iter(), expected_bytes, |entry, draft| {
            let kept = self.kept_for(entry.id).filter(|_| is_offer_same(entry));
            if kept
                .and_then(|kept| kept.piece.copy_job(entry, draft))
                .is_none()
            {
                self.form.write(&entry.job, jobs, draft);
            }
        });
        Arc::new(piece)
    }

    /// The only piece that can have this job.
    fn kept_for(&self, id: JobId) -> Option<&Kept<F>> {
        let after = self.pieces.partition_point(|kept| kept.first <= id);
        self.pieces.get(after.checked_sub(1)?)
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, io::Write};

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::job::{Omission, examples::job};

    /// Writes a job's name and reason with its number in a gap, and counts its calls.
    #[derive(Default)]
    struct Names(Cell<usize>);

    impl Form for Names {
        type Gap = u32;
        type Digest = ();

        fn write(&self, job: &Job, jobs: &JobList, draft: &mut Draft<u32>) {
            self.0.set(self.0.get() + 1);
            draft.push(&job.name);
            draft.leave_gap(job.id.number);
            draft.push(jobs.reason(job).unwrap().label);
        }

        fn digest(_: &[u8]) {}
    }

    fn text(piece: &Piece<Names>) -> Bytes {
        piece.filled(|number, text| write!(text, "<{number}>").unwrap())
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn it_gives_what_writing_anew_would_and_writes_only_what_has_changed(
            rounds in prop::collection::vec(prop::collection::vec((0..500_u32, 0..4_u8), 0..200), 1..8),
        ) {
            let mut jobs = JobList::default();
            let mut texts = JobTexts::new(Names::default());

            for (round, changes) in rounds.iter().enumerate() {
                for &(number, change) in changes {
                    let name = "x".repeat(round);
                    match change {
                        0 => drop(jobs.all.remove(&number.into())),
                        1 => drop(Arc::make_mut(&mut jobs.omitted).of_placed.insert(number.into(), Omission::NoRoom)),
                        _ => jobs.all.insert(Arc::new(Job { name, ..job(number, |_| ()) })),
                    }
                }

                let kept: Vec<u8> = texts.of(&jobs).iter().flat_map(|piece| text(piece)).collect();
                prop_assert_eq!(kept, text(&Piece::of(&Names::default(), jobs.all.entries(), &jobs)));
                prop_assert!(texts.form.0.take() <= changes.len());
            }
        }
    }
}
