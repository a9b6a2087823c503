//! What is known of jobs after their end, whichever back end has run them.

mod observer;
mod report;

use std::{ops::ControlFlow, sync::Arc};

use wikigate_core::{
    job::{EndedAttempt, Job, JobId, JobList},
    time::UnixSeconds,
};

pub(super) use self::observer::observe;
pub use self::report::ReportQuery;
use self::report::Sums;
use crate::{
    api::Report,
    service::{Error, Result, database::Database},
};

/// The most ended jobs that one search finds.
const MAX_FOUND: usize = 100_000;

pub struct Records {
    database: Arc<Database>,
}

impl Records {
    pub(super) fn new(database: Arc<Database>) -> Self {
        Self { database }
    }

    /// The ended attempts of the latest job with this id, from its first.
    pub async fn attempts(&self, id: JobId) -> Result<Vec<EndedAttempt>> {
        self.database.require_up()?;
        let mut attempts = self.database.store.attempts_of(id).await?;

        // Only a job's last attempt is not requeued, so another such is of an earlier job.
        let own = attempts
            .iter()
            .skip(1)
            .take_while(|attempt| attempt.is_requeued)
            .count();
        attempts.truncate(own + 1);
        attempts.reverse();
        Ok(attempts)
    }

    /// The jobs that have ended since a time, and that pass a filter. `live` has the newest ends,
    /// which may not be recorded yet.
    pub async fn ended_since(
        &self,
        since: UnixSeconds,
        live: &JobList,
        admits: impl Fn(&Job) -> bool,
    ) -> Result<Vec<Arc<Job>>> {
        self.database.require_up()?;
        let has_ended = |job: &Job| job.phase.is_over() && job.ended_at >= Some(since);
        let listed = live
            .all
            .values()
            .filter(|job| has_ended(job) && admits(job));
        let mut found: Vec<_> = listed.cloned().collect();

        let scanning = self.database.store.scan_attempts(
            since,
            |EndedAttempt {
                 job, is_requeued, ..
             }| {
                let is_listed = live
                    .all
                    .get(&job.id)
                    .is_some_and(|listed| listed.submitted_at >= job.submitted_at);
                if !is_requeued && !is_listed && admits(&job) {
                    found.push(Arc::new(job));
                }
                match found.len() > MAX_FOUND {
                    true => ControlFlow::Break(()),
                    false => ControlFlow::Continue(()),
                }
            },
        );
        scanning.await?;

        if found.len() > MAX_FOUND {
            let why = format!(
                "more than {MAX_FOUND} jobs match: give a later `since`, or another filter"
            );
            return Err(Error::Invalid(why));
        }
        found.sort_by_key(|job| job.id);
        Ok(found)
    }

    /// What ended attempts and running jobs have held within a span of time.
    pub async fn report(
        &self,
        query: &ReportQuery,
        live: &JobList,
        now: UnixSeconds,
    ) -> Result<Report> {
        self.database.require_up()?;
        let mut sums = Sums::new(query, now);
        let mut running: foldhash::HashMap<_, _> = live
            .jobs()
            .filter(|job| job.phase.is_active())
            .map(|job| ((job.id, job.restarts), job))
            .collect();

        let since = query.since.unwrap_or(UnixSeconds(i64::MIN));
        let scanning = self.database.store.scan_attempts(since, |attempt| {
            // A job may have ended since the list was taken.
            let key = (attempt.job.id, attempt.job.restarts);
            if running
                .get(&key)
                .is_some_and(|job| job.submitted_at == attempt.job.submitted_at)
            {
                running.remove(&key);
            }
            sums.add(&attempt.job, attempt.suspended_seconds);
            ControlFlow::Continue(())
        });
        scanning.await?;

        for job in running.into_values() {
            let suspended = job
                .suspended_at
                .map_or(0, |since| now.seconds_since(since).max(0));
            sums.add(job, job.suspended_seconds + suspended.unsigned_abs());
        }
        Ok(sums.finish())
    }
}
