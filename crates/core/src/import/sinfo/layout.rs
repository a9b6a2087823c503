//! Splitting the rows of a table whose columns are set apart by blanks.
//!
//! sinfo cuts a value to its column's width without a mark, and does not print the widths. They are
//! worked out here from the padding, so that a value which fills its column can be distrusted.
//! Like sinfo, this counts in bytes.

use std::ops::Range;

use super::heading::{Column, Heading};
use crate::import::text::offset_in;

/// The width of REASON in sinfo's own formats, and of every column that `-O` is given no width for.
const DEFAULT_WIDTH: usize = 20;
/// NODES is taken to be at most ten wide. It follows the names in most formats.
const MAX_COUNT_PADDING: usize = 5;

/// The headers of sinfo's own formats, in which NODELIST and PARTITION grow to fit their values.
const BUILT_IN_HEADERS: [&str; 7] = [
    "PARTITION AVAIL TIMELIMIT NODES STATE NODELIST",
    "PARTITION AVAIL TIMELIMIT NODES(A/I/O/T) NODELIST",
    "PARTITION AVAIL TIMELIMIT JOB_SIZE ROOT OVERSUBS GROUPS NODES STATE NODELIST",
    "PARTITION AVAIL TIMELIMIT JOB_SIZE ROOT OVERSUBS GROUPS NODES STATE RESERVATION NODELIST",
    "NODELIST NODES PARTITION STATE",
    "NODELIST NODES PARTITION STATE CPUS S:C:T MEMORY TMP_DISK WEIGHT AVAIL_FE REASON",
    "REASON USER TIMESTAMP STATE NODELIST",
];

pub(super) struct ColumnLayout {
    pub slots: Vec<Slot>,
    /// Every column has a width, so that cells are found by their position.
    is_aligned: bool,
}

/// A column, and its place in the header.
pub(super) struct Slot {
    pub column: Column,
    /// A value of this length or more may have been cut.
    pub cut_at: Option<usize>,
    is_heading_cut: bool,
    is_count: bool,
    heading: Range<usize>,
    /// What the heading and all the values cover between them.
    extent: Range<usize>,
    is_flush_right: bool,
}

