//! People write more than names in a name column, and nearly any word is a valid name.

use super::columns::letters;
use crate::{
    hostlist::{Hostlist, excerpt},
    import::{
        TableError,
        text::{is_one_of, offset_in},
    },
};

const TOTALS: [&str; 8] = [
    "total", "totals", "subtotal", "sum", "summe", "gesamt", "average", "count",
];

/// What the rest of the table says about a name cell.
pub(in crate::import) struct NameContext {
    /// The header is `name` itself, and not a word such as `Nodes`, which could head a count.
    pub allows_numbers: bool,
    /// The table has other columns, and the row has nothing in them.
    pub is_alone_in_row: bool,
}

pub(in crate::import) fn check_names(cell: &str, context: &NameContext) -> Result<(), TableError> {
    let is_number = !cell.is_empty() && cell.bytes().all(|b| b.is_ascii_digit() || b == b'.');
    if is_number && !context.allows_numbers {
        return Err(TableError::Count(excerpt(cell)));
    }

    let is_word = !cell.is_empty() && !has_digit(cell);
    if is_word && (context.is_alone_in_row || is_one_of(&letters(cell), &TOTALS)) {
        return Err(TableError::Note(excerpt(cell)));
    }

    if !cell.contains(char::is_whitespace) {
        return Ok(());
    }
    if !cell.contains([',', '[']) && !Hostlist::terms(cell).take(1).all(has_digit) {
        return Err(TableError::Note(excerpt(cell)));
    }
    if has_remark(cell) {
        return Err(TableError::Remark(excerpt(cell)));
    }
    Ok(())
}

/// After a blank, only a range is surely more nodes. After a comma and a blank, a numbered name is.
fn has_remark(cell: &str) -> bool {
    let mut previous_end = None;

    Hostlist::terms(cell).any(|term| {
        let start = offset_in(cell, term);
        let gap = previous_end.map_or("", |end| &cell[end..start]);
        previous_end = Some(start + term.len());

        match (gap.contains(char::is_whitespace), gap.contains(',')) {
            (false, _) => false,
            (true, true) => !has_digit(term),
            (true, false) => !term.contains('['),
        }
    })
}

fn has_digit(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_digit())
}
