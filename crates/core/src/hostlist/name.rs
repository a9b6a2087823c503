use std::{borrow::Borrow, cmp::Ordering, fmt, ops::Deref, str::FromStr};

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::{Error, MAX_NAME_BYTES, excerpt};

/// A valid node name. Names sort in natural order: `n9` before `n10`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(CompactString);

impl Name {
    /// For text that the hostlist parser has checked.
    pub(super) fn trusted(text: &str) -> Self {
        Self(text.into())
    }
}

pub(super) fn check_characters(text: &str) -> Result<(), Error> {
    let allowed = |c: &char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    text.chars()
        .find(|c| !allowed(c))
        .map_or(Ok(()), |c| Err(Error::Character(c)))
}

/// Compares runs of digits by value, then by width, and all else byte by byte.
pub fn natural_order(left: &str, right: &str) -> Ordering {
    let (left, right) = (left.as_bytes(), right.as_bytes());
    let same = left.iter().zip(right).take_while(|(a, b)| a == b).count();
    let digits = |text: &[u8]| text.iter().take_while(|b| b.is_ascii_digit()).count();
    let (left_end, right_end) = (same + digits(&left[same..]), same + digits(&right[same..]));
    let start = same
        - left[..same]
            .iter()
            .rev()
            .take_while(|b| b.is_ascii_digit())
            .count();
    if left_end == right_end || left_end == start || right_end == start {
        return left.get(same).cmp(&right.get(same));
    }
    let (left, right) = (&left[start..left_end], &right[start..right_end]);
    let (a, b) = (significant(left), significant(right));
    (a.len(), a, left.len()).cmp(&(b.len(), b, right.len()))
}

fn significant(digits: &[u8]) -> &[u8] {
    &digits[digits.iter().take_while(|&&b| b == b'0').count()..]
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        check_characters(text)?;
        match text.len() {
            0 => Err(Error::Empty),
            1..=MAX_NAME_BYTES => Ok(Self(text.into())),
            _ => Err(Error::LongName(excerpt(text))),
        }
    }
}

impl TryFrom<String> for Name {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl Ord for Name {
    fn cmp(&self, other: &Self) -> Ordering {
        natural_order(self, other)
    }
}

impl PartialOrd for Name {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for Name {
    fn as_ref(&self) -> &str {
        self
    }
}

/// For hashed collections only: a `str` does not sort as a `Name` does.
impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        self
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}
