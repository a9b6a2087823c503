//! Statements that write several rows. Each statement costs a round trip, whatever its size.

/// Each count of rows is a statement that the connection prepares and keeps.
pub(super) const ROWS_PER_STATEMENT: usize = 16;

/// What follows `VALUES`, such as `($1, $2), ($3, $4)`.
pub(super) fn placeholders(rows: usize, columns: usize) -> String {
    let row = |row: usize| {
        let numbers = (1..=columns).map(|column| format!("${}", row * columns + column));
        format!("({})", numbers.collect::<Vec<_>>().join(", "))
    };
    (0..rows).map(row).collect::<Vec<_>>().join(", ")
}
