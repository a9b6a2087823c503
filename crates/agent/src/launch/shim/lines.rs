//! Cuts a rank's output at the ends of lines, so that the lines of two ranks do not mix.

use bytes::{Bytes, BytesMut};

/// A longer line is sent in pieces.
const MAX_LINE_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Lines {
    unsent: BytesMut,
}

impl Lines {
    /// Takes more output, and returns what is ready to send, which may be nothing.
    pub fn push(&mut self, bytes: &[u8]) -> Bytes {
        self.unsent.extend_from_slice(bytes);

        let unfinished = match bytes.iter().rev().position(|&byte| byte == b'\n') {
            Some(after_last_break) => after_last_break,
            None if self.unsent.len() > MAX_LINE_BYTES => 0,
            None => self.unsent.len(),
        };
        self.unsent
            .split_to(self.unsent.len() - unfinished)
            .freeze()
    }

    /// The last line, if it has no line break.
    pub fn finish(self) -> Bytes {
        self.unsent.freeze()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_lines_are_sent_until_the_end() {
        let mut lines = Lines::default();

        assert_eq!(lines.push(b"on"), "");
        assert_eq!(lines.push(b"e\ntwo\nthr"), "one\ntwo\n");
        assert_eq!(lines.push(b"ee"), "");
        assert_eq!(lines.finish(), "three");
    }

    #[test]
    fn a_line_without_end_is_not_held_for_ever() {
        let mut lines = Lines::default();

        assert_eq!(lines.push(&[b'x'; MAX_LINE_BYTES]), "");
        assert_eq!(lines.push(b"x").len(), MAX_LINE_BYTES + 1);
    }
}
