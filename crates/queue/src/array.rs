//! The tasks of an array, as `--array` names them.

use std::{collections::BTreeSet, str::FromStr};

use serde::{Deserialize, Serialize};

/// No user may have more unfinished jobs than this.
const MAX_TASKS: usize = 10_000;
/// The highest that Slurm can be set to allow.
const MAX_INDEX: u32 = 4_000_000;

/// Indexes such as `1,5-9:2%3`.
#[derive(Debug, Clone, PartialEq)]
pub struct ArraySpec {
    pub(crate) indexes: BTreeSet<u32>,
    pub(crate) array: Array,
}

/// What each task knows about its array. Its JSON form is a store format.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Array {
    pub count: u32,
    pub min: u32,
    pub max: u32,
    pub step: u32,
    /// The most tasks that run at once.
    pub limit: Option<u32>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadArray {
    #[error("it is not a list of indexes such as 0-15, 1,3,8 or 1-99:2%4")]
    Syntax,
    #[error("an array has at most {MAX_TASKS} tasks")]
    TooManyTasks,
    #[error("an index is at most {MAX_INDEX}")]
    HighIndex,
}

impl ArraySpec {
    pub fn indexes(&self) -> impl Iterator<Item = u32> {
        self.indexes.iter().copied()
    }
}

impl FromStr for ArraySpec {
    type Err = BadArray;

    fn from_str(text: &str) -> Result<Self, BadArray> {
        let (list, limit) = match text.split_once('%') {
            None => (text, 0),
            Some((list, "")) => (list, 0),
            Some((list, limit)) => (list, number(limit)?),
        };
        let bracketed = list.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
        let list = bracketed.unwrap_or(list);

        let mut indexes = Vec::new();
        let mut last_step = 1;
        for part in list.split(',') {
            let (first, last, step) = range(part)?;
            let range = (first..=last).step_by(step as usize);
            indexes.extend(range.take(MAX_TASKS + 1));
            if indexes.len() > MAX_TASKS {
                return Err(BadArray::TooManyTasks);
            }
            last_step = step;
        }

        let indexes = BTreeSet::from_iter(indexes);
        let array = Array {
            count: indexes.len() as u32,
            min: indexes.first().copied().unwrap_or(0),
            max: indexes.last().copied().unwrap_or(0),
            step: if list.contains(',') { 1 } else { last_step },
            limit: (limit > 0).then_some(limit),
        };
        Ok(Self { indexes, array })
    }
}

/// The first index, the last, and the step.
fn range(text: &str) -> Result<(u32, u32, u32), BadArray> {
    let (first, rest) = text.split_once('-').unwrap_or((text, text));
    let (last, step) = rest.split_once(':').unwrap_or((rest, "1"));
    let (first, last, step) = (number(first)?, number(last)?, number(step)?);

    if first > last || step == 0 {
        return Err(BadArray::Syntax);
    }
    if last > MAX_INDEX {
        return Err(BadArray::HighIndex);
    }
    Ok((first, last, step))
}

fn number(text: &str) -> Result<u32, BadArray> {
    text.parse().map_err(|_| BadArray::Syntax)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indexes_are_read_as_sbatch_reads_them() {
        for (text, indexes, limit) in [
            ("1-5:2%2", &[1, 3, 5][..], Some(2)),
            ("3,1,1-2", &[1, 2, 3], None),
            ("[0-1]%0", &[0, 1], None),
        ] {
            let spec: ArraySpec = text.parse().unwrap();
            assert_eq!(Vec::from_iter(spec.indexes), indexes);
            assert_eq!(spec.array.limit, limit);
        }

        for text in ["", "3-1", "1-", "1-4:0", "2:2", "1,,2", "1%x"] {
            assert_eq!(text.parse::<ArraySpec>(), Err(BadArray::Syntax), "{text}");
        }
        assert_eq!("0-10000".parse::<ArraySpec>(), Err(BadArray::TooManyTasks));
    }
}
