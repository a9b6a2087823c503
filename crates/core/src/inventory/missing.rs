//! The names in hostlists that the inventory lacks.

use super::{Snapshot, snapshot::Cursor};
use crate::hostlist::{Folder, Hostlist, Run, follows};

/// A longer list of unknown names is cut, and ends in `,...`.
const MAX_UNKNOWN_BYTES: usize = 64 << 10;
/// A long run is looked at in parts of this many names.
const PART_NAMES: usize = 1024;

pub(super) fn unknown_names<'a>(
    snapshot: &Snapshot,
    hostlists: impl Iterator<Item = &'a Hostlist>,
) -> Option<String> {
    let mut search = Search {
        snapshot,
        cursor: Cursor::default(),
        unknown: Folder::default(),
        is_cut: false,
    };
    for hostlist in hostlists {
        hostlist.for_each_run(|run| {
            for part in run.parts(PART_NAMES) {
                search.look_for_all(part);
            }
        });
    }

    let ending = if search.is_cut { ",..." } else { "" };
    (search.unknown.count() > 0).then(|| search.unknown.finish() + ending)
}

struct Search<'a> {
    snapshot: &'a Snapshot,
    cursor: Cursor,
    unknown: Folder,
    is_cut: bool,
}

impl Search<'_> {
    fn look_for_all(&mut self, run: Run<'_>) {
        if self.is_cut {
            return;
        }

        if run.count() == PART_NAMES && self.is_one_unknown_range(run) {
            self.add(&run.name(0), run.count());
            return;
        }

        run.for_each(|name| {
            if self.snapshot.find(name, &mut self.cursor).is_none() {
                self.add(name, 1);
            }
        });
    }

    /// Whether the names fold into one range, and no node lies between its ends.
    fn is_one_unknown_range(&self, run: Run<'_>) -> bool {
        let (first, last) = run.ends();
        let folds = follows(&first, &run.name(1)) && follows(&run.name(run.count() - 2), &last);

        let has_last = self.snapshot.find(&last, &mut Cursor::default()).is_some();
        folds && !has_last && self.snapshot.seek(&first) == self.snapshot.seek(&last)
    }

    fn add(&mut self, first: &str, count: usize) {
        self.is_cut |= self.unknown.bytes() > MAX_UNKNOWN_BYTES;
        if !self.is_cut {
            self.unknown.push_run(first, count);
        }
    }
}
