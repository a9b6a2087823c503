//! The ways to name jobs on a command line.

use std::env;

use anyhow::Result;
use wikigate_core::job::JobId;
use wikigate_queue::ArraySpec;

/// One argument, such as `7,8_2` or `9_[1-3,8]`.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct JobIds(Vec<JobId>);

impl JobIds {
    pub fn parse(text: &str) -> Result<Self> {
        let mut ids = Vec::new();
        for item in items(text) {
            match item.split_once('_') {
                Some((array, indexes)) if indexes.starts_with('[') => {
                    let number = array.parse::<JobId>()?.number;
                    let spec: ArraySpec = indexes.parse()?;
                    ids.extend(spec.indexes().map(|index| JobId {
                        number,
                        task: Some(index),
                    }));
                }
                _ => ids.push(one(item)?),
            }
        }
        Ok(Self(ids))
    }

    pub fn all(arguments: Vec<Self>) -> Vec<JobId> {
        arguments.into_iter().flat_map(|ids| ids.0).collect()
    }
}

/// Inside a task of an array, its own number stands for that task. As with Slurm, the last task
/// has the array's number, which stands for all of them.
pub(super) fn one(text: &str) -> Result<JobId> {
    let is_in = |variable| env::var(variable).is_ok_and(|value| value == text);
    let is_own_number = is_in("SLURM_JOB_ID") && !is_in("SLURM_ARRAY_JOB_ID");

    match env::var("WIKIGATE_JOB_ID") {
        Ok(own_id) if is_own_number => Ok(own_id.parse()?),
        _ => Ok(text.parse()?),
    }
}

/// A comma between brackets separates nothing.
fn items(text: &str) -> impl Iterator<Item = &str> {
    let mut is_in_brackets = false;
    text.split(move |character| {
        is_in_brackets = character == '[' || (is_in_brackets && character != ']');
        character == ',' && !is_in_brackets
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_can_be_named_as_why_prints_them() {
        let JobIds(ids) = JobIds::parse("7,9_[1-2,8],8_2").unwrap();

        let ids = Vec::from_iter(ids.iter().map(JobId::to_string));
        assert_eq!(ids, ["7", "9_1", "9_2", "9_8", "8_2"]);
        assert!(JobIds::parse("9_[1-2").is_err());
        assert!(JobIds::parse("9_[0-4000000]").is_err());
    }
}
