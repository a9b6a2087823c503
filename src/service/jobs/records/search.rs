//! Finds the jobs that are known only from their records.

use std::{
    ops::ControlFlow,
    sync::Arc,
    time::{Duration, Instant},
};

use quick_cache::sync::Cache;
use wikigate_core::job::{Job, JobList};

use crate::service::{Error, Result, database::Database, job_reports::JobFilter};

/// The most that a search for all matches finds.
const MAX_FOUND: usize = 100_000;
/// The most that a search for the latest matches finds.
const MAX_LATEST: usize = 2000;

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
    jobs: Arc<[Arc<Job>]>,
    expires_at: Instant,
}

#[derive(Default)]
pub struct Found {
    pub jobs: Vec<Arc<Job>>,
    /// Jobs that ended earlier match too.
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
        let jobs = self.scan(filter, live, MAX_FOUND + 1).await?;
        if jobs.len() > MAX_FOUND {
            let why = format!(
                "more than {MAX_FOUND} jobs match: give a later `since`, or another filter"
            );
            return Err(Error::Invalid(why));
        }

        Ok(Found {
            jobs: unlisted(&jobs, live),
            is_partial: false,
        })
    }

    /// Of the matches that ended last, those that `live` lacks. Equal keys must mean equal filters.
    pub async fn latest(
        &self,
        key: String,
        filter: &JobFilter<'_>,
        live: &JobList,
    ) -> Result<Found> {
        let began = Instant::now();
        let jobs = match self.slow.get(&key) {
            Some(kept) if began < kept.expires_at => kept.jobs,
            _ => {
                let jobs: Arc<[_]> = self.scan(filter, live, MAX_LATEST + 1).await?.into();
                if began.elapsed() >= SLOW_SEARCH {
                    let reuse = LONGEST_REUSE.min(began.elapsed() * REUSE_FACTOR);
                    let kept = KeptSearch {
                        jobs: jobs.clone(),
                        expires_at: Instant::now() + reuse,
                    };
                    self.slow.insert(key, kept);
                }
                jobs
            }
        };

        Ok(Found {
            jobs: unlisted(&jobs[..jobs.len().min(MAX_LATEST)], live),
            is_partial: jobs.len() > MAX_LATEST,
        })
    }

    /// With the latest end first.
    async fn scan(
        &self,
        filter: &JobFilter<'_>,
        live: &JobList,
        limit: usize,
    ) -> Result<Vec<Arc<Job>>> {
        let mut found = Vec::new();
        let Some(coarse) = filter.for_records() else {
            return Ok(found);
        };

        self.database.require_up()?;
        let scanning = self.database.store.scan_attempts(&coarse, |attempt| {
            if filter.admits(&attempt.job, live) {
                found.push(Arc::new(attempt.job));
            }
            match found.len() < limit {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(()),
            }
        });
        scanning.await?;
        Ok(found)
    }
}

/// A record that was submitted later than the listed job of its id is of another job.
fn unlisted(recorded: &[Arc<Job>], live: &JobList) -> Vec<Arc<Job>> {
    let is_listed = |job: &Job| {
        let listed = live.all.get(&job.id);
        listed.is_some_and(|listed| listed.submitted_at >= job.submitted_at)
    };
    recorded
        .iter()
        .filter(|job| !is_listed(job))
        .cloned()
        .collect()
}
