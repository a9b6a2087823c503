//! A table with a header row, as CSV or in a workbook.

mod cell;
mod columns;
mod export;
mod names;
mod record;
mod row;
#[cfg(test)]
mod tests;
mod workbook;

pub use cell::spreadsheet_cell;
use columns::is_header;
pub use export::{csv_header, csv_rows};
pub(super) use names::{NameContext, check_names};
pub(super) use record::{DELIMITERS, for_each_record};
use row::Table;
pub(super) use workbook::{is_workbook, read_workbook};

use super::{
    Error, Rows, TableError,
    text::{filled_lines, offset_in},
};

/// A header is looked for under a title or a few notes, but not all through a file.
pub(super) const MAX_LINES_ABOVE_HEADER: usize = 100;

pub(super) fn read_csv(text: &str, rows: &mut Rows) -> Result<(), Error> {
    let mut lines = filled_lines(text).take(MAX_LINES_ABOVE_HEADER);
    let (first_line, header, delimiter) = lines
        .find_map(|(number, line)| Some((number, line, delimiter_of_header(line)?)))
        .ok_or(Error::new(TableError::NoHeader))?;

    let mut table: Option<Table> = None;
    for_each_record(
        &text[offset_in(text, header)..],
        first_line,
        delimiter,
        |record| {
            match &mut table {
                Some(table) => table.read_row(record, rows)?,
                None => table = Some(Table::new(record, rows)?),
            }
            Ok(())
        },
    )
}

/// The delimiter with which the line is a header, if there is one.
pub(super) fn delimiter_of_header(line: &str) -> Option<u8> {
    let splits_header = |&delimiter: &u8| is_header(line.split(char::from(delimiter)));
    let is_comment = line.starts_with("# ");

    DELIMITERS
        .into_iter()
        .find(splits_header)
        .filter(|_| !is_comment)
}
