//! What a backup needs to know of a table.

/// A table in a backup. Its columns must all be `TEXT NOT NULL` or `BIGINT`.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Table {
    pub name: &'static str,
    /// The names, between commas.
    pub columns: &'static str,
    pub is_merged: bool,
}

impl Table {
    /// A restore leaves only the backup's rows.
    pub const fn replaced(name: &'static str, columns: &'static str) -> Self {
        Self {
            name,
            columns,
            is_merged: false,
        }
    }

    /// A restore adds the backup's rows to those that are there, as a list of revocations needs.
    pub const fn merged(name: &'static str, columns: &'static str) -> Self {
        Self {
            name,
            columns,
            is_merged: true,
        }
    }

    pub fn width(&self) -> usize {
        self.columns.split(',').count()
    }
}
