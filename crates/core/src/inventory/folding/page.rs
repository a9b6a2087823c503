//! The text of a folded reply, in pages that are rewritten one at a time.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;

use super::{Group, RecordForm, Rewrite};
use crate::{
    hostlist::Folder,
    inventory::{Memo, Snapshot},
};

/// A page holds the records whose first nodes are among this many neighbours.
pub(super) const PAGE_NODES: usize = 1024;

#[derive(Debug, Default)]
pub struct Page {
    text: Bytes,
    /// For each record, the position of its first node and where its text ends.
    records: Vec<(usize, usize)>,
}

/// A record that is still to be printed.
pub(super) struct Record {
    /// The position of its first node.
    pub first: usize,
    count: usize,
    nodes: String,
}

impl Record {
    pub fn new(first: usize, names: Folder) -> Self {
        Self {
            first,
            count: names.count(),
            nodes: names.finish(),
        }
    }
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

/// Replaces the pages that lose or gain a record.
pub(super) fn rewrite(
    pages: &mut [Arc<Page>],
    mut rewrite: Rewrite,
    snapshot: &Snapshot,
    form: &impl RecordForm,
) {
    rewrite.dropped.sort_by_key(|span| span.start);
    rewrite.added.sort_by_key(|record| record.first);

    let losing = rewrite
        .dropped
        .iter()
        .flat_map(|span| span.start / PAGE_NODES..span.end.div_ceil(PAGE_NODES));
    let gaining = rewrite.added.iter().map(|record| record.first / PAGE_NODES);
    let mut touched: Vec<usize> = losing.chain(gaining).collect();
    touched.sort_unstable();
    touched.dedup();

    let mut added = &rewrite.added[..];
    for index in touched {
        let count = added.partition_point(|record| record.first / PAGE_NODES == index);
        if count > 0 || !pages[index].records.is_empty() {
            pages[index] = Arc::new(merge(
                &pages[index],
                &rewrite.dropped,
                &added[..count],
                snapshot,
                form,
            ));
        }
        added = &added[count..];
    }
}

/// Copies the records of a page that stay, and prints the new ones between them.
fn merge(
    old: &Page,
    dropped: &[Range<usize>],
    added: &[Record],
    snapshot: &Snapshot,
    form: &impl RecordForm,
) -> Page {
    let is_dropped = |first: usize| {
        let span = dropped.get(dropped.partition_point(|span| span.end <= first));
        span.is_some_and(|span| span.contains(&first))
    };
    let numbered = old.records.iter().enumerate();
    let mut kept = numbered
        .filter(|(_, (first, _))| !is_dropped(*first))
        .peekable();

    let mut text = Vec::with_capacity(old.text.len() + old.text.len() / 16);
    let mut records = Vec::with_capacity(old.records.len() + added.len());
    let mut descriptions = Memo::default();
    let mut printed = String::new();

    for record in added.iter().map(Some).chain([None]) {
        let limit = record.map_or(usize::MAX, |record| record.first);
        while let Some((index, &(first, _))) = kept.next_if(|(_, (first, _))| *first < limit) {
            text.extend_from_slice(&old.text[old.span(index..index + 1)]);
            records.push((first, text.len()));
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
        records.push((record.first, text.len()));
    }

    Page {
        text: text.into_boxed_slice().into(),
        records,
    }
}
