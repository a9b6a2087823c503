use foldhash::HashMap;

use super::{Error, Format};
use crate::{
    hostlist::{self, MAX_NODES, Name},
    inventory::{Edit, Gauges, Invalid, Planner},
};

/// What a file says: a row for each node, in natural order, pointing at one of a few distinct edits.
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
    pub edit: u32,
    line: u32,
}

impl Import {
    /// Plans each row that `wanted` admits. A configuration file gives state only to the nodes that it creates.
    pub fn plan(&self, planner: &mut Planner<'_>, wanted: impl Fn(&Name) -> bool) {
        for row in self.rows.iter().filter(|row| wanted(&row.name)) {
            let edit = &self.edits[row.edit as usize];
            planner.set(
                &row.name,
                row.gauges,
                row.edit as usize,
                |info, is_new| match self.format {
                    Format::SlurmConf if !is_new => edit.configure(info),
                    _ => edit.apply(info),
                },
            );
        }
    }
}

/// Collects an [`Import`].
pub(super) struct Rows {
    format: Format,
    damaged: bool,
    /// The text comes from a running Slurm, and will be offered to a scheduler.
    pub live: bool,
    rows: Vec<Row>,
    edits: HashMap<Edit, u32>,
    notes: Vec<String>,
}

impl Rows {
    pub fn new(format: Format, damaged: bool) -> Self {
        Self {
            format,
            damaged,
            live: false,
            rows: Vec::new(),
            edits: HashMap::default(),
            notes: Vec::new(),
        }
    }

    pub fn live(format: Format) -> Self {
        Self {
            live: true,
            ..Self::new(format, false)
        }
    }

    pub fn add(
        &mut self,
        line: usize,
        name: &str,
        node: Result<(Edit, Option<Gauges>), Invalid>,
    ) -> Result<(), Error> {
        let name = name.parse().map_err(|error| Error::at(line, error))?;
        let (edit, gauges) = node.map_err(|error| Error::at(line, error))?;
        let edit = self.edit(edit).map_err(|error| Error::at(line, error))?;
        self.push(line, name, edit, gauges)
    }

    /// Checks an edit, and gives its number.
    pub fn edit(&mut self, edit: Edit) -> Result<u32, Invalid> {
        let edit = edit.checked()?;
        if self.damaged && format!("{edit:?}").contains(char::REPLACEMENT_CHARACTER) {
            return Err(Invalid(
                "the text is not UTF-8: save the file as UTF-8".into(),
            ));
        }
        let next = self.edits.len() as u32;
        Ok(*self.edits.entry(edit).or_insert(next))
    }

    pub fn push(
        &mut self,
        line: usize,
        name: Name,
        edit: u32,
        gauges: Option<Gauges>,
    ) -> Result<(), Error> {
        if self.rows.len() == MAX_NODES {
            return Err(Error::at(line, hostlist::Error::TooMany));
        }
        self.rows.push(Row {
            name,
            gauges,
            edit,
            line: line as u32,
        });
        Ok(())
    }

    pub fn note(&mut self, note: String) {
        if self.notes.len() < 20 {
            self.notes.push(note);
        }
    }

    pub fn finish(mut self) -> Result<Import, Error> {
        if !self.rows.is_sorted_by(|a, b| a.name < b.name) {
            self.rows.sort_by(|a, b| a.name.cmp(&b.name));
            if let Some([first, second]) = self
                .rows
                .array_windows()
                .find(|[a, b]| a.name == b.name && a.edit != b.edit)
            {
                let message = format!(
                    "{} is also on line {}, with other values",
                    second.name, first.line
                );
                return Err(Error::at(second.line as usize, message));
            }
            self.rows.dedup_by(|a, b| a.name == b.name);
        }
        if self.rows.is_empty() {
            return Err(Error::new("no node is described"));
        }
        let mut edits: Vec<_> = self.edits.into_iter().collect();
        edits.sort_by_key(|(_, number)| *number);
        let edits = edits.into_iter().map(|(edit, _)| edit).collect();
        Ok(Import {
            format: self.format,
            rows: self.rows,
            edits,
            notes: self.notes,
        })
    }
}
