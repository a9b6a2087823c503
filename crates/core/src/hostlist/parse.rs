//! Checking, searching and expanding an expression.

use std::{fmt, str::FromStr};

use super::{
    Error, MAX_NAME_BYTES, MAX_NODES, Name, excerpt,
    name::check_characters,
    range::{Range, Run},
};

/// A checked and counted expression. It is kept as text, so it costs nothing until it is expanded.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Hostlist {
    text: String,
    count: usize,
}

/// The names in a field of Slurm's. A field that is empty, or holds a word for nothing such as
/// `(null)`, is no hostlist and gives no names.
pub fn sorted_names(field: &str) -> Vec<Name> {
    field
        .parse::<Hostlist>()
        .map(|list| list.sorted())
        .unwrap_or_default()
}

impl FromStr for Hostlist {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut count = 0;
        for term in Self::terms(text) {
            count += count_term(term)?;
            if count > MAX_NODES {
                return Err(Error::TooMany);
            }
        }

        if count == 0 {
            return Err(Error::Empty);
        }
        Ok(Self {
            text: text.trim().to_owned(),
            count,
        })
    }
}

impl fmt::Display for Hostlist {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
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

    /// Matches a name against the ranges, without expanding them.
    pub fn contains(&self, name: &str) -> bool {
        Self::terms(&self.text).any(|term| term_contains(term, name))
    }

    /// The names in natural order, once each.
    pub fn sorted(&self) -> Vec<Name> {
        let mut names = self.names();
        names.sort();
        names.dedup();
        names
    }

    /// The names as written: in order, repeats included.
    pub fn names(&self) -> Vec<Name> {
        let mut names = Vec::with_capacity(self.count);
        self.for_each(|name| names.push(Name::trusted(name)));
        names
    }

    pub fn for_each(&self, mut visit: impl FnMut(&str)) {
        self.for_each_run(|run| run.for_each(&mut visit));
    }

    pub fn for_each_run(&self, mut visit: impl FnMut(Run<'_>)) {
        let mut prefix = String::new();
        for term in Self::terms(&self.text) {
            prefix.clear();
            visit_runs(term, &mut prefix, &mut visit);
        }
    }

    /// Splits unchecked text at the commas and blanks that are outside brackets.
    pub fn terms(text: &str) -> impl Iterator<Item = &str> {
        let mut in_brackets = false;
        let ends_term = move |c: char| {
            in_brackets = (in_brackets || c == '[') && c != ']';
            !in_brackets && (c == ',' || c.is_whitespace())
        };

        text.split(ends_term).filter(|term| !term.is_empty())
    }
}

/// Checks a term, and counts its names.
fn count_term(term: &str) -> Result<usize, Error> {
    let check_literal = |text: &str| match check_characters(text) {
        Err(Error::Character('[' | ']')) => Err(Error::Brackets(excerpt(term))),
        checked => checked,
    };

    let mut count: usize = 1;
    let mut longest_name = 0;
    let mut rest = term;
    while let Some(brackets) = Brackets::first_in(rest) {
        check_literal(brackets.before)?;
        if brackets.inside.contains('[') {
            return Err(Error::Brackets(excerpt(term)));
        }

        let mut numbers: usize = 0;
        let mut widest = 0;
        for text in brackets.inside.split(',') {
            let range = Range::parse(text)?;
            numbers = numbers.saturating_add(range.count());
            widest = widest.max(range.printed_width(range.high));
        }

        count = count.saturating_mul(numbers);
        longest_name += brackets.before.len() + widest;
        rest = brackets.after;
    }
    check_literal(rest)?;

    if count > MAX_NODES {
        return Err(Error::TooMany);
    }
    if longest_name + rest.len() > MAX_NAME_BYTES {
        return Err(Error::LongName(excerpt(term)));
    }
    Ok(count)
}

fn term_contains(term: &str, name: &str) -> bool {
    let Some(brackets) = Brackets::first_in(term) else {
        return term == name;
    };
    let Some(rest) = name.strip_prefix(brackets.before) else {
        return false;
    };

    // Digits may follow the brackets, so the number can end after any of these.
    let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
    (1..=digits).any(|length| {
        let (number, tail) = rest.split_at(length);
        brackets.ranges().any(|range| range.contains(number)) && term_contains(brackets.after, tail)
    })
}

/// Expands every pair of brackets but the last, whose ranges become the runs.
fn visit_runs(term: &str, prefix: &mut String, visit: &mut impl FnMut(Run<'_>)) {
    let Some(brackets) = Brackets::first_in(term) else {
        return visit(Run {
            prefix: term,
            range: None,
            suffix: "",
        });
    };
    prefix.push_str(brackets.before);

    if !brackets.after.contains('[') {
        for range in brackets.ranges() {
            visit(Run {
                prefix,
                range: Some(range),
                suffix: brackets.after,
            });
        }
        return;
    }

    let literal_end = prefix.len();
    for range in brackets.ranges() {
        for value in range.low..=range.high {
            prefix.truncate(literal_end);
            range.push_number(prefix, value);
            visit_runs(brackets.after, prefix, visit);
        }
    }
}

/// A term, split at its first pair of brackets.
struct Brackets<'a> {
    before: &'a str,
    inside: &'a str,
    after: &'a str,
}

impl<'a> Brackets<'a> {
    fn first_in(term: &'a str) -> Option<Self> {
        let (before, rest) = term.split_once('[')?;
        let (inside, after) = rest.split_once(']')?;
        Some(Self {
            before,
            inside,
            after,
        })
    }

    /// For a term that has been checked, so that every range parses.
    fn ranges(&self) -> impl Iterator<Item = Range> {
        self.inside.split(',').flat_map(Range::parse)
    }
}
