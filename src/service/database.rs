//! The store as the parts share it, with whether it answers.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicI64, Ordering},
    },
    time::{Duration, Instant},
};

use tokio::sync::SetOnce;
use tracing::{Instrument, debug, info, warn};
use wikigate_core::actor::Actor;
use wikigate_host::{lock, now};

use super::{Error, Result};
use crate::{
    api::Entry,
    config::Settings,
    store::{self, CommitGate, Head, Store},
};

/// A replica that has not been level with the database for this long says that it is stale.
const STALE_AFTER: Duration = Duration::from_secs(5);
const RETRY_STORAGE_EVERY: Duration = Duration::from_secs(2);
const LONG_WORK_WITHIN: Duration = Duration::from_secs(600);

pub struct Database {
    pub store: Arc<Store>,
    /// The same on every replica of one database, and on no other.
    pub instance: String,
    /// What the other replicas call this one.
    pub replica: String,
    pub(super) health: Mutex<Health>,
    pub(super) access_revision: AtomicI64,
    /// Set for good once this replica cannot go on with the database.
    fatal: SetOnce<Error>,
    max_age: Duration,
}

impl Database {
    pub(super) async fn open(store: Store, replica: String, settings: &Settings) -> Result<Self> {
        Ok(Self {
            instance: store.head().await?.instance,
            store: Arc::new(store),
            replica,
            health: Mutex::default(),
            access_revision: AtomicI64::new(-1),
            fatal: SetOnce::new(),
            max_age: settings.max_age.0,
        })
    }

    /// Why this replica may be behind the database. It follows from the time since the last good
    /// contact, so it needs no failure to be reported by whatever is stuck.
    pub fn problem(&self) -> Option<String> {
        lock(&self.health).problem_at(Instant::now())
    }

    /// How long ago this replica was last known to agree with the database.
    pub fn age(&self) -> Duration {
        lock(&self.health).age_at(Instant::now())
    }

    /// Refuses at once, so that a write does not wait for a database that is known to be away.
    pub fn require_up(&self) -> Result<()> {
        refuse_if(lock(&self.health).problem.clone())
    }

    /// Refuses when what this replica knows is too old for a scheduler to act on.
    pub fn require_fresh(&self) -> Result<()> {
        if self.age() <= self.max_age {
            return Ok(());
        }
        refuse_if(self.problem())
    }

    /// Refuses unless this replica is level with the database, and can write to it.
    pub fn require_ready(&self) -> Result<()> {
        refuse_if(self.problem().or_else(|| self.store.storage_failure()))
    }

    /// Refuses a head that lacks the revision and stamp that were shown before the head was read, and
    /// every head after that one: the lost revisions' numbers will be used again, for other changes.
    pub(super) fn require_continuous(
        &self,
        head: &Head,
        (revision, stamp): (i64, i64),
    ) -> Result<()> {
        let is_replaced = head.revision == revision && head.stamp != stamp;
        if head.instance != self.instance || head.revision < revision || is_replaced {
            return Err(self.note_lost_writes());
        }
        self.fatal.get().cloned().map_or(Ok(()), Err)
    }

    pub(super) fn note_lost_writes(&self) -> Error {
        let why = "the database was replaced or went back in time, and has lost what this replica has read";
        self.note_fatal(Error::Unavailable(why.into()))
    }

    pub(super) fn note_fatal(&self, error: Error) -> Error {
        // The first cause is the one that is reported.
        let _ = self.fatal.set(error.clone());
        error
    }

    /// Returns once the server must stop, since nothing that it remembers can be trusted.
    pub async fn fatal_error(&self) -> Error {
        self.fatal.wait().await.clone()
    }

    /// It rises when tokens or agents change, on any replica.
    pub fn access_revision(&self) -> i64 {
        self.access_revision.load(Ordering::Relaxed)
    }

    /// Records something that changes no node.
    pub async fn record(&self, entry: Entry) -> Result<()> {
        let mut writing = self.store.write().await?;
        writing.record(entry).await?;
        Ok(writing.commit().await?)
    }

