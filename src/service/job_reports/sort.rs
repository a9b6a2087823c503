//! The orders in which jobs can be listed.

use std::{str::FromStr, sync::Arc};

use wikigate_core::{hostlist::excerpt, job::Job, time::UnixSeconds};

use super::QueryError;
use crate::api::{elapsed_seconds, waiting_seconds};

type KeyOf = for<'a> fn(&'a Job, UnixSeconds) -> Key<'a>;

/// Jobs with equal keys go by id, so sorting by id needs no key of its own.
const KEYS: [(&str, KeyOf); 11] = [
    ("id", |_, _| Key::Absent),
    ("name", |job, _| Key::Text(&job.name)),
    ("user", |job, _| Key::Text(&job.user)),
    ("account", |job, _| Key::Text(&job.account)),
    ("partition", |job, _| Key::Text(job.partition())),
    ("qos", |job, _| Key::Text(&job.qos)),
    ("state", |job, _| Key::Text(job.state().title())),
    ("cpus", |job, _| Key::Amount(job.resources().cpus)),
    ("submitted", |job, _| Key::Time(job.submitted_at)),
    ("waiting", |job, now| Key::Amount(waiting_seconds(job, now))),
    ("elapsed", |job, now| {
        elapsed_seconds(job, now).map_or(Key::Absent, Key::Amount)
    }),
];

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key<'a> {
    Absent,
    Amount(u64),
    Time(UnixSeconds),
    Text(&'a str),
}

/// A key such as `user`, or `-cpus` for the largest first.
pub struct Order {
    key_of: KeyOf,
    is_descending: bool,
}

impl Order {
    pub fn sort(&self, jobs: &mut [&Arc<Job>], now: UnixSeconds) {
        jobs.sort_by_cached_key(|&job| ((self.key_of)(job, now), job.id));
        if self.is_descending {
            jobs.reverse();
        }
    }
}

impl FromStr for Order {
    type Err = QueryError;

    fn from_str(text: &str) -> Result<Self, QueryError> {
        let name = text.strip_prefix('-').unwrap_or(text);
        let known = KEYS
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name));
        let &(_, key_of) = known.ok_or_else(|| QueryError::UnknownSortKey(excerpt(name)))?;

        Ok(Self {
            key_of,
            is_descending: text.starts_with('-'),
        })
    }
}

pub(super) fn key_names() -> String {
    KEYS.map(|(name, _)| name).join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sorted(order: &str) -> Vec<u32> {
        let job = |number: u32, user: &str, submitted, started: Option<i64>| {
            Arc::new(Job {
                id: number.into(),
                user: user.into(),
                submitted_at: UnixSeconds(submitted),
                started_at: started.map(UnixSeconds),
                ..Job::default()
            })
        };
        let jobs = [
            job(10, "bob", 50, Some(90)),
            job(9, "bob", 0, Some(5)),
            job(11, "ada", 70, None),
        ];

        let mut jobs: Vec<_> = jobs.iter().collect();
        order
            .parse::<Order>()
            .unwrap()
            .sort(&mut jobs, UnixSeconds(100));
        jobs.iter().map(|job| job.id.number).collect()
    }

    #[test]
    fn ids_sort_as_numbers_and_break_ties() {
        assert_eq!(sorted("id"), [9, 10, 11]);
        assert_eq!(sorted("-id"), [11, 10, 9]);
        assert_eq!(sorted("user"), [11, 9, 10]);
    }

    #[test]
    fn waiting_ends_at_the_start_and_elapsed_begins_there() {
        assert_eq!(sorted("-waiting"), [10, 11, 9]);
        assert_eq!(sorted("-elapsed"), [9, 10, 11]);
    }
}
