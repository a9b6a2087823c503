use std::{fmt, str::FromStr};

use super::{Error, MAX_NAME_BYTES, MAX_NODES, Name, excerpt, name::check_characters};

/// A checked and counted expression. It is kept as text, so it costs nothing until it is expanded.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Hostlist {
    text: String,
    count: usize,
}

/// Names that differ in one number, or a single name.
#[derive(Debug, Clone, Copy)]
pub struct Run<'a> {
    prefix: &'a str,
    range: Option<Range>,
    suffix: &'a str,
}

#[derive(Debug, Clone, Copy)]
struct Range {
    low: u64,
    high: u64,
    width: usize,
}

impl FromStr for Hostlist {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut count = 0;
        for term in terms(text) {
            count += count_term(term)?;
            if count > MAX_NODES {
                return Err(Error::TooMany);
            }
        }
        match count {
            0 => Err(Error::Empty),
            _ => Ok(Self {
                text: text.trim().to_owned(),
                count,
            }),
        }
    }
}

impl Hostlist {
    /// How many names it expands to, repeats included.
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The names as written: in order, repeats included.
    pub fn names(&self) -> Vec<Name> {
        let mut names = Vec::with_capacity(self.count);
        self.for_each(|name| names.push(Name::trusted(name)));
        names
    }

    /// The names in natural order, once each.
    pub fn sorted(&self) -> Vec<Name> {
        let mut names = self.names();
        names.sort();
        names.dedup();
        names
    }

    pub fn for_each(&self, mut visit: impl FnMut(&str)) {
        self.for_each_run(|run| run.for_each(&mut visit));
    }

    pub fn for_each_run(&self, mut visit: impl FnMut(Run<'_>)) {
        let mut prefix = String::new();
        for term in terms(&self.text) {
            prefix.clear();
            walk(term, &mut prefix, &mut visit);
        }
    }
}

/// The names in a field of Slurm's, which holds a hostlist, or nothing, or a word for nothing such as `(null)`.
pub fn sorted_names(field: &str) -> Vec<Name> {
    field
        .parse::<Hostlist>()
        .map(|list| list.sorted())
        .unwrap_or_default()
}

impl fmt::Display for Hostlist {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Run<'_> {
    pub fn count(&self) -> usize {
        self.range.map_or(1, |range| range.count())
    }

    /// The first and the last name, in natural order.
    pub fn ends(&self) -> (String, String) {
        let name = |pick: fn(Range) -> u64| {
            let mut name = self.prefix.to_owned();
            if let Some(range) = self.range {
                push_number(&mut name, pick(range), range.width);
            }
            name + self.suffix
        };
        (name(|range| range.low), name(|range| range.high))
    }

    pub fn contains(&self, name: &str) -> bool {
        let middle = name
            .strip_prefix(self.prefix)
            .and_then(|rest| rest.strip_suffix(self.suffix));
        match (middle, self.range) {
            (Some(digits), Some(range)) => number(digits).is_some_and(|value| {
                (range.low..=range.high).contains(&value)
                    && digits.len() == printed_width(value, range.width)
            }),
            (middle, _) => middle == Some(""),
        }
    }

    pub fn for_each(&self, mut visit: impl FnMut(&str)) {
        let Some(range) = self.range else {
            return visit(self.prefix);
        };
        let mut name = self.prefix.to_owned();
        for value in range.low..=range.high {
            name.truncate(self.prefix.len());
            push_number(&mut name, value, range.width);
            name.push_str(self.suffix);
            visit(&name);
        }
    }
}

/// Expands every bracket but the last, which stays a range.
fn walk(term: &str, prefix: &mut String, visit: &mut impl FnMut(Run<'_>)) {
    let Some((text, ranges, rest)) = next_bracket(term) else {
        return visit(Run {
            prefix: term,
            range: None,
            suffix: "",
        });
    };
    prefix.push_str(text);
    let (start, last) = (prefix.len(), !rest.contains('['));
    for range in ranges.split(',').flat_map(Range::parse) {
        if last {
            visit(Run {
                prefix,
                range: Some(range),
                suffix: rest,
            });
            continue;
        }
        for value in range.low..=range.high {
            prefix.truncate(start);
            push_number(prefix, value, range.width);
            walk(rest, prefix, visit);
        }
    }
}

fn count_term(term: &str) -> Result<usize, Error> {
    let check_text = |text: &str| match check_characters(text) {
        Err(Error::Character('[' | ']')) => Err(Error::Brackets(excerpt(term))),
        checked => checked,
    };
    let (mut count, mut length, mut rest) = (1usize, 0, term);
    while let Some((text, ranges, after)) = next_bracket(rest) {
        check_text(text)?;
        if ranges.contains('[') {
            return Err(Error::Brackets(excerpt(term)));
        }
        let (mut choices, mut widest) = (0usize, 0);
        for range in ranges.split(',').map(Range::parse) {
            let range = range?;
            choices = choices.saturating_add(range.count());
            widest = widest.max(printed_width(range.high, range.width));
        }
        count = count.saturating_mul(choices);
        length += text.len() + widest;
        rest = after;
    }
    check_text(rest)?;
    if count > MAX_NODES {
        Err(Error::TooMany)
    } else if length + rest.len() > MAX_NAME_BYTES {
        Err(Error::LongName(excerpt(term)))
    } else {
        Ok(count)
    }
}

/// Splits at commas and blanks outside brackets.
fn terms(text: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    text.split(move |c: char| {
        inside = (inside || c == '[') && c != ']';
        !inside && (c == ',' || c.is_whitespace())
    })
    .filter(|term| !term.is_empty())
}

fn next_bracket(term: &str) -> Option<(&str, &str, &str)> {
    let (text, rest) = term.split_once('[')?;
    let (ranges, rest) = rest.split_once(']')?;
    Some((text, ranges, rest))
}

impl Range {
    fn parse(text: &str) -> Result<Self, Error> {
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

    fn count(self) -> usize {
        usize::try_from(self.high - self.low).map_or(usize::MAX, |span| span.saturating_add(1))
    }
}

fn number(digits: &str) -> Option<u64> {
    digits.parse().ok().filter(|_| !digits.starts_with('+'))
}

pub(super) fn printed_width(value: u64, width: usize) -> usize {
    width.max(value.checked_ilog10().map_or(1, |log| log as usize + 1))
}

pub(super) fn push_number(out: &mut String, value: u64, width: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    out.extend(std::iter::repeat_n('0', width.saturating_sub(digits.len())));
    out.push_str(digits);
}
