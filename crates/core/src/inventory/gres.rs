//! Generic resources, such as GPUs.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    FieldError, MAX_LIST,
    limits::MAX_NUMBER,
    shared::{ListKind, SharedList, check_word},
};
use crate::hostlist::excerpt;

/// A generic resource, such as four GPUs of one type.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Gres {
    #[schema(example = "gpu")]
    pub name: String,
    #[serde(rename = "type")]
    #[schema(example = "a100")]
    pub kind: Option<String>,
    pub count: u64,
}

/// A node's resources, with each name and type once.
pub type GresList = SharedList<Resources>;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Resources;

impl ListKind for Resources {
    type Item = Gres;

    fn normalise(items: Vec<Gres>) -> Result<Vec<Gres>, FieldError> {
        const SYNTAX: &[char] = &[',', ':', '=', '(', ')'];

        let mut list = Vec::new();
        for gres in items {
            check_word(&gres.name, SYNTAX)?;
            if let Some(kind) = &gres.kind {
                check_word(kind, SYNTAX)?;
            }
            add_to(&mut list, gres);
        }

        match list.iter().find(|gres| gres.count > MAX_NUMBER) {
            Some(gres) => Err(FieldError::NumberTooLarge(gres.count)),
            None => Ok(list),
        }
    }
}

impl Gres {
    pub const GPU: &str = "gpu";

    /// Reads Slurm's `name[:type][:no_consume][:count][(detail)],...`, and adds up repeats.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, FieldError> {
        let plain = without_details(text);
        let items = plain.split(',').map(str::trim);

        let mut list = Vec::new();
        for item in items.filter(|item| !matches!(*item, "" | "N/A")) {
            let gres = Self::parse(item).ok_or_else(|| FieldError::NotResource(excerpt(item)))?;
            add_to(&mut list, gres);
            if list.len() > MAX_LIST {
                return Err(FieldError::ListTooLong);
            }
        }
        Ok(list)
    }

    fn parse(item: &str) -> Option<Self> {
        let parts = item.split(':').filter(|part| *part != "no_consume");
        let parts: Vec<_> = parts.take(4).collect();

        let (name, kind, count) = match parts[..] {
            [name] => (name, None, 1),
            [name, last] => match Self::count(last) {
                Some(count) => (name, None, count),
                None => (name, Some(last), 1),
            },
            [name, kind, count] => (name, Some(kind), Self::count(count)?),
            _ => return None,
        };

        let is_whole = !name.is_empty() && kind != Some("");
        is_whole.then(|| Self {
            name: name.into(),
            kind: kind.map(Into::into),
            count,
        })
    }

    /// A number as Slurm reads it: `K` and `KiB` are 1,024, `KB` is 1,000, and so on up to `P`.
    pub fn count(text: &str) -> Option<u64> {
        let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let number: u64 = digits.parse().ok()?;

        let unit = text[digits.len()..].to_ascii_lowercase();
        let Some((prefix, rest)) = unit.split_at_checked(1) else {
            return Some(number);
        };
        let power = "kmgtp".find(prefix)? as u32 + 1;
        let base: u64 = match rest {
            "" | "ib" => 1024,
            "b" => 1000,
            _ => return None,
        };
        number.checked_mul(base.pow(power))
    }

    /// How many in `list` answer a request for `name`, of `kind` or of any type.
    pub fn total(list: &[Self], name: &str, kind: Option<&str>) -> u64 {
        let named = list.iter().filter(|gres| gres.name == name);
        let fitting = named.filter(|gres| kind.is_none() || gres.kind.as_deref() == kind);
        fitting.fold(0, |sum, gres| sum.saturating_add(gres.count))
    }

    pub fn join(list: &[Self]) -> String {
        let items: Vec<_> = list.iter().map(Self::to_string).collect();
        items.join(",")
    }
}

impl fmt::Display for Gres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Some(kind) => write!(f, "{}:{kind}:{}", self.name, self.count),
            None => write!(f, "{}:{}", self.name, self.count),
        }
    }
}

fn add_to(list: &mut Vec<Gres>, gres: Gres) {
    let is_same = |known: &&mut Gres| known.name == gres.name && known.kind == gres.kind;
    match list.iter_mut().find(is_same) {
        Some(known) => known.count = known.count.saturating_add(gres.count),
        None => list.push(gres),
    }
}

/// Takes out what Slurm writes in parentheses: a missing type, and sockets or device numbers.
fn without_details(text: &str) -> String {
    let text = text.replace(":(null)", "");
    let mut pieces = text.split('(');

    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        plain.push_str(piece.split_once(')').map_or("", |(_, after)| after));
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_spellings_are_read() {
        for (text, expected) in [
            ("gpu:1080:7,gpu:4(S:0-1)", "gpu:1080:7,gpu:4"),
            ("gpu:(null):4(IDX:0,2-3),gpu:1", "gpu:5"),
            (
                "gpu:a100,bandwidth:no_consume:4K",
                "gpu:a100:1,bandwidth:4096",
            ),
            (
                "scratch:800GB,cache:1GiB",
                "scratch:800000000000,cache:1073741824",
            ),
        ] {
            assert_eq!(Gres::join(&Gres::parse_list(text).unwrap()), expected);
        }
    }
}
