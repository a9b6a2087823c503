//! A table with a header row, as spreadsheets save it.

use std::borrow::Cow;

use super::{Error, Rows, numbered_lines};
use crate::import::read_slurm_state;
use crate::{
    hostlist::{Hostlist, excerpt},
    inventory::{Base, Field, Flags, Invalid, NodeDocument, State, Value, known_cell},
};

/// Each column, with its other spellings. Headers are compared by their letters and digits alone.
const COLUMNS: [(&str, &[&str]); 21] = [
    (
        "name",
        &[
            "node",
            "nodes",
            "nodename",
            "nodelist",
            "host",
            "hostname",
            "hostnames",
        ],
    ),
    ("state", &["status"]),
    ("base_state", &[]),
    ("flags", &[]),
    ("reason", &[]),
    ("reason_by", &[]),
    ("reason_at", &[]),
    ("cpus", &["procs", "np", "cpucount"]),
    ("cpus_allocated", &[]),
    ("memory_mb", &["realmemory", "memmb", "rammb"]),
    ("memory_allocated_mb", &[]),
    ("disk_mb", &["tmpdisk"]),
    ("arch", &["architecture"]),
    ("os", &[]),
    ("features", &["feature"]),
    ("partitions", &["partition"]),
    ("gres", &[]),
    ("gres_allocated", &[]),
    ("load", &[]),
    ("free_memory_mb", &[]),
    ("updated_at", &[]),
];

fn letters(header: &str) -> String {
    header
        .chars()
        .filter(char::is_ascii_alphanumeric)
        .take(40)
        .collect::<String>()
        .to_ascii_lowercase()
}

fn column(header: &str) -> Option<&'static str> {
    let header = letters(header);
    let found = COLUMNS
        .iter()
        .find(|(name, others)| name.replace('_', "") == header || others.contains(&&*header));
    found.map(|(name, _)| *name)
}

/// The header is the first line with a name column and one more that is known, and it shows the delimiter.
pub(super) fn delimiter_of_header(line: &str) -> Option<u8> {
    let found = [b',', b';', b'\t', b'|'].into_iter().find(|&delimiter| {
        let known: Vec<_> = line
            .split(char::from(delimiter))
            .take(1000)
            .filter_map(column)
            .collect();
        known.len() > 1 && known.contains(&"name")
    });
    found.or_else(|| {
        line.trim()
            .trim_matches('"')
            .eq_ignore_ascii_case("name")
            .then_some(b',')
    })
}

pub(super) fn read(text: &str, rows: &mut Rows) -> Result<(), Error> {
    let header = numbered_lines(text)
        .find_map(|(number, line)| Some((number, line, delimiter_of_header(line)?)));
    let (first, header, delimiter) = header
        .ok_or_else(|| Error::new("no header row has a `name` column beside one such as `cpus`"))?;
    let table = &text[header.as_ptr().addr() - text.as_ptr().addr()..];
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .flexible(true)
        .from_reader(table.as_bytes());
    let headers = reader.headers().map_err(|error| Error::at(first, error))?;
    let columns = columns(headers, rows).map_err(|error| Error::at(first, error))?;
    let (mut record, mut lines) = (csv::StringRecord::new(), super::LineCounter::new(table));
    while reader.read_record(&mut record).map_err(Error::new)? {
        let start = record.position().map_or(0, |at| at.byte() as usize);
        let raw = table
            .get(start..reader.position().byte() as usize)
            .unwrap_or_default();
        let line =
            first - 1 + lines.at(start + raw.len() - raw.trim_start_matches(['\r', '\n']).len());
        if record.iter().all(|cell| cell.trim().is_empty()) || raw.trim() == header.trim() {
            continue;
        }
        let fail = |error: Invalid| Error::at(line, error);
        if raw.contains(&format!("{}\"", char::from(delimiter)))
            && raw.matches('"').count() % 2 == 1
        {
            return Err(Error::at(line, "a quote is not closed"));
        }
        let (names, fields) = row(&columns, &record).map_err(fail)?;
        let (edit, gauges) = fields.into_edit().map_err(Invalid::from).map_err(fail)?;
        let edit = rows.edit(edit).map_err(fail)?;
        names
            .names()
            .into_iter()
            .try_for_each(|name| rows.push(line, name, edit, gauges))?;
    }
    Ok(())
}

