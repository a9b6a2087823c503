//! What a table's headers mean. They are compared by their letters and digits alone.

use crate::{
    hostlist::excerpt,
    import::{Rows, TableError},
    inventory::{Field, NodeDocument},
};

/// Headers that other programs and people use, with the field that each stands for.
const OTHER_SPELLINGS: [(&str, &str); 19] = [
    ("node", "name"),
    ("nodes", "name"),
    ("nodename", "name"),
    ("nodelist", "name"),
    ("host", "name"),
    ("hostname", "name"),
    ("hostnames", "name"),
    ("status", "state"),
    ("procs", "cpus"),
    ("np", "cpus"),
    ("cpucount", "cpus"),
    ("realmemory", "memory_mb"),
    ("memmb", "memory_mb"),
    ("rammb", "memory_mb"),
    ("tmpdisk", "disk_mb"),
    ("architecture", "arch"),
    ("feature", "features"),
    ("availfeatures", "features"),
    ("partition", "partitions"),
];

/// A header that starts so is meant to give a size, and ignoring it would lose that unseen.
const STARTS_OF_SIZES: [&str; 6] = ["mem", "ram", "cpu", "core", "disk", "gpu"];
const MAX_HEADER_CHARACTERS: usize = 100;
const MAX_SEARCHED_HEADERS: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Column {
    Name,
    State,
    Field(Field),
    Load,
    FreeMemory,
    Ignored,
    /// It has no header, so a value in it has slipped out of its own column.
    Unnamed,
}

impl Column {
    fn of_member(member: &str) -> Self {
        match member {
            "name" => Self::Name,
            "state" => Self::State,
            "load" => Self::Load,
            "free_memory_mb" => Self::FreeMemory,
            _ => Field::shown_as(member).map_or(Self::Ignored, Self::Field),
        }
    }
}

/// A header row has a name column and one more that is known, or `name` by itself.
pub(super) fn is_header<'a>(cells: impl Iterator<Item = &'a str>) -> bool {
    let cells = cells
        .take(MAX_SEARCHED_HEADERS)
        .filter(|cell| !cell.trim().is_empty());
    let headers: Vec<_> = cells.map(letters).collect();
    let known: Vec<_> = headers.iter().filter_map(|header| member(header)).collect();

    headers == ["name"] || (known.len() > 1 && known.contains(&"name"))
}

pub(super) fn read_header<'a>(
    cells: impl Iterator<Item = &'a str> + Clone,
    rows: &mut Rows,
) -> Result<Vec<Column>, TableError> {
    let name_columns = cells
        .clone()
        .filter(|cell| member(&letters(cell)) == Some("name"))
        .count();

    let mut members = Vec::new();
    let mut columns = Vec::new();
    for header in cells.map(str::trim) {
        let letters = letters(header);
        let is_count = letters == "nodes" && name_columns > 1;

        let column = match member(&letters).filter(|_| !is_count) {
            Some(member) if members.contains(&member) => {
                return Err(TableError::RepeatedColumn(member));
            }
            Some(member) => {
                members.push(member);
                Column::of_member(member)
            }
            // An unnamed first column is the row number that data tools add.
            None if header.is_empty() && columns.is_empty() => Column::Ignored,
            None if header.is_empty() => Column::Unnamed,
            None if STARTS_OF_SIZES
                .iter()
                .any(|start| letters.starts_with(start)) =>
            {
                return Err(TableError::UnclearColumn(excerpt(header)));
            }
            None => {
                let header = excerpt(header);
                rows.note(format!(
                    "the column {header:?} is not a node field, and is ignored"
                ));
                Column::Ignored
            }
        };
        columns.push(column);
    }

    while columns.last() == Some(&Column::Unnamed) {
        columns.pop();
    }
    Ok(columns)
}

/// The member of a node's document that a header's letters stand for.
fn member(letters: &str) -> Option<&'static str> {
    let is_spelt_so = |name: &&str| {
        name.bytes()
            .filter(|&byte| byte != b'_')
            .eq(letters.bytes())
    };
    let other = OTHER_SPELLINGS
        .iter()
        .find(|(spelling, _)| *spelling == letters);

    NodeDocument::members()
        .find(is_spelt_so)
        .or(other.map(|(_, member)| *member))
}

pub(super) fn letters(text: &str) -> String {
    let letters = text
        .chars()
        .take(MAX_HEADER_CHARACTERS)
        .filter(char::is_ascii_alphanumeric);
    letters.map(|letter| letter.to_ascii_lowercase()).collect()
}
