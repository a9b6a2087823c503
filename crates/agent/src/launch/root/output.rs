//! Writes the ranks' output, so that no line holds the bytes of two ranks.

use std::io::{self, Write};

use wikigate_pmi::Rank;
use wikigate_wire::launch::Stream;

/// A world's number, and a rank in it.
type Writer = (usize, Rank);
/// Stands for this command itself.
const OURSELVES: Writer = (usize::MAX, 0);

pub(super) struct Printer {
    label: bool,
    output: LineState,
    errors: LineState,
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
    pub fn new(label: bool) -> Self {
        Self {
            label,
            output: LineState::default(),
            errors: LineState::default(),
        }
    }

    pub fn print(
        &mut self,
        world: usize,
        rank: Rank,
        stream: Stream,
        bytes: &[u8],
    ) -> io::Result<()> {
        let label = match self.label {
            true => format!("{}: ", rank_name(world, rank)),
            false => String::new(),
        };

        match stream {
            Stream::Output => {
                let mut output = io::stdout().lock();
                output.write_all(&self.output.format((world, rank), &label, bytes))?;
                output.flush()
            }
            Stream::Error => {
                io::stderr().write_all(&self.errors.format((world, rank), &label, bytes))
            }
        }
    }

    /// Writes a message of our own. It may quote a node, so it is kept to one harmless line.
    pub fn say(&mut self, message: &str) {
        let line = message.replace(char::is_control, " ") + "\n";
        let text = self.errors.format(OURSELVES, "wikigate: ", line.as_bytes());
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
