//! Reading the rows under a header.

use super::{
    cell::cell_text,
    columns::{Column, letters, read_header},
    names::{NameContext, check_names},
    record::TableRow,
};
use crate::{
    import::{
        Cause, Rows, TableError,
        rows::Description,
        slurm_state::read_table_state,
        text::{decimal, items},
    },
    inventory::{Edit, Field, Flags, NodeDocument, State, Value, known_cell},
};

pub(super) struct Table {
    columns: Vec<Column>,
    header: String,
    allows_numbers_as_names: bool,
    /// wikigate wrote it, so that `none` or `n/a` in a list or a text is the real value.
    is_export: bool,
    /// The cells of the row before. Most rows repeat them, and need not be parsed again.
    previous: Vec<Option<String>>,
    edit: Edit,
    /// The flags that a state in Slurm's words carries.
    state_flags: Flags,
    load: Option<Option<f64>>,
    free_memory_mb: Option<Option<u64>>,
}

impl Table {
    pub fn new(header: TableRow<'_>, rows: &mut Rows) -> Result<Self, Cause> {
        let columns = read_header(header.cells(), rows)?;

        Ok(Self {
            header: header.text.to_owned(),
            allows_numbers_as_names: header.cells().any(|cell| letters(cell) == "name"),
            is_export: columns.contains(&Column::Field(Field::Base)),
            previous: vec![None; columns.len()],
            columns,
            edit: Edit::default(),
            state_flags: Flags::default(),
            load: None,
            free_memory_mb: None,
        })
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    /// Whether the column at `index` goes into the inventory.
    pub fn reads(&self, index: usize) -> bool {
        !matches!(
            self.columns.get(index),
            None | Some(Column::Ignored | Column::Unnamed)
        )
    }

    pub fn read_row(&mut self, record: TableRow<'_>, rows: &mut Rows) -> Result<(), Cause> {
        // A table that was put together from several files repeats its header.
        if record.text == self.header {
            return Ok(());
        }
        self.check_cell_count(record)?;

        let mut names = "";
        let mut other_cells = 0;
        for (index, cell) in record.cells().enumerate().take(self.width()) {
            if self.columns[index] == Column::Name {
                names = cell_text(cell);
                continue;
            }
            other_cells += usize::from(!cell.trim_start().is_empty());

            if self.reads(index) && self.previous[index].as_deref() != Some(cell) {
                rows.values.check_encoding(cell)?;
                self.read_cell(self.columns[index], cell_text(cell))?;
                cell.clone_into(self.previous[index].get_or_insert_default());
            }
        }

        let context = NameContext {
            allows_numbers: self.allows_numbers_as_names,
            is_alone_in_row: other_cells == 0 && self.width() > 2,
        };
        check_names(names, &context)?;
        rows.add_all(record.line, names, self.describe()?)
    }

    fn check_cell_count(&self, record: TableRow<'_>) -> Result<(), TableError> {
        let has_stray_value = record.cells().enumerate().any(|(index, cell)| {
            matches!(self.columns.get(index), None | Some(Column::Unnamed))
                && !cell.trim().is_empty()
        });

        let cells = record.ends.len();
        if has_stray_value || cells < self.width() {
            return Err(TableError::CellCount {
                cells,
                headers: self.width(),
            });
        }
        Ok(())
    }

    fn read_cell(&mut self, column: Column, cell: &str) -> Result<(), Cause> {
        match column {
            Column::State => self.read_state(cell)?,
            Column::Field(field) if self.is_export => self.edit.read_cell(field, cell)?,
            Column::Field(field) => self.edit.read_cell(field, &without_marks(field, cell))?,
            Column::Load => {
                let load = known_cell(cell).map(|load| decimal("load", &load.replace(',', ".")));
                self.load = Some(load.transpose()?);
            }
            Column::FreeMemory => {
                self.free_memory_mb =
                    Value::from_cell(cell).map_err(|error| error.in_field("free_memory_mb"))?;
            }
            Column::Name | Column::Ignored | Column::Unnamed => {}
        }
        Ok(())
    }

    fn read_state(&mut self, cell: &str) -> Result<(), Cause> {
        self.state_flags = Flags::default();
        self.edit.state = None;
        let Some(cell) = known_cell(cell) else {
            return Ok(());
        };

        if let Ok(state) = cell.parse() {
            self.edit.state = Some(state);
        } else {
            let (base, flags) = read_table_state(cell)?;
            self.edit.state = Some(State::derive(base, &flags));
            self.state_flags = flags;
        }
        Ok(())
    }

    fn describe(&self) -> Result<Description, Cause> {
        let mut edit = self.edit.clone();
        if !self.state_flags.is_empty() {
            let own_flags = edit.flags.iter().flatten();
            edit.flags = Some(Flags::new(own_flags.chain(&self.state_flags))?);
        }

        let document = NodeDocument {
            edit,
            load: self.load,
            free_memory_mb: self.free_memory_mb,
            ..NodeDocument::default()
        };
        let (edit, gauges) = document.into_edit()?;
        Ok(Description { edit, gauges })
    }
}

/// Takes out what Slurm and people write for "no value", and the `*` on Slurm's default partition.
fn without_marks(field: Field, cell: &str) -> String {
    // In this column, `none` is a value: it says that nothing is allocated.
    let is_none = cell.eq_ignore_ascii_case("none") && field != Field::GresAllocated;
    let cell = known_cell(cell).filter(|_| !is_none).unwrap_or_default();

    if field == Field::Partitions && cell.contains('*') {
        let mut names = String::new();
        for name in items(cell, &[',']) {
            names.extend([name.trim_end_matches('*'), ","]);
        }
        return names;
    }
    cell.to_owned()
}
