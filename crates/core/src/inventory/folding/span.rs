//! Spans of positions.

use std::ops::Range;

/// The parts of a span, with a new one beginning at each of the sorted `cuts` that lies inside it.
pub(super) fn cut(span: Range<usize>, cuts: &[usize]) -> impl Iterator<Item = Range<usize>> {
    // Where all nodes differ, most spans have one position, and need no search.
    let later = match span.len() {
        1 => &[],
        _ => &cuts[cuts.partition_point(|at| *at <= span.start)..],
    };

    let inside = later.iter().copied().take_while(move |at| *at < span.end);
    inside.chain([span.end]).scan(span.start, |start, end| {
        Some(std::mem::replace(start, end)..end)
    })
}
