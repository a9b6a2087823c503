//! Which jobs a reader wants.

use std::str::FromStr;

use foldhash::HashSet;
use wikigate_core::{
    hostlist::Name,
    job::{Job, JobId, JobOutcome, JobState},
};

use super::QueryError;

pub(super) const MAX_WORDS: usize = 16;

/// A job must pass every part. An empty list lets every job pass.
#[derive(Debug, Default)]
pub struct JobFilter<'a> {
    pub search: Search,
    pub states: Vec<JobState>,
    pub outcomes: Vec<Option<JobOutcome>>,
    pub names: Vec<String>,
    pub users: Vec<String>,
    pub accounts: Vec<String>,
    pub partitions: Vec<String>,
    pub qos: Vec<String>,
    /// The job must have one of these nodes.
    pub nodes: Option<HashSet<&'a Name>>,
}

impl JobFilter<'_> {
    pub fn admits(&self, job: &Job) -> bool {
        allows(&self.states, &job.state())
            && allows(&self.outcomes, &job.outcome)
            && allows(&self.names, &job.name)
            && allows(&self.users, &job.user)
            && allows(&self.accounts, &job.account)
            && allows(&self.qos, &job.qos)
            && self.admits_partitions(job)
            && self.admits_nodes(job)
            && self.search.0.iter().all(|word| word.matches(job))
    }

    fn admits_partitions(&self, job: &Job) -> bool {
        let mut requested = job.request.partitions.iter();
        self.partitions.is_empty() || requested.any(|name| self.partitions.contains(name))
    }

    fn admits_nodes(&self, job: &Job) -> bool {
        let Some(wanted) = &self.nodes else {
            return true;
        };
        job.allocation.nodes().any(|name| wanted.contains(name))
    }
}

fn allows<T: PartialEq>(choices: &[T], value: &T) -> bool {
    choices.is_empty() || choices.contains(value)
}

/// Words that must all be found in a job, in any letter case.
#[derive(Debug, Default)]
pub struct Search(Vec<Word>);

impl FromStr for Search {
    type Err = QueryError;

    fn from_str(text: &str) -> Result<Self, QueryError> {
        let words: Vec<_> = text
            .split_whitespace()
            .take(MAX_WORDS + 1)
            .map(Word::new)
            .collect();
        if words.is_empty() || words.len() > MAX_WORDS {
            return Err(QueryError::WordCount);
        }
        Ok(Self(words))
    }
}

#[derive(Debug)]
struct Word {
    lowercase: String,
    id: Option<JobId>,
}

impl Word {
    fn new(text: &str) -> Self {
        Self {
            lowercase: text.to_lowercase(),
            id: text.parse().ok(),
        }
    }

    fn matches(&self, job: &Job) -> bool {
        let texts = [&job.name, &job.user, &job.account, &job.qos];
        let mut texts = texts.into_iter().chain(&job.request.partitions);

        self.names_id(job.id)
            || self.is_in(job.state().title())
            || texts.any(|text| self.is_in(text))
    }

    /// An id matches whole, so that 12 does not find 120. An array's number finds all its tasks.
    fn names_id(&self, id: JobId) -> bool {
        self.id
            .is_some_and(|wanted| wanted == id || wanted == JobId { task: None, ..id })
    }

    fn is_in(&self, text: &str) -> bool {
        // Most texts are in lower case already, and need no copy.
        if text
            .bytes()
            .all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase())
        {
            text.contains(&self.lowercase)
        } else {
            text.to_lowercase().contains(&self.lowercase)
        }
    }
}

#[cfg(test)]
mod tests {
    use wikigate_core::job::Phase;

    use super::*;

    fn found(search: &str) -> Vec<String> {
        let job = |id: &str, name: &str, user: &str| Job {
            id: id.parse().unwrap(),
            name: name.into(),
            user: user.into(),
            ..Job::default()
        };
        let jobs = [
            job("12_1", "Relax", "ada"),
            job("12_2", "Relax", "ada"),
            Job {
                phase: Phase::Running,
                account: "physics".into(),
                ..job("120", "ÉTUDE", "bob")
            },
        ];

        let filter = JobFilter {
            search: search.parse().unwrap(),
            ..JobFilter::default()
        };
        let admitted = jobs.iter().filter(|job| filter.admits(job));
        admitted.map(|job| job.id.to_string()).collect()
    }

    #[test]
    fn an_id_matches_whole_and_an_array_by_its_number() {
        assert_eq!(found("12"), ["12_1", "12_2"]);
        assert_eq!(found("12_2"), ["12_2"]);
        assert_eq!(found("120"), ["120"]);
    }

    #[test]
    fn every_word_must_be_found_in_some_field_in_any_case() {
        assert_eq!(found("lax ADA"), ["12_1", "12_2"]);
        assert_eq!(found("étude phys running"), ["120"]);
        assert!(found("relax bob").is_empty());
    }

    #[test]
    fn an_empty_search_is_refused_and_does_not_match_everything() {
        assert!(" ".parse::<Search>().is_err());
        assert!("a ".repeat(MAX_WORDS + 1).parse::<Search>().is_err());
    }
}
