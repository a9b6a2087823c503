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

pub(super) fn check_characters(text: &str) -> Result<(), Error> {
    let is_allowed = |c: &char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');

    match text.chars().find(|c| !is_allowed(c)) {
        Some(barred) => Err(Error::Character(barred)),
        None => Ok(()),
    }
}

/// Compares runs of digits by value, then by width, and all else byte by byte.
pub fn natural_order(left: &str, right: &str) -> Ordering {
    let left = left.as_bytes();
    let right = right.as_bytes();
    let common = left.iter().zip(right).take_while(|(a, b)| a == b).count();

    // Only the numbers in which the names first differ can change the order of their bytes.
    let start = common - count_digits(left[..common].iter().rev());
    let left_number = &left[start..common + count_digits(left[common..].iter())];
    let right_number = &right[start..common + count_digits(right[common..].iter())];

    let both_are_numbers = !left_number.is_empty() && !right_number.is_empty();
    if both_are_numbers && left_number.len() != right_number.len() {
        return number_order(left_number).cmp(&number_order(right_number));
    }

    left.get(common).cmp(&right.get(common))
}

fn count_digits<'a>(bytes: impl Iterator<Item = &'a u8>) -> usize {
    bytes.take_while(|byte| byte.is_ascii_digit()).count()
}

/// A key that sorts numbers of any length by value, and equal values by their padding.
fn number_order(digits: &[u8]) -> (usize, &[u8], usize) {
    let zeros = digits.iter().take_while(|&&digit| digit == b'0').count();
    let significant = &digits[zeros..];

    (significant.len(), significant, zeros)
}