/// For each header, its column: `Some("")` where it is passed over, and `None` where the header is empty.
fn columns(
    headers: &csv::StringRecord,
    rows: &mut Rows,
) -> Result<Vec<Option<&'static str>>, Invalid> {
    let mut columns = Vec::new();
    for header in headers.iter().map(str::trim) {
        let known = column(header);
        if known.is_some() && columns.contains(&known) {
            return Err(Invalid(format!(
                "two columns give {}",
                known.unwrap_or_default()
            )));
        }
        if known.is_none() && !header.is_empty() {
            let header = excerpt(header);
            if ["mem", "ram", "cpu", "core", "disk", "gpu"]
                .iter()
                .any(|start| letters(&header).starts_with(start))
            {
                return Err(Invalid(format!(
                    "the column {header:?} is unclear: name it cpus, memory_mb, disk_mb or gres, or remove it"
                )));
            }
            rows.note(format!(
                "the column {header:?} is not a node field, and is ignored"
            ));
        }
        // An unnamed first column is the row number that data tools add.
        columns.push(known.or((!header.is_empty() || columns.is_empty()).then_some("")));
    }
    Ok(columns)
}

fn row(
    columns: &[Option<&str>],
    record: &csv::StringRecord,
) -> Result<(Hostlist, NodeDocument), Invalid> {
    let stray = record
        .iter()
        .enumerate()
        .any(|(at, cell)| !cell.trim().is_empty() && columns.get(at).is_none_or(Option::is_none));
    let wanted = columns
        .iter()
        .rposition(Option::is_some)
        .map_or(0, |last| last + 1);
    if stray || record.len() < wanted {
        let found = record.len();
        return Err(Invalid(format!(
            "the row has {found} cells under {wanted} headers; a cell that holds the delimiter needs quotes"
        )));
    }
    let (mut fields, mut slurm_flags) = (NodeDocument::default(), Vec::new());
    for (column, cell) in columns
        .iter()
        .zip(record)
        .filter_map(|(column, cell)| Some(((*column)?, cell)))
    {
        let cell = unguarded(cell);
        let known = known_cell(cell);
        match (column, Field::shown_as(column)) {
            (_, Some(field)) => fields.edit.read_cell(field, cell)?,
            ("name", _) => fields.name = Some(cell.to_owned()),
            ("state", _) => {
                (fields.edit.state, slurm_flags) = known
                    .map(state)
                    .transpose()?
                    .map_or((None, Vec::new()), |(state, flags)| (Some(state), flags))
            }
            ("load", _) => {
                let load = known.map(|cell| cell.replace(',', ".").parse()).transpose();
                fields.load = Some(load.map_err(|_| {
                    Invalid(format!(
                        "load is {:?}, which is not a number",
                        excerpt(cell)
                    ))
                })?);
            }
            ("free_memory_mb", _) => fields.free_memory_mb = Value::from_cell(cell)?,
            _ => {}
        }
    }
    if !slurm_flags.is_empty() {
        slurm_flags.extend(fields.edit.flags.iter().flatten().cloned());
        fields.edit.flags = Some(Flags::new(slurm_flags)?);
    }
    let name = fields.name.take().unwrap_or_default();
    if name.contains(char::is_whitespace) && !name.contains([',', '['])
        || ["total", "totals", "sum"].contains(&&*letters(&name))
    {
        return Err(Invalid(format!(
            "{:?} looks like a note or a row of totals, not a node: remove the row",
            excerpt(&name)
        )));
    }
    Ok((name.parse()?, fields))
}

/// One of wikigate's states, or Slurm's words for one with the flags that they carry.
fn state(cell: &str) -> Result<(State, Vec<String>), Invalid> {
    cell.parse()
        .map(|state| (state, Vec::new()))
        .or_else(|error| {
            let (base, flags) = read_slurm_state(cell.split('+'));
            match State::derive(base, &flags) {
                State::Unknown if base == Base::Unknown => Err(Invalid::from(error)),
                state => Ok((state, flags)),
            }
        })
}

/// Puts an apostrophe before text that a spreadsheet would run as a formula, or that the reader would trim.
pub fn spreadsheet_cell(text: &str) -> Cow<'_, str> {
    if needs_guard(text) {
        format!("'{text}").into()
    } else {
        text.into()
    }
}

fn needs_guard(text: &str) -> bool {
    text.starts_with(['=', '+', '-', '@', '\'']) || text.trim() != text
}

fn unguarded(cell: &str) -> &str {
    cell.trim_start()
        .strip_prefix('\'')
        .filter(|text| needs_guard(text))
        .unwrap_or(cell.trim())
}
