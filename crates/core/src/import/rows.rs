//! What a reader produces.

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::{Cause, Error, Format, Source, values::Values};
use crate::{
    hostlist::{self, Hostlist, MAX_NODES, Name},
    inventory::{Edit, Gauges, Planner},
};

const MAX_NOTES: usize = 20;

/// What a file says: a row for each node, in natural order. Equal nodes share an edit.
#[derive(Debug)]
pub struct Import {
    pub format: Format,
    pub rows: Vec<Row>,
    pub edits: Vec<Edit>,
    /// What was passed over or corrected, for the person who imports.
    pub notes: Vec<String>,
}

#[derive(Debug)]
pub struct Row {
    pub name: Name,
    pub gauges: Option<Gauges>,
    /// An index in [`Import::edits`].
    pub edit: u32,
    line: u32,
}

impl Import {
    /// Plans each row that `wanted` admits.
    pub fn plan(&self, planner: &mut Planner<'_>, wanted: impl Fn(&Name) -> bool) {
        for row in self.rows.iter().filter(|row| wanted(&row.name)) {
            let index = row.edit as usize;
            let edit = &self.edits[index];

            planner.set(&row.name, row.gauges, index, |info, is_new| {
                if self.format.is_configuration() && !is_new {
                    edit.configure(info);
                } else {
                    edit.apply(info);
                }
            });
        }
    }
}

/// What a file says about one node, or about each node of a hostlist.
#[derive(Debug, Default)]
pub(super) struct Description {
    pub edit: Edit,
    pub gauges: Option<Gauges>,
}

/// Collects an [`Import`].
pub(super) struct Rows {
    pub values: Values,
    format: Format,
    rows: Vec<Row>,
    edits: IndexSet<Edit, RandomState>,
    notes: Vec<String>,
}

impl Rows {
    pub fn new(format: Format, source: Source) -> Self {
        Self {
            values: Values::new(source),
            format,
            rows: Vec::new(),
            edits: IndexSet::default(),
            notes: Vec::new(),
        }
    }

    pub fn add(&mut self, line: usize, name: Name, node: Description) -> Result<(), Cause> {
        self.check_room(1)?;

        let edit = self.share(node.edit)?;
        self.rows.push(Row {
            name,
            gauges: node.gauges,
            edit,
            line: line as u32,
        });
        Ok(())
    }

    /// Adds the nodes of a hostlist, which are all alike.
    pub fn add_all(&mut self, line: usize, names: &str, node: Description) -> Result<(), Cause> {
        if let Ok(name) = names.parse() {
            return self.add(line, name, node);
        }

        let names: Hostlist = names.parse()?;
        self.check_room(names.count())?;

        let edit = self.share(node.edit)?;
        let row = |name| Row {
            name,
            gauges: node.gauges,
            edit,
            line: line as u32,
        };
        self.rows.extend(names.names().into_iter().map(row));
        Ok(())
    }

    pub fn note(&mut self, note: String) {
        if self.has_room_for_notes() && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn has_room_for_notes(&self) -> bool {
        self.notes.len() < MAX_NOTES
    }

    /// A node may be in a file twice, but only with the same values.
    pub fn finish(mut self) -> Result<Import, Error> {
        if self.rows.is_empty() {
            return Err(Error::new(Cause::NoNodes));
        }

        if !self.rows.is_sorted_by(|a, b| a.name < b.name) {
            self.rows.sort_by(|a, b| a.name.cmp(&b.name));
            check_repeats(&self.rows)?;
            self.rows.dedup_by(|a, b| a.name == b.name);
        }

        Ok(Import {
            format: self.format,
            rows: self.rows,
            edits: self.edits.into_iter().collect(),
            notes: self.notes,
        })
    }

    fn check_room(&self, count: usize) -> Result<(), hostlist::Error> {
        if self.rows.len() + count > MAX_NODES {
            return Err(hostlist::Error::TooMany);
        }
        Ok(())
    }

    /// Checks an edit, and gives the index of its one copy.
    fn share(&mut self, edit: Edit) -> Result<u32, Cause> {
        let (index, _) = self.edits.insert_full(edit.checked()?);
        Ok(index as u32)
    }
}

fn check_repeats(sorted: &[Row]) -> Result<(), Error> {
    for [first, second] in sorted.array_windows() {
        if first.name == second.name && first.edit != second.edit {
            let cause = Cause::Contradiction {
                name: first.name.to_string(),
                line: first.line as usize,
            };
            return Err(Error::at(second.line as usize, cause));
        }
    }
    Ok(())
}
