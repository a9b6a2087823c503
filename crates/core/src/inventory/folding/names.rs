//! Turns positions into hostlists, at a cost that follows the hostlists' length and not their count.

use std::ops::Range;

use super::{record::GroupRecord, shift::Shift, span::cut};
use crate::{
    hostlist::{Folder, follows},
    inventory::Snapshot,
};

/// What a hostlist can grow by with one more range, apart from the name that starts it.
const RANGE_BYTES: usize = 24;
/// A longer run of names would be written as several ranges.
const MAX_RUN: usize = 1 << 16;

/// The positions at which a name is not the next number after the name before it.
#[derive(Default)]
pub(super) struct RunStarts(Vec<usize>);

impl RunStarts {
    pub fn of(snapshot: &Snapshot) -> Self {
        let pairs = snapshot.nodes().zip(snapshot.nodes().skip(1));
        let breaks = (1..)
            .zip(pairs)
            .filter(|(_, (previous, node))| !follows(&previous.name, &node.name));
        Self(breaks.map(|(position, _)| position).collect())
    }

    /// `neighbourhood` is that of the shift, which has led to `snapshot`.
    pub fn shift(&mut self, shift: &Shift, neighbourhood: &[usize], snapshot: &Snapshot) {
        for start in &mut self.0 {
            *start = shift.position(*start);
        }
        self.0.retain(|start| {
            *start < snapshot.count() && neighbourhood.binary_search(start).is_err()
        });

        let starts_run = |position: &usize| {
            let previous = position.checked_sub(1).and_then(|at| snapshot.nth(at));
            let pair = previous.zip(snapshot.nth(*position));
            pair.is_some_and(|(previous, node)| !follows(&previous.name, &node.name))
        };
        self.0
            .extend(neighbourhood.iter().copied().filter(starts_run));

        // A stable sort merges two sorted parts in one pass.
        self.0.sort();
    }
}

pub(super) struct Names<'a> {
    pub snapshot: &'a Snapshot,
    pub run_starts: &'a RunStarts,
    pub max_bytes: usize,
}

impl Names<'_> {
    /// Adds the records for one group, which are several if its hostlist is too long.
    pub fn fold(
        &self,
        members: impl Iterator<Item = Range<usize>>,
        records: &mut Vec<GroupRecord>,
    ) {
        let mut folder = Folder::default();
        let mut first = 0;

        for run in members.flat_map(|span| self.runs(span)) {
            let Some(node) = self.snapshot.nth(run.start) else {
                continue;
            };
            if folder.count() > 0
                && folder.bytes() + node.name.len() + RANGE_BYTES >= self.max_bytes
            {
                records.push(GroupRecord::new(first, std::mem::take(&mut folder)));
            }

            if folder.count() == 0 {
                first = run.start;
            }
            folder.push_run(&node.name, run.len());
        }

        if folder.count() > 0 {
            records.push(GroupRecord::new(first, folder));
        }
    }

    /// Cuts a span of positions wherever a name does not follow the one before it.
    fn runs(&self, span: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        cut(span, &self.run_starts.0).flat_map(|run| {
            let starts = run.clone().step_by(MAX_RUN);
            starts.map(move |start| start..run.end.min(start + MAX_RUN))
        })
    }
}
