//! Cuts a rank's output at the ends of lines, so that the lines of two ranks do not mix. A
//! carriage return ends a line too, so that a progress line is seen while it is news.

use bytes::{Bytes, BytesMut};

/// A longer line is sent in pieces.
const MAX_LINE_BYTES: usize = 64 << 10;

pub(super) struct Lines {
    unsent: BytesMut,
    most_held: usize,
}

impl Lines {
    pub fn new(is_unbuffered: bool) -> Self {
        Self {
            unsent: BytesMut::new(),
            most_held: if is_unbuffered { 0 } else { MAX_LINE_BYTES },
        }
    }

    /// Takes more output, and returns what is ready to send, which may be nothing.
    pub fn push(&mut self, bytes: &[u8]) -> Bytes {
        self.unsent.extend_from_slice(bytes);

        let after_last_break = bytes.iter().rev().position(|byte| b"\n\r".contains(byte));
        let unfinished = match after_last_break.unwrap_or(self.unsent.len()) {
            too_many if too_many > self.most_held => 0,
            unfinished => unfinished,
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
        let mut lines = Lines::new(false);

        assert_eq!(lines.push(b"on"), "");
        assert_eq!(lines.push(b"e\ntwo\nthr"), "one\ntwo\n");
        assert_eq!(lines.push(b"ee"), "");
        assert_eq!(lines.push(b"\rfour"), "three\r");
        assert_eq!(lines.finish(), "four");
    }

    #[test]
    fn a_line_without_end_is_not_held_for_ever() {
        let mut lines = Lines::new(false);

        assert_eq!(lines.push(&[b'x'; MAX_LINE_BYTES]), "");
        assert_eq!(lines.push(b"x").len(), MAX_LINE_BYTES + 1);
    }
}
