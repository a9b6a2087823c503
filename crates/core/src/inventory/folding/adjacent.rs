//! Folding neighbours only. A node that is not listed parts no neighbours.

use std::ops::Range;

use super::{
    names::Names,
    record::{Key, Move, Rewrite, UNLISTED},
};

/// Refolds the groups around each node that moved.
pub(super) fn apply(moves: impl Iterator<Item = Move>, keys: &[Key], names: &Names<'_>) -> Rewrite {
    let mut rewrite = Rewrite {
        dropped: windows(moves, keys),
        added: Vec::new(),
    };

    for window in &rewrite.dropped {
        let mut start = window.start;
        while start < window.end {
            let end = group_end(keys, start).min(window.end);
            names.fold(listed_spans(keys, start..end), &mut rewrite.added);
            start = end;
        }
    }
    rewrite
}

/// Spans that hold each move and the whole groups on both sides of it. No record crosses their ends.
fn windows(moves: impl Iterator<Item = Move>, keys: &[Key]) -> Vec<Range<usize>> {
    let mut windows: Vec<Range<usize>> = Vec::new();
    for Move { position, from } in moves {
        if from == UNLISTED && keys[position] == UNLISTED {
            continue;
        }

        let covered = windows.last().map_or(0, |window| window.end);

        // A group ends just before a listed node, so a move well inside a window cannot reach past it.
        let has_listed_after = position < covered
            && keys[position + 1..covered]
                .iter()
                .any(|key| *key != UNLISTED);
        if has_listed_after || covered == keys.len() {
            continue;
        }

        let start = group_start(keys, covered.min(position)..position);
        let end = group_end(keys, position + 1);
        match windows.last_mut() {
            Some(last) if start <= last.end => last.end = end,
            _ => windows.push(start..end),
        }
    }
    windows
}

/// Where the last group within `span` starts.
fn group_start(keys: &[Key], span: Range<usize>) -> usize {
    let before = &keys[span.clone()];
    let last_key = before.iter().rfind(|key| **key != UNLISTED);
    let other = before
        .iter()
        .rposition(|key| *key != UNLISTED && Some(key) != last_key);
    span.start + other.map_or(0, |index| index + 1)
}

/// The position of the first listed node after the group that starts at or after `start`.
fn group_end(keys: &[Key], start: usize) -> usize {
    let after = &keys[start..];
    let first_key = after.iter().find(|key| **key != UNLISTED);
    let other = after
        .iter()
        .position(|key| *key != UNLISTED && Some(key) != first_key);
    start + other.unwrap_or(after.len())
}

fn listed_spans(keys: &[Key], span: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let mut end = span.start;
    keys[span].chunk_by(|a, b| a == b).filter_map(move |equal| {
        end += equal.len();
        (equal[0] != UNLISTED).then_some(end - equal.len()..end)
    })
}
