//! An .xlsx workbook. Its first visible sheet with a header row is read.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx};
use quick_xml::events::Event;
use zip::ZipArchive;

use super::{
    MAX_LINES_ABOVE_HEADER,
    columns::is_header,
    record::{MAX_CELLS, MAX_ROW_BYTES, TableRow},
    row::Table,
};
use crate::{
    hostlist::excerpt,
    import::{Cause, Error, MAX_IMPORT_BYTES, Rows, TableError},
};

const MAX_UNPACKED_BYTES: u64 = 256 << 20;
/// The reader keeps each of these elements in memory, at many times the size of its text.
const KEPT_ELEMENTS: [&str; 7] = [
    "si",
    "xf",
    "numFmt",
    "definedName",
    "sheet",
    "Relationship",
    "mergeCell",
];
const MAX_KEPT_ELEMENTS: usize = 4_000_000;
const MAX_SEARCHED_SHEETS: usize = 20;

type Workbook<'a> = Xlsx<Cursor<&'a [u8]>>;

/// An old .xls file counts too, so that it gets a message that says what to do.
pub(in crate::import) fn is_workbook(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0")
}

pub(in crate::import) fn read_workbook(bytes: &[u8], rows: &mut Rows) -> Result<(), Error> {
    check_unpacked_size(bytes)?;
    check_kept_elements(bytes)?;
    let mut workbook = Xlsx::new(Cursor::new(bytes)).map_err(unreadable)?;

    let sheets = workbook.sheets_metadata().iter();
    let names: Vec<_> = sheets
        .filter(|sheet| sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible)
        .take(MAX_SEARCHED_SHEETS)
        .map(|sheet| sheet.name.clone())
        .collect();

    let awaits_calculation = awaits_calculation(bytes)?;
    for name in &names {
        let sheet = Sheet {
            awaits_calculation,
            ..Sheet::default()
        };
        let sheet = read_sheet(&mut workbook, name, sheet, rows)?;
        let Some((header_line, table)) = sheet.table else {
            continue;
        };

        check_merged_cells(&mut workbook, name, header_line, &table)?;
        if names.len() > 1 {
            rows.note(format!("only the sheet {:?} is read", excerpt(name)));
        }
        return Ok(());
    }
    Err(Error::new(TableError::NoHeader))
}

/// The sizes that an archive declares can be false, so it is unpacked to find out.
fn check_unpacked_size(bytes: &[u8]) -> Result<(), Error> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(unreadable)?;

    let mut size = 0;
    for index in 0..archive.len() {
        let file = archive.by_index(index).map_err(unreadable)?;
        let mut file = file.take(MAX_UNPACKED_BYTES + 1 - size);

        size += io::copy(&mut file, &mut io::sink()).map_err(unreadable)?;
        if size > MAX_UNPACKED_BYTES {
            return Err(Error::new(TableError::WorkbookTooLarge));
        }
    }
    Ok(())
}

/// Any part may be the one with the shared texts, since the workbook chooses their folder.
fn check_kept_elements(bytes: &[u8]) -> Result<(), Error> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(unreadable)?;

    let mut count = 0;
    for index in 0..archive.len() {
        let file = archive.by_index(index).map_err(unreadable)?;
        count += count_kept_elements(BufReader::new(file), MAX_KEPT_ELEMENTS - count);
        if count > MAX_KEPT_ELEMENTS {
            return Err(Error::new(TableError::TooManyTexts));
        }
    }
    Ok(())
}

/// Counts up to one more than the limit. It passes over the flaws that the reader does.
fn count_kept_elements(part: impl BufRead, limit: usize) -> usize {
    let mut xml = quick_xml::Reader::from_reader(part);
    xml.config_mut().check_end_names = false;
    xml.config_mut().allow_unmatched_ends = true;

    let mut count = 0;
    let mut buffer = Vec::new();
    while count <= limit {
        match xml.read_event_into(&mut buffer) {
            Ok(Event::Start(element) | Event::Empty(element)) => {
                count += usize::from(KEPT_ELEMENTS.contains(&element.local_name().as_ref()));
            }
            // A picture is no XML.
            Ok(Event::Eof) | Err(_) => break,
            Ok(_) => {}
        }
        buffer.clear();
    }
    count
}

