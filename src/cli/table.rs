//! Tables that fit the terminal. Into a pipe, each row is one line with every column.

use anyhow::Result;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::terminal::{line, printable};

/// A longer cell is cut, and ends in `+`.
const MAX_CELL_WIDTH: usize = 48;
/// To fit a terminal, a column is narrowed no further than this. Figures are shorter, so none is cut.
const MIN_CELL_WIDTH: usize = 18;
/// The least that the last column is given.
const MIN_LAST_WIDTH: usize = 16;
const GAP: usize = 2;

/// The last column is never cut, so it is the place for hostlists. In a terminal it goes on below.
pub(super) struct Table {
    /// The header comes first. No row holds the last column.
    rows: Vec<Vec<String>>,
    last_column: Vec<String>,
    droppable: &'static [&'static str],
}

impl Table {
    pub fn new<const N: usize>(
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Self {
        let mut table = Self {
            rows: Vec::new(),
            last_column: Vec::new(),
            droppable: &[],
        };
        for row in [header.map(str::to_owned)].into_iter().chain(rows) {
            let mut cells: Vec<_> = row.iter().map(|cell| printable(cell)).collect();
            table.last_column.extend(cells.pop());
            table.rows.push(cells);
        }
        table
    }

    /// Names the columns to leave out, in this order, where the terminal has no room for them.
    pub fn dropping_if_narrow(self, droppable: &'static [&'static str]) -> Self {
        Self { droppable, ..self }
    }

    pub fn print(self) -> Result<()> {
        let width = terminal_size::terminal_size_of(std::io::stdout())
            .map(|(width, _)| usize::from(width.0));
        line(self.lines(width.unwrap_or(usize::MAX)).join("\n"))
    }

    fn lines(mut self, width: usize) -> Vec<String> {
        let widest_last = self
            .last_column
            .iter()
            .map(|cell| cell.width())
            .max()
            .unwrap_or(0);
        let widths = self.fit(width.saturating_sub(widest_last.min(MIN_LAST_WIDTH)));
        let indent = with_gaps(&widths);
        let room = width.saturating_sub(indent).max(MIN_LAST_WIDTH);

        let mut lines = Vec::new();
        for (cells, last) in self.rows.iter().zip(&self.last_column) {
            let mut start: String = cells
                .iter()
                .zip(&widths)
                .map(|(cell, width)| padded(cell, *width))
                .collect();
            for part in wrapped(last, room) {
                lines.push((start + part).trim_end().to_owned());
                start = " ".repeat(indent);
            }
        }
        lines
    }

    /// Drops and narrows columns until they fit, as far as that is allowed. Returns their widths.
    fn fit(&mut self, room: usize) -> Vec<usize> {
        let mut droppable = self.droppable.iter();
        while with_gaps(&self.widths(MIN_CELL_WIDTH)) > room {
            let Some(title) = droppable.next() else { break };
            self.drop_column(title);
        }

        let mut widths = self.widths(MAX_CELL_WIDTH);
        while with_gaps(&widths) > room {
            let Some(widest) = widths
                .iter_mut()
                .filter(|width| **width > MIN_CELL_WIDTH)
                .max()
            else {
                break;
            };
            *widest -= 1;
        }
        widths
    }

    fn widths(&self, limit: usize) -> Vec<usize> {
        let columns = self.rows.first().map_or(0, Vec::len);
        let widest = |column: usize| {
            self.rows
                .iter()
                .map(|row| row[column].width())
                .max()
                .unwrap_or(0)
        };
        (0..columns)
            .map(|column| widest(column).min(limit))
            .collect()
    }

    fn drop_column(&mut self, title: &str) {
        if let Some(column) = self.rows[0].iter().position(|known| known == title) {
            for row in &mut self.rows {
                row.remove(column);
            }
        }
    }
}

fn with_gaps(widths: &[usize]) -> usize {
    widths.iter().map(|width| width + GAP).sum()
}

fn padded(cell: &str, width: usize) -> String {
    let text = match cell {
        "" => "-".to_owned(),
        _ if cell.width() > width => format!("{}+", start_within(cell, width - 1)),
        _ => cell.to_owned(),
    };

    let padding = (width + GAP).saturating_sub(text.width());
    text + &" ".repeat(padding)
}

/// Breaks text into lines, after a comma or a blank where there is one.
fn wrapped(mut text: &str, width: usize) -> Vec<&str> {
    let mut lines = Vec::new();
    loop {
        let fitting = start_within(text, width);
        if fitting.len() == text.len() {
            lines.push(text);
            return lines;
        }

        let end = fitting
            .rfind([',', ' '])
            .map_or(fitting.len(), |separator| separator + 1);
        lines.push(&text[..end]);
        text = &text[end..];
    }
}

fn start_within(text: &str, width: usize) -> &str {
    let mut used = 0;
    let beyond = text.char_indices().find(|(_, c)| {
        used += c.width().unwrap_or(0);
        used > width
    });
    &text[..beyond.map_or(text.len(), |(index, _)| index)]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table() -> Table {
        let row = [
            "ib,milan,nvme,large",
            "温度 is far too high in this rack",
            "n[1,3,5,7,9,11,13,15,17,19]",
        ];
        Table::new(["FEATURES", "REASON", "NODES"], [row.map(str::to_owned)])
            .dropping_if_narrow(&["FEATURES"])
    }

    #[test]
    fn a_pipe_gets_every_column_and_one_line_a_row() {
        assert_eq!(
            table().lines(usize::MAX)[1..],
            ["ib,milan,nvme,large  温度 is far too high in this rack  n[1,3,5,7,9,11,13,15,17,19]"]
        );
    }

    #[test]
    fn a_narrow_terminal_loses_columns_and_marks_cuts_but_keeps_the_whole_hostlist() {
        assert_eq!(
            table().lines(40),
            [
                "REASON                  NODES",
                "温度 is far too high +  n[1,3,5,7,9,11,",
                "                        13,15,17,19]",
            ]
        );
    }
}
