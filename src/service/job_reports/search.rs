//! Which jobs a reader wants.

use std::str::FromStr;

use foldhash::HashSet;
use wikigate_core::{
    hostlist::Name,
    job::{Job, JobId, JobList, JobOutcome, JobState, Phase},
    time::UnixSeconds,
};

use super::QueryError;
use crate::store::AttemptFilter;

pub(super) const MAX_WORDS: usize = 16;

/// A job must pass every part. An empty list lets every job pass.
#[derive(Debug, Default)]
pub struct JobFilter<'a> {
    pub search: Search,
    pub states: Vec<JobState>,
    pub outcomes: Vec<Option<JobOutcome>>,
    /// The job must wait for one of these, as in `Dependency`.
    pub reasons: Vec<String>,
    /// The job must have ended at this time or later.
    pub since: Option<UnixSeconds>,
    pub names: Vec<String>,
    pub users: Vec<String>,
    pub accounts: Vec<String>,
    pub partitions: Vec<String>,
    pub qos: Vec<String>,
    /// The job must have one of these nodes.
    pub nodes: Option<HashSet<&'a Name>>,
}

impl JobFilter<'_> {
    /// `list` says why a job waits.
    pub fn admits(&self, job: &Job, list: &JobList) -> bool {
        allows(&self.states, &job.state())
            && allows(&self.outcomes, &job.outcome)
            && self
                .since
                .is_none_or(|since| job.phase.is_over() && job.ended_at >= Some(since))
            && self.admits_reason(job, list)
            && allows(&self.names, &job.name)
            && allows(&self.users, &job.user)
            && allows(&self.accounts, &job.account)
            && allows(&self.qos, &job.qos)
            && self.admits_partitions(job)
            && self.admits_nodes(job)
            && self.search.0.iter().all(|word| word.matches(job))
    }

    /// A filter that the records of all admitted jobs pass. `None` if no job that has ended is admitted.
    pub fn for_records(&self) -> Option<AttemptFilter> {
        let admits_an_end = self.states.is_empty() || self.states.iter().any(|it| it.is_over());
        if !admits_an_end || !self.reasons.is_empty() {
            return None;
        }

        // A record has no column for the state.
        let ended = [JobState::Completed, JobState::Removed];
        let words = self.search.0.iter();
        let words = words.filter(|word| !ended.iter().any(|state| word.is_in(state.title())));

        Some(AttemptFilter {
            since: self.since,
            is_last: true,
            names: self.names.clone(),
            users: self.users.clone(),
            partitions: self.partitions.clone(),
            qos: self.qos.clone(),
            accounts: self.accounts.clone(),
            outcomes: self
                .outcomes
                .iter()
                .map(|it| it.map_or("", JobOutcome::name).to_owned())
                .collect(),
            words: words.map(|word| word.lowercase.clone()).collect(),
        })
    }

    fn admits_reason(&self, job: &Job, list: &JobList) -> bool {
        if self.reasons.is_empty() {
            return true;
        }

        let reason = list.reason(job).filter(|_| job.phase == Phase::Pending);
        reason.is_some_and(|reason| {
            self.reasons
                .iter()
                .any(|it| it.eq_ignore_ascii_case(reason.label))
        })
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
            || job.outcome.map_or("", JobOutcome::name) == self.lowercase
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
        let admitted = jobs
            .iter()
            .filter(|job| filter.admits(job, &JobList::default()));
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