/// A library that writes formulas cannot calculate them. It stores nothing or 0 as each result, and
/// asks the first spreadsheet that opens the file to calculate all of it.
fn awaits_calculation(bytes: &[u8]) -> Result<bool, Error> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(unreadable)?;
    let Ok(part) = archive.by_name("xl/workbook.xml") else {
        return Ok(false);
    };

    let xml = io::read_to_string(part).map_err(unreadable)?;
    Ok(xml.contains(r#"fullCalcOnLoad="1""#) || xml.contains(r#"fullCalcOnLoad="true""#))
}

/// Cells are read one by one, since a sheet with two distant cells is huge as a grid.
fn read_sheet(
    workbook: &mut Workbook<'_>,
    name: &str,
    mut sheet: Sheet,
    rows: &mut Rows,
) -> Result<Sheet, Error> {
    let mut cells = workbook.worksheet_cells_reader(name).map_err(unreadable)?;

    while let Some(cell) = cells
        .next_cell_with_formula_metadata()
        .map_err(unreadable)?
    {
        let (row, column) = cell.pos;
        let line = row as usize + 1;

        if line != sheet.line {
            sheet
                .finish_row(rows)
                .map_err(|cause| Error::at(sheet.line, cause))?;
            sheet.line = line;
        }
        if sheet.rows_above_header > MAX_LINES_ABOVE_HEADER {
            return Ok(sheet);
        }
        sheet
            .push(column as usize, &cell.value, cell.formula.is_some())
            .map_err(|cause| Error::at(line, cause))?;
    }

    sheet
        .finish_row(rows)
        .map_err(|cause| Error::at(sheet.line, cause))?;
    Ok(sheet)
}

#[derive(Default)]
struct Sheet {
    awaits_calculation: bool,
    /// The line of the header, and the table under it.
    table: Option<(usize, Table)>,
    rows_above_header: usize,
    /// The row that is being collected.
    line: usize,
    text: String,
    ends: Vec<usize>,
    /// The size that the rows so far would have as CSV. Many cells can share one long text.
    size: usize,
}

impl Sheet {
    fn push(
        &mut self,
        column: usize,
        value: &DataRef<'_>,
        is_formula: bool,
    ) -> Result<(), TableError> {
        let is_read = self
            .table
            .as_ref()
            .is_some_and(|(_, table)| table.reads(column));
        let is_stand_in = match value {
            DataRef::Empty => true,
            DataRef::Float(0.0) | DataRef::Int(0) => self.awaits_calculation,
            _ => false,
        };
        if is_read && is_formula && is_stand_in {
            return Err(TableError::Uncalculated);
        }

        let text = match value {
            DataRef::Empty => return Ok(()),
            DataRef::Error(error) if is_read => {
                return Err(TableError::CellError(error.to_string()));
            }
            DataRef::SharedString(text) => *text,
            DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text,
            DataRef::Int(number) => &number.to_string(),
            DataRef::Float(number) => &number.to_string(),
            DataRef::Bool(truth) => &truth.to_string(),
            // A spreadsheet's date has no zone, and must not pass for a number either.
            DataRef::DateTime(_) | DataRef::Error(_) => "(a date)",
        };

        if column >= MAX_CELLS || self.text.len() + text.len() > MAX_ROW_BYTES {
            return Err(TableError::RowTooLong);
        }
        if column < self.ends.len() {
            return Err(TableError::BadWorkbook("its cells are out of order".into()));
        }

        self.ends.resize(column, self.text.len());
        self.text.push_str(text);
        self.ends.push(self.text.len());
        Ok(())
    }

    fn finish_row(&mut self, rows: &mut Rows) -> Result<(), Cause> {
        // A workbook leaves out the empty cells at the end of a row.
        let width = self.table.as_ref().map_or(0, |(_, table)| table.width());
        self.ends
            .resize(self.ends.len().max(width), self.text.len());

        self.size += self.text.len() + self.ends.len();
        if self.size > MAX_IMPORT_BYTES {
            return Err(TableError::WorkbookTooLarge.into());
        }

        let record = TableRow {
            line: self.line,
            text: &self.text,
            ends: &self.ends,
        };
        match &mut self.table {
            _ if record.is_blank_or_rule() => {}
            Some((_, table)) => table.read_row(record, rows)?,
            None if is_header(record.cells()) => {
                self.table = Some((self.line, Table::new(record, rows)?));
            }
            None => self.rows_above_header += 1,
        }

        self.text.clear();
        self.ends.clear();
        Ok(())
    }
}

/// Only the first of some merged cells holds their value, so the rows below it would lose theirs.
fn check_merged_cells(
    workbook: &mut Workbook<'_>,
    sheet: &str,
    header_line: usize,
    table: &Table,
) -> Result<(), Error> {
    for area in workbook
        .merge_cells_by_sheet_name(sheet)
        .map_err(unreadable)?
    {
        let (first_row, first_column) = area.start;
        let (last_row, _) = area.end;
        let line = first_row as usize + 1;

        if line > header_line && last_row > first_row && table.reads(first_column as usize) {
            return Err(Error::at(line, TableError::MergedRows));
        }
    }
    Ok(())
}

fn unreadable(error: impl ToString) -> Error {
    Error::new(TableError::BadWorkbook(excerpt(&error.to_string())))
}
