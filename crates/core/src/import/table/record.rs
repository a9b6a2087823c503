//! The rows of a table, and splitting delimited text into them.

use csv_core::{ReadRecordResult, ReaderBuilder};

use crate::import::{Cause, Error, TableError, text::LineCounter};

pub(in crate::import) const DELIMITERS: [u8; 4] = *b",;\t|";
/// As many as a spreadsheet has, since one may save them all.
pub(super) const MAX_CELLS: usize = 16_384;
pub(super) const MAX_ROW_BYTES: usize = 16 << 20;

/// One row, as the text of its cells run together and the offset at which each cell ends.
#[derive(Debug, Clone, Copy)]
pub(in crate::import) struct TableRow<'a> {
    pub line: usize,
    pub text: &'a str,
    pub ends: &'a [usize],
}

impl<'a> TableRow<'a> {
    pub fn cells(self) -> impl Iterator<Item = &'a str> + Clone {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts
            .zip(self.ends)
            .map(move |(start, &end)| &self.text[start..end])
    }

    /// Whether the row is empty, or one of the lines that Markdown and SQL clients draw.
    pub fn is_blank_or_rule(self) -> bool {
        self.text
            .chars()
            .all(|c| c.is_whitespace() || matches!(c, '-' | '=' | '+' | ':'))
    }
}

/// Visits the rows of `text`, which starts on `first_line`, but for blank ones and rules.
pub(in crate::import) fn for_each_record(
    text: &str,
    first_line: usize,
    delimiter: u8,
    mut visit: impl FnMut(TableRow<'_>) -> Result<(), Cause>,
) -> Result<(), Error> {
    let mut reader = ReaderBuilder::new().delimiter(delimiter).build();
    let mut lines = LineCounter::new(text, first_line);

    // The buffers never grow, which is what holds a row to its limits while it is being read.
    let mut output = vec![0; MAX_ROW_BYTES.min(text.len()) + 1];
    let mut ends = vec![0; MAX_CELLS];

    let mut rest = text.as_bytes();
    loop {
        let blank_lines = rest
            .iter()
            .take_while(|byte| matches!(byte, b'\r' | b'\n'))
            .count();
        let line = lines.line_at(text.len() - rest.len() + blank_lines);

        let (mut result, read, mut length, mut cells) =
            reader.read_record(rest, &mut output, &mut ends);
        let (raw, after) = rest.split_at(read);
        rest = after;

        // The last row has no line end. A line end that does not finish it is inside quotes.
        if result == ReadRecordResult::InputEmpty {
            let (last_result, _, more_bytes, more_cells) =
                reader.read_record(b"\n", &mut output[length..], &mut ends[cells..]);
            result = last_result;
            length += more_bytes;
            cells += more_cells;
        }

        match result {
            ReadRecordResult::Record => {}
            ReadRecordResult::End => return Ok(()),
            ReadRecordResult::InputEmpty if length == 0 => return Ok(()),
            ReadRecordResult::InputEmpty => return Err(Error::at(line, Cause::OpenQuote)),
            ReadRecordResult::OutputFull | ReadRecordResult::OutputEndsFull => {
                return Err(Error::at(line, TableError::RowTooLong));
            }
        }
        if has_open_quote(raw, delimiter) {
            return Err(Error::at(line, Cause::OpenQuote));
        }

        // Only ASCII was taken out of valid text, so this cannot fail.
        let text =
            str::from_utf8(&output[..length]).map_err(|_| Error::at(line, Cause::NotUtf8))?;
        let record = TableRow {
            line,
            text,
            ends: &ends[..cells],
        };
        if !record.is_blank_or_rule() {
            visit(record).map_err(|cause| Error::at(line, cause))?;
        }
    }
}

/// A quote that is left open runs on to the next quoted cell, and swallows the rows in between.
fn has_open_quote(raw: &[u8], delimiter: u8) -> bool {
    let quotes = memchr::memchr_iter(b'"', raw).count();
    quotes % 2 == 1 && raw.array_windows().any(|pair| *pair == [delimiter, b'"'])
}
