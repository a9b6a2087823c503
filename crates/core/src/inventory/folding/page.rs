//! The text of a folded reply, in pages that are rewritten one at a time.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;

use super::{
    record::{Group, GroupRecord, RecordForm, Rewrite},
    shift::Shift,
};
use crate::inventory::{Memo, Snapshot};

/// A page holds the records whose first nodes are among this many neighbours.
const PAGE_NODES: usize = 1024;
/// Nodes that are added make a page longer, and past this all pages are laid out afresh.
const MAX_PAGE_NODES: usize = 4 * PAGE_NODES;

#[derive(Debug, Default)]
pub struct Page {
    text: Bytes,
    /// For each record, how far its first node is from the page's first, and where its text ends.
    records: Vec<(usize, usize)>,
}

#[derive(Default)]
pub(super) struct Pages {
    pages: Vec<Arc<Page>>,
    /// The position of each page's first node.
    starts: Vec<usize>,
}

impl Page {
    pub fn text(&self) -> &Bytes {
        &self.text
    }

    pub fn record_count(&self) -> usize {
        self.records.len()
    }

    /// Where some of its records are in its text.
    pub fn span(&self, records: Range<usize>) -> Range<usize> {
        let end_of = |count: usize| {
            self.records[..count.min(self.records.len())]
                .last()
                .map_or(0, |(_, end)| *end)
        };
        end_of(records.start)..end_of(records.end)
    }
}

impl Pages {
    pub fn blank(node_count: usize) -> Self {
        let starts: Vec<_> = (0..node_count).step_by(PAGE_NODES).collect();
        let pages = vec![Arc::default(); starts.len()];
        Self { pages, starts }
    }

    pub fn all(&self) -> &[Arc<Page>] {
        &self.pages
    }

    pub fn have_outgrown(&self, node_count: usize) -> bool {
        (0..self.starts.len()).any(|index| self.nodes_of(index, node_count).len() > MAX_PAGE_NODES)
    }

    fn nodes_of(&self, index: usize, node_count: usize) -> Range<usize> {
        let end = self.starts.get(index + 1).copied();
        self.starts[index]..end.unwrap_or(node_count)
    }

    fn index_of(&self, position: usize) -> usize {
        let up_to_it = self.starts.partition_point(|start| *start <= position);
        up_to_it.saturating_sub(1)
    }

    /// No record begins with a node that the shift removes. `node_count` is the count before it.
    pub fn shift(&mut self, shift: &Shift, node_count: usize) {
        for index in 0..self.starts.len() {
            let old = self.nodes_of(index, node_count);
            let start = if index == 0 {
                0
            } else {
                shift.position(old.start)
            };
            self.starts[index] = start;

            if shift.touches(old.clone()) {
                let Page { text, records } = &*self.pages[index];
                let shifted = |&(offset, end)| (shift.position(old.start + offset) - start, end);
                self.pages[index] = Arc::new(Page {
                    text: text.clone(),
                    records: records.iter().map(shifted).collect(),
                });
            }
        }
    }

    /// Replaces the pages that lose or gain a record.
    pub fn rewrite(&mut self, mut rewrite: Rewrite, snapshot: &Snapshot, form: &impl RecordForm) {
        rewrite.dropped.sort_unstable_by_key(|span| span.start);
        rewrite.added.sort_unstable_by_key(|record| record.first);

        let mut is_touched = vec![false; self.pages.len()];
        for span in rewrite.dropped.iter().filter(|span| !span.is_empty()) {
            is_touched[self.index_of(span.start)..=self.index_of(span.end - 1)].fill(true);
        }

        let mut later = &rewrite.added[..];
        for (index, is_touched) in is_touched.into_iter().enumerate() {
            let nodes = self.nodes_of(index, usize::MAX);
            let count = later
                .iter()
                .take_while(|record| record.first < nodes.end)
                .count();
            let added;
            (added, later) = later.split_at(count);

            let old = &self.pages[index];
            if count > 0 || (is_touched && !old.records.is_empty()) {
                let page = merge(old, nodes.start, &rewrite.dropped, added, snapshot, form);
                self.pages[index] = Arc::new(page);
            }
        }
    }
}

/// Copies the records of a page that stay, and prints the new ones between them.
fn merge(
    old: &Page,
    start: usize,
    dropped: &[Range<usize>],
    added: &[GroupRecord],
    snapshot: &Snapshot,
    form: &impl RecordForm,
) -> Page {
    let is_dropped = |first: usize| {
        let span = dropped.get(dropped.partition_point(|span| span.end <= first));
        span.is_some_and(|span| span.contains(&first))
    };
    let numbered = old.records.iter().enumerate();
    let mut kept = numbered
        .filter(|(_, (offset, _))| !is_dropped(start + offset))
        .peekable();

    let mut text = Vec::with_capacity(old.text.len() + old.text.len() / 16);
    let mut records = Vec::with_capacity(old.records.len() + added.len());
    let mut descriptions = Memo::default();
    let mut printed = String::new();

    for record in added.iter().map(Some).chain([None]) {
        let limit = record.map_or(usize::MAX, |record| record.first);
        while let Some((index, &(offset, _))) =
            kept.next_if(|(_, (offset, _))| start + offset < limit)
        {
            text.extend_from_slice(&old.text[old.span(index..index + 1)]);
            records.push((offset, text.len()));
        }

        let Some((record, node)) = record.zip(snapshot.nth(limit)) else {
            continue;
        };
        let description =
            descriptions.get(&node.info, |info| form.describe(info).unwrap_or_default());
        printed.clear();
        form.write(
            Group {
                nodes: &record.nodes,
                count: record.count,
                description,
                gauge: form.gauge(node),
            },
            &mut printed,
        );
        text.extend_from_slice(printed.as_bytes());
        records.push((record.first - start, text.len()));
    }

    Page {
        text: text.into_boxed_slice().into(),
        records,
    }
}