    /// Finds out when a full disk has room again. No write would: a load balancer sends none to a
    /// replica that is not ready.
    pub(super) async fn watch_storage(self: Arc<Self>) {
        loop {
            tokio::time::sleep(RETRY_STORAGE_EVERY).await;
            if self.store.storage_failure().is_none() {
                continue;
            }

            match self.store.retry_storage().await {
                Ok(()) => info!("the database can be written again"),
                Err(error) => debug!(%error, "the database still cannot be written"),
            }
        }
    }
}

fn refuse_if(problem: Option<String>) -> Result<()> {
    match problem {
        Some(problem) => Err(Error::Unavailable(problem)),
        None => Ok(()),
    }
}

/// Who makes a change, and why.
#[derive(Debug, Clone)]
pub struct Cause {
    pub actor: Actor,
    pub action: &'static str,
    pub reason: Option<String>,
}

impl Cause {
    pub fn new(actor: &Actor, action: &'static str) -> Self {
        Self {
            actor: actor.clone(),
            action,
            reason: None,
        }
    }

    /// An entry of the history, as of now.
    pub fn entry(&self) -> Entry {
        Entry {
            at: now().timestamp(),
            actor: self.actor.to_string(),
            action: self.action.into(),
            reason: self.reason.clone(),
            ..Entry::default()
        }
    }
}

/// When a source last answered, and what has gone wrong since.
#[derive(Debug, Clone, Default)]
pub struct Health {
    pub answered_at: Option<Instant>,
    pub problem: Option<String>,
}

impl Health {
    /// Logs only changes, so that an outage is two lines.
    pub fn note<T>(&mut self, source: &str, asked_at: Instant, outcome: &Result<T>) {
        match (outcome, &self.problem) {
            (Ok(_), Some(_)) => info!("{source} answers again"),
            (Err(error), None) => warn!("{error}"),
            _ => {}
        }

        self.problem = outcome.as_ref().err().map(Error::to_string);
        if outcome.is_ok() {
            self.answered_at = self.answered_at.max(Some(asked_at));
        }
    }

    fn age_at(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.answered_at.unwrap_or(now))
    }

    fn problem_at(&self, now: Instant) -> Option<String> {
        let age = self.age_at(now);
        if self.problem.is_some() || age <= STALE_AFTER {
            return self.problem.clone();
        }

        let seconds = age.as_secs();
        Some(format!(
            "this replica was last level with the database {seconds} s ago"
        ))
    }
}

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        match error {
            store::Error::ScatteredSearch(_) => Self::Invalid(error.to_string()),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

/// Runs work to its end even if the caller goes away, so that nothing is committed and left
/// unpublished. The work keeps the caller's [`CommitGate`], so it commits nothing once that has
/// closed.
pub async fn detached<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let task = tokio::spawn(CommitGate::current().scope(work).in_current_span());
    task.await
        .map_err(|error| Error::Unavailable(format!("the work was cut off: {error}")))?
}

/// Gives up on long work for which the database is too slow. A silent link is noticed long before.
pub async fn with_time_limit<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = tokio::time::timeout(LONG_WORK_WITHIN, work).await;
    outcome.map_err(|_| store::Error::Timeout)?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_alone_makes_a_replica_stale() {
        let start = Instant::now();
        let mut health = Health::default();
        health.note("the database", start, &Ok(()));

        assert_eq!(health.problem_at(start + STALE_AFTER), None);
        let problem = health.problem_at(start + Duration::from_secs(90)).unwrap();
        assert!(problem.ends_with("90 s ago"), "{problem}");
    }

    #[test]
    fn a_failure_is_the_problem_and_does_not_count_as_contact() {
        let start = Instant::now();
        let later = start + Duration::from_secs(90);
        let mut health = Health::default();
        health.note("the database", start, &Ok(()));
        health.note::<()>(
            "the database",
            later,
            &Err(Error::Unavailable("it is away".into())),
        );

        assert_eq!(health.problem_at(later).as_deref(), Some("it is away"));
        assert_eq!(health.age_at(later), later - start);
    }
}
