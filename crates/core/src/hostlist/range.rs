//! The numbers between brackets, and the names that they make.

use super::{Error, excerpt};

/// Consecutive numbers, each padded with zeros to at least `width` digits.
#[derive(Debug, Clone, Copy)]
pub(super) struct Range {
    pub low: u64,
    pub high: u64,
    pub width: usize,
}

/// Names that differ in one number, or a single name.
#[derive(Debug, Clone, Copy)]
pub struct Run<'a> {
    pub(super) prefix: &'a str,
    pub(super) range: Option<Range>,
    pub(super) suffix: &'a str,
}

impl Run<'_> {
    pub fn count(&self) -> usize {
        self.range.map_or(1, Range::count)
    }

    /// The run in parts of `size` names, and a last one with the rest. `size` must not be 0.
    pub fn parts(self, size: usize) -> impl Iterator<Item = Self> {
        (0..self.count()).step_by(size).map(move |start| {
            let range = self.range.map(|whole| {
                let low = whole.low + start as u64;
                let high = whole.high.min(low.saturating_add(size as u64 - 1));
                Range { low, high, ..whole }
            });
            Self { range, ..self }
        })
    }

    /// The first and the last name, in natural order.
    pub fn ends(&self) -> (String, String) {
        let Some(range) = self.range else {
            return (self.prefix.to_owned(), self.prefix.to_owned());
        };
        let name = |value| {
            let mut name = self.prefix.to_owned();
            range.push_number(&mut name, value);
            name + self.suffix
        };

        (name(range.low), name(range.high))
    }

    pub fn contains(&self, name: &str) -> bool {
        let Some(range) = self.range else {
            return name == self.prefix;
        };

        name.strip_prefix(self.prefix)
            .and_then(|rest| rest.strip_suffix(self.suffix))
            .is_some_and(|digits| range.contains(digits))
    }

    pub fn for_each(&self, mut visit: impl FnMut(&str)) {
        let Some(range) = self.range else {
            return visit(self.prefix);
        };

        let mut name = self.prefix.to_owned();
        for value in range.low..=range.high {
            name.truncate(self.prefix.len());
            range.push_number(&mut name, value);
            name.push_str(self.suffix);
            visit(&name);
        }
    }
}

impl Range {
    /// Reads `7` or `001-128`. The low end gives the width.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let (first, last) = text.split_once('-').unwrap_or((text, text));

        match (number(first), number(last)) {
            (Some(low), Some(high)) if low <= high => Ok(Self {
                low,
                high,
                width: first.len(),
            }),
            (Some(_), Some(_)) => Err(Error::Reversed(excerpt(text))),
            _ => Err(Error::Range(excerpt(text))),
        }
    }

    pub fn count(self) -> usize {
        usize::try_from(self.high - self.low).map_or(usize::MAX, |span| span.saturating_add(1))
    }

    /// Whether `digits` is one of the numbers, with the padding that this range gives it.
    pub fn contains(self, digits: &str) -> bool {
        number(digits).is_some_and(|value| {
            (self.low..=self.high).contains(&value) && digits.len() == self.printed_width(value)
        })
    }

    /// Whether `next` starts with the number after this range's last, padded as this range would.
    pub fn is_followed_by(self, next: Self) -> bool {
        next.low == self.high + 1 && next.width == self.printed_width(next.low)
    }

    pub fn printed_width(self, value: u64) -> usize {
        let digits = value.checked_ilog10().map_or(1, |log| log as usize + 1);
        digits.max(self.width)
    }

    /// Appends the range as it is written between brackets.
    pub fn push_to(self, out: &mut String) {
        self.push_number(out, self.low);
        if self.high > self.low {
            out.push('-');
            self.push_number(out, self.high);
        }
    }

    pub fn push_number(self, out: &mut String, value: u64) {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(value);

        out.extend(std::iter::repeat_n(
            '0',
            self.width.saturating_sub(digits.len()),
        ));
        out.push_str(digits);
    }
}

/// Digits alone: Rust's own parser also takes a leading `+`.
fn number(digits: &str) -> Option<u64> {
    digits.parse().ok().filter(|_| !digits.starts_with('+'))
}
