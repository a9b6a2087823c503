use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Invalid;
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

impl Gres {
    /// Reads Slurm's `name[:type][:no_consume][:count][(detail)],...`, and adds up repeats.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, Invalid> {
        let mut plain = String::new();
        for (index, piece) in text.replace(":(null)", "").split('(').enumerate() {
            plain += if index == 0 { piece } else { piece.split_once(')').map_or("", |(_, rest)| rest) };
        }
        let mut list: Vec<Self> = Vec::new();
        for item in plain.split(',').map(str::trim).filter(|item| !matches!(*item, "" | "N/A")) {
            let gres = Self::parse(item)
                .ok_or_else(|| Invalid(format!("{:?} is not a resource such as gpu:4 or gpu:a100:4", excerpt(item))))?;
            match list.iter_mut().find(|known| (&known.name, &known.kind) == (&gres.name, &gres.kind)) {
                Some(known) => known.count = known.count.saturating_add(gres.count),
                None => list.push(gres),
            }
            super::edit::check_length("gres", list.len())?;
        }
        Ok(list)
    }

    fn parse(item: &str) -> Option<Self> {
        let parts: Vec<_> = item.split(':').filter(|part| *part != "no_consume").take(4).collect();
        let (name, kind, count) = match parts[..] {
            [name] => (name, None, 1),
            [name, last] => Self::count(last).map_or((name, Some(last), 1), |count| (name, None, count)),
            [name, kind, count] => (name, Some(kind), Self::count(count)?),
            _ => return None,
        };
        (!name.is_empty() && kind != Some("")).then(|| Self { name: name.into(), kind: kind.map(Into::into), count })
    }

    /// A number as Slurm reads it, where `K`, `M`, `G`, `T` and `P` are powers of 1,024.
    pub fn count(text: &str) -> Option<u64> {
        let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let unit = &text[digits.len()..];
        let power = ["", "k", "m", "g", "t", "p"].iter().position(|known| known.eq_ignore_ascii_case(unit))?;
        digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
    }

    /// How many in `list` answer a request for `name`, of `kind` or of any type.
    pub fn total(list: &[Self], name: &str, kind: Option<&str>) -> u64 {
        let fits = |gres: &&Self| gres.name == name && (kind.is_none() || gres.kind.as_deref() == kind);
        list.iter().filter(fits).fold(0, |sum, gres| sum.saturating_add(gres.count))
    }

    pub fn join(list: &[Self]) -> String {
        list.iter().map(Self::to_string).collect::<Vec<_>>().join(",")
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
