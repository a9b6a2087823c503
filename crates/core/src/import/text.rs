//! Lines, words and numbers, as all the text formats have them.

use super::Cause;

/// Lines with their numbers, whether they end in LF, CRLF or CR.
pub(super) fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> + Clone {
    let mut rest = text;
    let lines = std::iter::from_fn(move || {
        if rest.is_empty() {
            return None;
        }

        let end = memchr::memchr2(b'\n', b'\r', rest.as_bytes()).unwrap_or(rest.len());
        let (line, ending) = rest.split_at(end);
        rest = ending
            .strip_prefix("\r\n")
            .or(ending.get(1..))
            .unwrap_or_default();
        Some(line)
    });

    (1..).zip(lines)
}

/// The lines that are not blank, with their numbers.
pub(super) fn filled_lines(text: &str) -> impl Iterator<Item = (usize, &str)> + Clone {
    numbered_lines(text).filter(|(_, line)| !line.trim_start().is_empty())
}

/// Where `part`, which must be a slice of `text`, starts in it.
pub(super) fn offset_in(text: &str, part: &str) -> usize {
    part.as_ptr().addr() - text.as_ptr().addr()
}

/// Turns byte offsets, given in rising order, into line numbers.
pub(super) struct LineCounter<'a> {
    text: &'a [u8],
    offset: usize,
    line: usize,
}

impl<'a> LineCounter<'a> {
    pub fn new(text: &'a str, first_line: usize) -> Self {
        Self {
            text: text.as_bytes(),
            offset: 0,
            line: first_line,
        }
    }

    pub fn line_at(&mut self, offset: usize) -> usize {
        let passed = self.text.get(self.offset..offset).unwrap_or_default();
        for index in memchr::memchr2_iter(b'\n', b'\r', passed) {
            let is_half_of_crlf = self.text[self.offset + index..].starts_with(b"\r\n");
            self.line += usize::from(!is_half_of_crlf);
        }

        self.offset += passed.len();
        self.line
    }
}

pub(super) fn strip_prefix_in_any_case<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

pub(super) fn starts_with_in_any_case(text: &str, prefix: &str) -> bool {
    strip_prefix_in_any_case(text, prefix).is_some()
}

pub(super) fn is_one_of(word: &str, known: &[&str]) -> bool {
    known.iter().any(|known| known.eq_ignore_ascii_case(word))
}

/// Whether the line starts with `key`, and then an equals sign.
pub(super) fn sets_key(line: &str, key: &str) -> bool {
    strip_prefix_in_any_case(line.trim_start(), key)
        .is_some_and(|rest| rest.trim_start().starts_with('='))
}

/// A key in lower case, to `match` on without allocating. One that is too long to be known is empty.
pub(super) struct LowerKey {
    bytes: [u8; 32],
    length: usize,
}

impl LowerKey {
    pub fn new(key: &str) -> Self {
        let mut lower = Self {
            bytes: [0; 32],
            length: 0,
        };
        if let Some(room) = lower.bytes.get_mut(..key.len()) {
            room.copy_from_slice(key.as_bytes());
            lower.length = key.len();
        }

        lower.bytes.make_ascii_lowercase();
        lower
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

/// The items of a list, trimmed, without the empty ones.
pub(super) fn items<'a>(text: &'a str, separators: &[char]) -> impl Iterator<Item = &'a str> {
    text.split(separators)
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

pub(super) fn whole_number(key: &str, text: &str) -> Result<u64, Cause> {
    text.parse()
        .map_err(|_| Cause::bad_value(key, text, "a whole number"))
}

pub(super) fn decimal(key: &str, text: &str) -> Result<f64, Cause> {
    text.parse()
        .map_err(|_| Cause::bad_value(key, text, "a number"))
}

/// Slurm writes the two highest numbers of 32 or 64 bits for "not set" and "no limit".
pub(super) fn unless_sentinel(number: u64) -> Option<u64> {
    let is_sentinel = matches!(number, 0xffff_fffe | 0xffff_ffff) || number >= u64::MAX - 1;
    (!is_sentinel).then_some(number)
}

/// The value, unless it is one of Slurm's words for "not set".
pub(super) fn unless_null(value: &str) -> Option<&str> {
    (!is_one_of(value, &["", "(null)", "N/A"])).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_line_end_counts_once() {
        let text = "a\r\nb\rc\n\nd";
        let mut counter = LineCounter::new(text, 1);

        let lines: Vec<_> = numbered_lines(text).collect();

        assert_eq!(lines, [(1, "a"), (2, "b"), (3, "c"), (4, ""), (5, "d")]);
        for (number, line) in lines {
            assert_eq!(counter.line_at(offset_in(text, line)), number);
        }
    }
}
