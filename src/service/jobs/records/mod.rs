//! What is known of jobs after their end, whichever back end has run them.

mod observer;
mod report;
mod search;

use std::{ops::ControlFlow, sync::Arc};

use wikigate_core::{
    job::{EndedAttempt, JobId, JobList},
    time::UnixSeconds,
};

pub(super) use self::observer::observe;
pub use self::report::ReportQuery;
use self::{report::Sums, search::Searches};
use crate::{
    api::Report,
    service::{Result, database::Database},
    store::AttemptFilter,
};

pub struct Records {
    pub searches: Searches,
    database: Arc<Database>,
}

impl Records {
    pub(super) fn new(database: Arc<Database>) -> Self {
        Self {
            searches: Searches::new(database.clone()),
            database,
        }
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

        let filter = AttemptFilter {
            since: query.since,
            users: Vec::from_iter(query.user.clone()),
            ..AttemptFilter::default()
        };
        let scanning = self.database.store.scan_attempts(&filter, |attempt| {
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