impl ColumnLayout {
    pub fn new<'a>(header: &str, rows: impl Iterator<Item = &'a str> + Clone) -> Self {
        let slots = header
            .split_whitespace()
            .map(|text| Slot::new(header, text))
            .collect();
        let mut layout = Self {
            slots,
            is_aligned: false,
        };

        if !layout.shows_widths(header, rows.clone()) {
            return layout;
        }

        let first_out_of_line = layout.measure(rows.clone());
        layout.is_aligned = first_out_of_line.is_none();
        let longest = layout.longest_values(rows);

        for (index, longest) in longest.into_iter().enumerate() {
            layout.slots[index].cut_at = match first_out_of_line {
                None => layout.aligned_width(index, header.len()),
                // It is a column without a width that puts the next one out of line.
                Some(next) if next == index + 1 => None,
                Some(_) => layout.width_from_header(index, header.len(), longest),
            };
        }

        if layout.is_built_in(header) {
            for slot in &mut layout.slots {
                if matches!(
                    slot.column,
                    Column::NodeList | Column::Partition | Column::State
                ) {
                    slot.cut_at = None;
                }
            }
        }
        layout
    }

    /// Without any padding, the format has no widths, and nothing is cut.
    fn shows_widths<'a>(&self, header: &str, mut rows: impl Iterator<Item = &'a str>) -> bool {
        let is_padded = |line: &str| line.contains("  ") || line.starts_with(' ');
        let has_free_text = self.slots.iter().any(|slot| slot.column == Column::Reason);

        is_padded(header)
            || header.ends_with(' ')
            || self.slots.iter().any(|slot| slot.is_heading_cut)
            || (!has_free_text && rows.any(is_padded))
    }

    fn longest_values<'a>(&self, rows: impl Iterator<Item = &'a str>) -> Vec<usize> {
        let mut longest = vec![0; self.slots.len()];
        for cells in rows.filter_map(|row| self.split(row)) {
            for (longest, cell) in longest.iter_mut().zip(cells) {
                *longest = cell.len().max(*longest);
            }
        }
        longest
    }

    /// A format of the user's can have the same headings, but it would pad the names in front.
    fn is_built_in(&self, header: &str) -> bool {
        let has_headings = |known: &&str| known.split(' ').eq(header.split_whitespace());
        let are_names_padded = match &self.slots[..] {
            [names, count, ..] if names.column == Column::NodeList => {
                count.heading.start > names.extent.end + 2
            }
            _ => false,
        };

        self.is_aligned && BUILT_IN_HEADERS.iter().any(has_headings) && !are_names_padded
    }

    /// The cells of a row, or `None` if it has too many or too few.
    pub fn split<'a>(&self, row: &'a str) -> Option<Vec<&'a str>> {
        if !self.is_aligned {
            return self.split_at_blanks(row);
        }

        let cell = |index: usize| {
            let start = self.slots[index].extent.start;
            let end = self
                .slots
                .get(index + 1)
                .map_or(row.len(), |next| next.extent.start);
            whole_characters(row, start..end).trim()
        };
        Some((0..self.slots.len()).map(cell).collect())
    }

    /// Only the reason can hold blanks, so it takes what the columns on either side leave.
    fn split_at_blanks<'a>(&self, row: &'a str) -> Option<Vec<&'a str>> {
        let count = self.slots.len();
        let Some(reason) = self
            .slots
            .iter()
            .position(|slot| slot.column == Column::Reason)
        else {
            let cells: Vec<_> = row.split_whitespace().take(count + 1).collect();
            return (cells.len() == count).then_some(cells);
        };

        let mut cells = vec![""; count];
        let mut rest = row.trim();
        for cell in &mut cells[..reason] {
            (*cell, rest) = rest.trim_start().split_once(' ')?;
        }
        for cell in cells[reason + 1..].iter_mut().rev() {
            (rest, *cell) = rest.trim_end().rsplit_once(' ')?;
        }

        cells[reason] = rest.trim();
        Some(cells)
    }

    /// Finds where each column's values lie. Gives the first column in which some row is out of line.
    fn measure<'a>(&mut self, rows: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
        for index in 0..self.slots.len() {
            let heading = self.slots[index].heading.clone();
            let previous_end = index
                .checked_sub(1)
                .map_or(0, |left| self.slots[left].heading.end);
            let next_start = self.slots.get(index + 1).map(|next| next.heading.start);
            let rows = rows.clone().map(str::as_bytes);

            // `-O` prints no blank between columns, so a value can touch the one before it.
            let may_touch = index == 0
                || (heading.start > previous_end + 1 && !self.slots[index - 1].is_flush_right);
            let may_be_empty = self.slots[index].may_be_empty();
            let is_empty =
                |row: &[u8]| may_be_empty && heading.clone().all(|offset| is_blank(row, offset));

            let starts_here = |row: &[u8]| {
                let is_apart = heading.start == 0 || is_blank(row, heading.start - 1);
                (is_empty(row) && is_apart)
                    || (!is_blank(row, heading.start) && (is_apart || may_touch))
            };
            let ends_here = |row: &[u8]| {
                let start = word_start(row, heading.end, previous_end);
                let is_apart = index == 0 || start > previous_end;
                is_blank(row, heading.end) && is_apart && (start < heading.end || is_empty(row))
            };

            let is_flush_left = rows.clone().all(starts_here);
            let is_flush_right = rows.clone().all(ends_here);
            let overhangs = rows
                .clone()
                .any(|row| heading.start > 0 && overhangs(row, &heading));

            let slot = &mut self.slots[index];
            slot.is_flush_right = is_flush_right && (overhangs || !is_flush_left);
            if slot.is_flush_right {
                let starts = rows.map(|row| word_start(row, heading.end, previous_end));
                slot.extent.start = starts.fold(heading.start, usize::min);
            } else if !is_flush_left {
                return Some(index);
            } else if next_start.is_none() {
                let ends = rows.map(|row| row.trim_ascii_end().len());
                slot.extent.end = ends.fold(heading.end, usize::max);
            }
        }

        // A flush-left value reaches as far as the next column lets it.
        for index in 1..self.slots.len() {
            let limit = self.slots[index].extent.start;
            let extent = &mut self.slots[index - 1].extent;
            for row in rows.clone().map(str::as_bytes) {
                let end = row[..limit.min(row.len())].trim_ascii_end().len();
                extent.end = extent.end.max(end);
            }
        }
        None
    }

    /// Blanks between a flush-left and a flush-right column may be the padding of either, so
    /// neither is credited with them.
    fn aligned_width(&self, index: usize, header_length: usize) -> Option<usize> {
        let slot = &self.slots[index];
        let previous = index.checked_sub(1).map(|left| &self.slots[left]);
        let widest = slot.extent.len();

        let padding_before = match previous {
            None => slot.extent.start,
            Some(previous) if previous.is_flush_right => {
                slot.extent.start.saturating_sub(previous.extent.end + 1)
            }
            Some(_) => 0,
        };
        let padding_after = match self.slots.get(index + 1) {
            _ if slot.is_flush_right => 0,
            Some(next) if next.is_flush_right && next.is_count => next
                .extent
                .start
                .saturating_sub(slot.extent.end + 1 + MAX_COUNT_PADDING),
            Some(next) if next.is_flush_right => 0,
            Some(next) => next.extent.start.saturating_sub(slot.extent.end + 1),
            None if header_length > slot.heading.end => {
                header_length.saturating_sub(slot.extent.end)
            }
            None if slot.is_heading_cut => return Some(slot.heading.len()),
            // The last column has no width, or an editor has trimmed its padding.
            None => return trimmed_width(slot, previous),
        };

        // `-O` lets a value take the blank that `-o` leaves between columns.
        Some(widest + padding_before + padding_after)
    }

    /// In a format where only some columns have a width, a column's longest values may fill it,
    /// unless they are longer than the header has room for.
    fn width_from_header(
        &self,
        index: usize,
        header_length: usize,
        longest: usize,
    ) -> Option<usize> {
        let slot = &self.slots[index];
        let start = index
            .checked_sub(1)
            .map_or(0, |left| self.slots[left].heading.end + 1);
        let end = self
            .slots
            .get(index + 1)
            .map_or(header_length, |next| next.heading.start - 1);

        if slot.is_heading_cut {
            return Some(slot.heading.len());
        }
        if longest > end - start {
            return None;
        }

        // Formats seldom give a width to their last column, or one as narrow as STATE to a state.
        let is_last = index + 1 == self.slots.len();
        let is_padded = end - start > slot.heading.len();
        let may_have_width = is_padded || !(is_last || slot.column == Column::State);

        may_have_width.then_some(longest.max(slot.heading.len()))
    }
}

