//! How this replica is doing, over all its parts.

use std::time::Duration;

use super::Services;
use crate::api::Status;

impl Services {
    /// How long ago the snapshot was known to be true, and why it may no longer be.
    pub fn freshness(&self) -> (Duration, Option<String>) {
        let age = self.database.age();
        let problem = self.database.problem();
        match self.jobs.freshness() {
            Some((backend_age, backend_problem)) => {
                (age.max(backend_age), problem.or(backend_problem))
            }
            None => (age, problem),
        }
    }

    pub fn status(&self) -> Status {
        let snapshot = self.inventory.snapshot();
        let (age, stale) = self.freshness();

        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            instance: self.database.instance.clone(),
            replica: self.database.replica.clone(),
            revision: snapshot.revision,
            stamp: format!("{:x}", self.inventory.stamp()),
            started_at: None,
            demo: false,
            nodes: snapshot.count(),
            age_seconds: age.as_secs(),
            stale,
            slurm_replica: self.jobs.active_replica(),
            active_replica: self.jobs.job_replica(),
            scheduler_poll_age_seconds: self.metrics.scheduler_poll_age().map(|age| age.as_secs()),
            caller: None,
        }
    }
}
