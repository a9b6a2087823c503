//! Writes the ranks' output. Without labels, it adds no byte to it.

use std::{
    fs::File,
    io::{self, Write},
};

use wikigate_pmi::Rank;
use wikigate_wire::launch::Stream;

/// A world's number, and a rank in it.
type Writer = (usize, Rank);
/// Stands for this command itself.
const OURSELVES: Writer = (usize::MAX, 0);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Labels {
    None,
    Plain,
    /// All have the width of the highest rank.
    Aligned,
}

pub(super) struct Printer {
    /// `None` is for no labels.
    label_width: Option<usize>,
    output: (File, LineState),
    errors: (File, LineState),
    /// The terminal is in raw mode, where a line must end with a carriage return too.
    pub is_raw: bool,
}

#[derive(Default)]
struct LineState {
    /// Who wrote the last line, if that has no line break yet.
    unfinished: Option<Writer>,
}

/// `3` for a rank that was asked for, and `1.3` for one of the first spawn.
pub(super) fn rank_name(world: usize, rank: Rank) -> String {
    match world {
        0 => rank.to_string(),
        _ => format!("{world}.{rank}"),
    }
}

impl Printer {
    pub fn new(labels: Labels, ranks: u32, output: File, errors: File) -> Self {
        Self {
            label_width: match labels {
                Labels::None => None,
                Labels::Plain => Some(0),
                Labels::Aligned => Some(ranks.saturating_sub(1).to_string().len()),
            },
            output: (output, LineState::default()),
            errors: (errors, LineState::default()),
            is_raw: false,
        }
    }

    pub fn print(
        &mut self,
        world: usize,
        rank: Rank,
        stream: Stream,
        bytes: &[u8],
    ) -> io::Result<()> {
        let (file, state) = match stream {
            Stream::Output => &mut self.output,
            Stream::Error => &mut self.errors,
        };

        let Some(width) = self.label_width else {
            state.unfinished = (!bytes.ends_with(b"\n")).then_some((world, rank));
            return file.write_all(bytes);
        };
        let label = format!("{:>width$}: ", rank_name(world, rank));
        file.write_all(&state.format((world, rank), &label, bytes))
    }

    /// Ends the last lines, if they have labels.
    pub fn finish(&mut self) {
        for (file, state) in [&mut self.output, &mut self.errors] {
            if self.label_width.is_some() && state.unfinished.take().is_some() {
                // All that the ranks wrote has been written.
                let _ = file.write_all(b"\n");
            }
        }
    }

    /// Writes a message of our own. It may quote a node, so it is kept to one harmless line.
    pub fn say(&mut self, message: &str) {
        let end = if self.is_raw { "\r\n" } else { "\n" };
        let line = message.replace(char::is_control, " ") + end;
        let text = self
            .errors
            .1
            .format(OURSELVES, "wikigate: ", line.as_bytes());
        // There is nowhere else to report that the standard error cannot be written.
        let _ = io::stderr().write_all(&text);
    }
}

impl LineState {
    fn format(&mut self, writer: Writer, label: &str, bytes: &[u8]) -> Vec<u8> {
        let mut text = Vec::with_capacity(bytes.len());
        if self.unfinished.is_some_and(|last| last != writer) {
            text.push(b'\n');
            self.unfinished = None;
        }

        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            if self.unfinished.is_none() {
                text.extend(label.as_bytes());
            }
            text.extend(line);
            self.unfinished = (!line.ends_with(b"\n")).then_some(writer);
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_own_rank_continues_an_unfinished_line() {
        let mut state = LineState::default();

        assert_eq!(state.format((0, 0), "0: ", b"a\nb"), b"0: a\n0: b");
        assert_eq!(state.format((0, 0), "0: ", b"c"), b"c");
        assert_eq!(state.format((0, 1), "1: ", b"d\n"), b"\n1: d\n");
    }
}
