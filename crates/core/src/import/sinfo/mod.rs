//! What sinfo prints: a table with blanks or a delimiter between its columns, or JSON.
//!
//! A row is about some nodes in one partition, so a node can be in several. Where the nodes of a
//! row differ, or a value may have been cut short, the field is left alone and a note says so.

mod groups;
mod heading;
mod json;
mod layout;
mod row;
#[cfg(test)]
mod tests;

use groups::Groups;
use heading::{Column, Heading};
use jiff::tz::TimeZone;
pub(super) use json::read_json;
use layout::ColumnLayout;
use row::Cell;

use super::{
    Cause, Error, Rows, TableError,
    table::{DELIMITERS, MAX_LINES_ABOVE_HEADER, for_each_record},
    text::{filled_lines, offset_in},
};

/// More than `sinfo -o %all` prints.
const MAX_HEADER_BYTES: usize = 4096;
const MAX_COLUMNS: usize = 100;

/// What the header line shows about a table.
#[derive(Debug, Clone, Copy)]
pub(super) struct Header {
    pub names_nodes: bool,
    delimiter: Option<u8>,
}

impl Header {
    /// `None` unless the line is a header of sinfo's.
    pub fn parse(line: &str) -> Option<Self> {
        if line.len() > MAX_HEADER_BYTES {
            return None;
        }

        let delimiter = DELIMITERS
            .into_iter()
            .find(|byte| line.as_bytes().contains(byte));
        let texts: Vec<_> = match delimiter {
            Some(delimiter) => line
                .split(char::from(delimiter))
                .map(bare_heading)
                .collect(),
            None => line.split_whitespace().collect(),
        };
        let count = texts.iter().filter(|text| !text.is_empty()).count();
        let known: Vec<_> = texts.into_iter().filter_map(Heading::parse).collect();

        // With a delimiter and an unknown heading, it is somebody's own table.
        let needed = if delimiter.is_some() {
            count
        } else {
            count / 2 + 1
        };
        let names_nodes = known.iter().any(|heading| heading.column.names_nodes());
        let is_sinfo = known.len() >= needed && (names_nodes || known.len() > 1);

        (is_sinfo && count <= MAX_COLUMNS).then_some(Self {
            names_nodes,
            delimiter,
        })
    }
}

pub(super) fn read_table(text: &str, zone: &TimeZone, rows: &mut Rows) -> Result<(), Error> {
    let mut lines = filled_lines(text).take(MAX_LINES_ABOVE_HEADER);
    let (first_line, header_text, header) = lines
        .find_map(|(number, line)| Some((number, line, Header::parse(line)?)))
        .filter(|(.., header)| header.names_nodes)
        .ok_or(Error::new(TableError::NoNodeList))?;

    let mut groups = Groups::default();
    let mut add = |line: usize, cells: &[Cell<'_>]| match row::read(cells, zone, rows)? {
        Some(group) => groups.add(line, group),
        None => Ok(()),
    };

    let table = &text[offset_in(text, header_text)..];
    match header.delimiter {
        Some(delimiter) => read_delimited(table, first_line, delimiter, &mut add)?,
        None => read_aligned(table, first_line, header_text, &mut add)?,
    }

    groups.finish(rows)
}

fn read_aligned(
    table: &str,
    first_line: usize,
    header: &str,
    mut add: impl FnMut(usize, &[Cell<'_>]) -> Result<(), Cause>,
) -> Result<(), Error> {
    let body = filled_lines(table).filter(|(_, row)| row.trim() != header.trim());
    let layout = ColumnLayout::new(header, body.clone().map(|(_, row)| row));

    for (number, row) in body {
        let line = first_line + number - 1;
        let texts = layout
            .split(row)
            .ok_or(Error::at(line, TableError::RowDoesNotFit))?;

        let slots = layout.slots.iter().zip(texts);
        let cells: Vec<_> = slots
            .map(|(slot, text)| Cell::new(slot.column, text, slot.cut_at))
            .collect();
        add(line, &cells).map_err(|cause| Error::at(line, cause))?;
    }
    Ok(())
}

fn read_delimited(
    table: &str,
    first_line: usize,
    delimiter: u8,
    mut add: impl FnMut(usize, &[Cell<'_>]) -> Result<(), Cause>,
) -> Result<(), Error> {
    let columns = delimited_columns(table, first_line, delimiter)?;
    let separator = char::from(delimiter).to_string();

    // sinfo quotes nothing, so the cells that a row has too many belong to a value that holds the
    // delimiter. That is certain only if there is one column that could.
    let mut holders = (0..columns.len()).filter(|&index| columns[index].column.may_hold(delimiter));
    let holder = holders.next().filter(|_| holders.next().is_none());

    for_each_record(table, first_line, delimiter, |record| {
        let mut texts: Vec<_> = record.cells().collect();
        if texts
            .iter()
            .zip(&columns)
            .all(|(text, column)| text.trim() == column.heading)
        {
            return Ok(());
        }

        let joined;
        match (texts.len().checked_sub(columns.len()), holder) {
            (Some(0), _) => {}
            (Some(extra), Some(holder)) => {
                joined = texts[holder..=holder + extra].join(&separator);
                texts.splice(holder..=holder + extra, [joined.as_str()]);
            }
            _ => return Err(TableError::RowDoesNotFit.into()),
        }

        let cells = columns.iter().zip(texts);
        let cells: Vec<_> = cells
            .map(|(column, text)| Cell::new(column.column, text.trim(), column.width()))
            .collect();
        add(record.line, &cells)
    })
}

/// A column has a width if all its cells have one length, and some are padded or cut to it.
struct DelimitedColumn {
    column: Column,
    heading: String,
    length: usize,
    has_one_length: bool,
    is_fitted: bool,
}

impl DelimitedColumn {
    fn width(&self) -> Option<usize> {
        (self.has_one_length && self.is_fitted).then_some(self.length)
    }
}

fn delimited_columns(
    table: &str,
    first_line: usize,
    delimiter: u8,
) -> Result<Vec<DelimitedColumn>, Error> {
    let mut columns: Vec<DelimitedColumn> = Vec::new();

    for_each_record(table, first_line, delimiter, |record| {
        if columns.is_empty() {
            columns.extend(record.cells().map(|text| {
                let heading = Heading::parse(text.trim());
                DelimitedColumn {
                    column: heading.map_or(Column::Other, |heading| heading.column),
                    heading: text.trim().to_owned(),
                    length: text.len(),
                    has_one_length: true,
                    is_fitted: heading.is_some_and(|heading| heading.is_cut),
                }
            }));
        }

        if record.ends.len() == columns.len() {
            for (column, text) in columns.iter_mut().zip(record.cells()) {
                column.has_one_length &= text.len() == column.length;
                column.is_fitted |= text.trim() != text;
            }
        }
        Ok(())
    })?;

    Ok(columns)
}

/// A spreadsheet may have put the heading in quotes.
fn bare_heading(text: &str) -> &str {
    text.trim().trim_matches('"').trim()
}
