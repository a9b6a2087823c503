//! Finds the jobs that are known only from their records.

use std::{
    ops::ControlFlow,
    sync::Arc,
    time::{Duration, Instant},
};

use quick_cache::sync::Cache;
use wikigate_core::job::{Job, JobList};

use crate::service::{Error, Result, database::Database, job_reports::JobFilter};

/// A scan ends once it has found so many jobs, or has decoded so many records.
struct Limits {
    found: usize,
    decoded: usize,
}

const ALL: Limits = Limits {
    found: 100_000,
    decoded: usize::MAX,
};

/// The database cannot look into a hostlist, so a search by nodes alone would decode every record.
const LATEST: Limits = Limits {
    found: 2000,
    decoded: 50_000,
};

const KEPT_SEARCHES: usize = 16;
/// A dashboard repeats its search every second, and one through millions of records can take that
/// long. So a result is reused for so many times as long as it took to find.
const REUSE_FACTOR: u32 = 10;
/// A job that has ended since is still among the published ones.
const LONGEST_REUSE: Duration = Duration::from_secs(30);
const SLOW_SEARCH: Duration = Duration::from_millis(200);

pub struct Searches {
    database: Arc<Database>,
    /// By the filter's text.
    slow: Cache<String, KeptSearch>,
}

#[derive(Clone)]
struct KeptSearch {
    found: Arc<Found>,
    expires_at: Instant,
}

#[derive(Default)]
pub struct Found {
    pub jobs: Vec<Arc<Job>>,
    /// Jobs that ended earlier may match too.
    pub is_partial: bool,
}

impl Searches {
    pub(super) fn new(database: Arc<Database>) -> Self {
        Self {
            database,
            slow: Cache::new(KEPT_SEARCHES),
        }
    }

    /// Every match that `live` lacks.
    pub async fn all(&self, filter: &JobFilter<'_>, live: &JobList) -> Result<Found> {
        let found = self.scan(filter, live, ALL).await?;
        if found.is_partial {
            return Err(Error::Invalid(format!(
                "more than {} jobs match: give a later `since`, or another filter",
                ALL.found
            )));
        }
        Ok(found.without_listed(live))
    }

    /// Of the matches that ended last, those that `live` lacks. Equal keys must mean equal filters.
    pub async fn latest(
        &self,
        key: String,
        filter: &JobFilter<'_>,
        live: &JobList,
    ) -> Result<Found> {
        let began = Instant::now();
        if let Some(kept) = self.slow.get(&key).filter(|kept| began < kept.expires_at) {
            return Ok(kept.found.without_listed(live));
        }

        let found = Arc::new(self.scan(filter, live, LATEST).await?);
        if began.elapsed() >= SLOW_SEARCH {
            let kept = KeptSearch {
                found: found.clone(),
                expires_at: Instant::now() + LONGEST_REUSE.min(began.elapsed() * REUSE_FACTOR),
            };
            self.slow.insert(key, kept);
        }
        Ok(found.without_listed(live))
    }

    /// With the latest end first.
    async fn scan(&self, filter: &JobFilter<'_>, live: &JobList, limits: Limits) -> Result<Found> {
        let mut found = Found::default();
        let Some(coarse) = filter.for_records() else {
            return Ok(found);
        };

        self.database.require_up()?;
        let mut decoded = 0;
        let scanning = self.database.store.scan_attempts(&coarse, |attempt| {
            let is_match = filter.admits(&attempt.job, live);
            if decoded == limits.decoded || (is_match && found.jobs.len() == limits.found) {
                found.is_partial = true;
                return ControlFlow::Break(());
            }

            decoded += 1;
            if is_match {
                found.jobs.push(Arc::new(attempt.job));
            }
            ControlFlow::Continue(())
        });
        scanning.await?;
        Ok(found)
    }
}

impl Found {
    /// A record that was submitted later than the listed job of its id is of another job.
    fn without_listed(&self, live: &JobList) -> Self {
        let is_listed = |job: &Job| {
            let listed = live.all.get(&job.id);
            listed.is_some_and(|listed| listed.submitted_at >= job.submitted_at)
        };
        let unlisted = self.jobs.iter().filter(|job| !is_listed(job));

        Self {
            jobs: unlisted.cloned().collect(),
            is_partial: self.is_partial,
        }
    }
}
