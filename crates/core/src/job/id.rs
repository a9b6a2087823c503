use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::hostlist::excerpt;

/// `7`, or `7_2` for one task of an array. The bare number of an array is never the id of a job.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(into = "String", try_from = "String")]
pub struct JobId {
    pub number: u32,
    pub task: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a job id")]
pub struct BadJobId(String);

impl JobId {
    /// Whether this is the other job's id, or the bare number of its array.
    pub fn covers(self, other: Self) -> bool {
        self == other || (self.task.is_none() && self.number == other.number)
    }
}

impl FromStr for JobId {
    type Err = BadJobId;

    fn from_str(text: &str) -> Result<Self, BadJobId> {
        let parse = |digits: &str| digits.parse().map_err(|_| BadJobId(excerpt(text)));

        let (number, task) = match text.split_once('_') {
            Some((array, task)) => (parse(array)?, Some(parse(task)?)),
            None => (parse(text)?, None),
        };
        Ok(Self { number, task })
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.task {
            Some(task) => write!(f, "{}_{task}", self.number),
            None => write!(f, "{}", self.number),
        }
    }
}

impl From<u32> for JobId {
    fn from(number: u32) -> Self {
        Self { number, task: None }
    }
}

impl TryFrom<String> for JobId {
    type Error = BadJobId;

    fn try_from(text: String) -> Result<Self, BadJobId> {
        text.parse()
    }
}

impl From<JobId> for String {
    fn from(id: JobId) -> Self {
        id.to_string()
    }
}
