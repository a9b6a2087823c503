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

pub(super) struct Layout {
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
    heading: Range<usize>,
    /// What the heading and all the values cover between them.
    extent: Range<usize>,
    is_flush_right: bool,
}

impl Layout {
    pub fn new<'a>(header: &str, rows: impl Iterator<Item = &'a str> + Clone) -> Self {
        let slots = header
            .split_whitespace()
            .map(|text| Slot::new(header, text))
            .collect();
        let mut layout = Self {
            slots,
            is_aligned: false,
        };

        // Without any padding in the header, the format has no widths, and nothing is cut.
        let is_padded = header.contains("  ") || header.starts_with(' ') || header.ends_with(' ');
        layout.is_aligned = is_padded && layout.measure(rows);

        for index in 0..layout.slots.len() {
            layout.slots[index].cut_at = if layout.is_aligned {
                layout.aligned_width(index, header.len())
            } else {
                layout.width_from_header(index, header.len())
            };
        }

        let is_built_in = |known: &&str| known.split(' ').eq(header.split_whitespace());
        if BUILT_IN_HEADERS.iter().any(is_built_in) {
            for slot in &mut layout.slots {
                let grows = matches!(slot.column, Column::NodeList | Column::Partition);
                slot.cut_at = slot
                    .cut_at
                    .filter(|_| !grows && slot.column != Column::State);
            }
        }
        layout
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

    /// Finds where each column's values lie. Returns false if some row is out of line.
    fn measure<'a>(&mut self, rows: impl Iterator<Item = &'a str> + Clone) -> bool {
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
            let starts_here = |row: &[u8]| {
                let is_empty = (heading.clone()).all(|offset| is_blank(row, offset));
                let is_apart = heading.start == 0 || is_blank(row, heading.start - 1);
                (is_empty && is_apart) || (!is_blank(row, heading.start) && (is_apart || may_touch))
            };
            let ends_here = |row: &[u8]| is_blank(row, heading.end) && ends_at(row, &heading);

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
                return false;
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
        true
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
            Some(next) if next.is_flush_right => 0,
            Some(next) => next.extent.start.saturating_sub(slot.extent.end + 1),
            None if header_length > slot.heading.end => {
                header_length.saturating_sub(slot.extent.end)
            }
            None if slot.is_heading_cut => return Some(slot.heading.len()),
            // The last column has no width, or an editor has trimmed its padding.
            None => return trimmed_width(slot),
        };

        // `-O` lets a value take the blank that `-o` leaves between columns.
        Some(widest + padding_before + padding_after)
    }

    /// In a format where only some columns have a width, those show in the header alone.
    fn width_from_header(&self, index: usize, header_length: usize) -> Option<usize> {
        let slot = &self.slots[index];
        let start = index
            .checked_sub(1)
            .map_or(0, |left| self.slots[left].heading.end + 1);
        let end = self
            .slots
            .get(index + 1)
            .map_or(header_length, |next| next.heading.start - 1);
        let paddings = [slot.heading.start - start, end - slot.heading.end];

        if slot.is_heading_cut {
            return Some(slot.heading.len());
        }
        let padding = paddings.into_iter().filter(|&padding| padding > 0).min()?;
        Some(slot.heading.len() + padding)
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
            heading: start..start + text.len(),
            extent: start..start + text.len(),
            is_flush_right: false,
        }
    }
}

/// The default width, if the longest value of a last column stops just there.
fn trimmed_width(slot: &Slot) -> Option<usize> {
    let stops_there = (DEFAULT_WIDTH - 1..=DEFAULT_WIDTH).contains(&slot.extent.len());
    (stops_there && !slot.column.names_nodes()).then_some(DEFAULT_WIDTH)
}

fn is_blank(row: &[u8], offset: usize) -> bool {
    row.get(offset).is_none_or(|&byte| byte == b' ')
}

/// Whether a value ends where the heading does, or there is no value.
fn ends_at(row: &[u8], heading: &Range<usize>) -> bool {
    !is_blank(row, heading.end - 1) || heading.clone().all(|offset| is_blank(row, offset))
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
