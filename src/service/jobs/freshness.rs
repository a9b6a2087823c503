//! Whether what this replica knows of the back end is recent enough to act on.

use std::{sync::Arc, time::Duration};

use wikigate_core::inventory::Owner;

use super::{Backend, Jobs};
use crate::service::{Error, Result};

impl Jobs {
    /// Refuses when what is known of the back end is too old for a scheduler to act on.
    pub fn require_fresh(&self) -> Result<()> {
        let is_fresh = self.age().is_some_and(|age| age <= self.settings.max_age.0);
        match self.freshness() {
            Some((_, why)) if !is_fresh => Err(Error::Unavailable(why.unwrap_or_default())),
            _ => Ok(()),
        }
    }

    /// Refuses unless this replica can list jobs and take commands for them now.
    pub fn require_active(&self) -> Result<()> {
        if self.has_backend() {
            self.active_backend()?;
        }
        self.require_fresh()
    }

    /// Refuses while a queue is neither loaded here nor known to be with another replica.
    pub fn require_ready(&self) -> Result<()> {
        let stands_by = !self.is_active() && self.job_replica().is_some();
        match self.takes_submissions() && !stands_by {
            true => self.require_active(),
            false => self.require_fresh(),
        }
    }

    /// How long ago the back end's state was known to be true, and why it may no longer be. `None` without a back end.
    pub(in crate::service) fn freshness(&self) -> Option<(Duration, Option<String>)> {
        let name = self.backend_name()?;
        let own = self.backend().filter(|_| self.is_active());
        let problem = own.and_then(|backend| backend.health().problem);

        let age = self.age();
        let too_old = match age {
            Some(age) if age <= self.settings.max_age.0 => None,
            Some(age) => Some(format!("{name} was last read {} s ago", age.as_secs())),
            None => Some(format!("{name} has not been read yet")),
        };
        Some((
            age.unwrap_or_else(|| self.board.counts.since.elapsed()),
            problem.or(too_old),
        ))
    }

    /// The back end, if this replica is the active one and has the jobs.
    pub(super) fn active_backend(&self) -> Result<&Arc<dyn Backend>> {
        let name = self.backend_name().unwrap_or("Slurm");
        let holder = self.lease().holder(&self.database.replica);

        let why = match (self.backend(), self.term(), holder) {
            (Some(backend), Some(term), _) if self.board.is_published_in(term) => {
                return Ok(backend);
            }
            (Some(backend), Some(_), _) => {
                let problem = backend.health().problem;
                problem.unwrap_or_else(|| format!("{name} has not been read yet"))
            }
            (_, _, Some(replica)) => format!("this replica stands by; the active one is {replica}"),
            _ => format!("no replica is following {name} at the moment"),
        };
        Err(Error::Unavailable(why))
    }

    /// The age of the newest reading by any replica, if there has been one.
    fn age(&self) -> Option<Duration> {
        let answered_at = self
            .backend()
            .and_then(|backend| backend.health().answered_at);
        let ages = [
            answered_at.map(|at| at.elapsed()),
            self.lease().holders_age(),
        ];
        ages.into_iter().flatten().min()
    }

    fn backend_name(&self) -> Option<&'static str> {
        self.owner().map(|owner| {
            if owner == Owner::Slurm {
                "Slurm"
            } else {
                "the queue"
            }
        })
    }
}