impl Slot {
    fn new(header: &str, text: &str) -> Self {
        let start = offset_in(header, text);
        let heading = Heading::parse(text);

        Self {
            column: heading.map_or(Column::Other, |heading| heading.column),
            cut_at: None,
            is_heading_cut: heading.is_some_and(|heading| heading.is_cut),
            is_count: text == "NODES",
            heading: start..start + text.len(),
            extent: start..start + text.len(),
            is_flush_right: false,
        }
    }

    /// In the other columns, sinfo prints a word such as `(null)` for no value.
    fn may_be_empty(&self) -> bool {
        self.column.names_nodes() || (self.column == Column::Other && !self.is_count)
    }
}

/// The default width, if the longest value of a last column stops just there. Names mostly come
/// last without a width, so for them the column before must have the default width too.
fn trimmed_width(slot: &Slot, previous: Option<&Slot>) -> Option<usize> {
    let stops_there = (DEFAULT_WIDTH - 1..=DEFAULT_WIDTH).contains(&slot.extent.len());
    let follows_default =
        previous.is_some_and(|left| slot.heading.start - left.heading.start == DEFAULT_WIDTH);

    (stops_there && (follows_default || !slot.column.names_nodes())).then_some(DEFAULT_WIDTH)
}

fn is_blank(row: &[u8], offset: usize) -> bool {
    row.get(offset).is_none_or(|&byte| byte == b' ')
}

/// Whether the value that ends with the heading starts before it, after a blank of its own.
fn overhangs(row: &[u8], heading: &Range<usize>) -> bool {
    !is_blank(row, heading.start - 1) && !is_blank(row, heading.start)
}

/// Where the word that ends at `end` starts, but not before `limit`.
fn word_start(row: &[u8], end: usize, limit: usize) -> usize {
    let length = (limit..end)
        .rev()
        .take_while(|&offset| !is_blank(row, offset))
        .count();
    end - length
}

fn whole_characters(row: &str, range: Range<usize>) -> &str {
    let start = row.floor_char_boundary(range.start);
    &row[start..row.floor_char_boundary(range.end).max(start)]
}
