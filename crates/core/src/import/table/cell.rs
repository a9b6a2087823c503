//! Keeps the text of a cell from being taken for a formula.

use std::borrow::Cow;

/// Puts an apostrophe before text that a spreadsheet would run as a formula, or that an import
/// would trim.
pub fn spreadsheet_cell(text: &str) -> Cow<'_, str> {
    if needs_apostrophe(text) {
        format!("'{text}").into()
    } else {
        text.into()
    }
}

/// Undoes [`spreadsheet_cell`], and trims any other cell.
pub(super) fn cell_text(cell: &str) -> &str {
    let guarded = cell
        .trim_start()
        .strip_prefix('\'')
        .filter(|text| needs_apostrophe(text));
    guarded.unwrap_or(cell.trim())
}

fn needs_apostrophe(text: &str) -> bool {
    text.starts_with(['=', '+', '-', '@', '\'']) || text.trim() != text
}
