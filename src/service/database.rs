//! The store as the parts share it, with whether it answers.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicI64, Ordering},
    },
    time::{Duration, Instant},
};

use wikigate_core::actor::Actor;
use wikigate_host::{lock, now};

use super::{Error, Result};
use crate::{
    api::Entry,
    config::Settings,
    store::{self, Store},
};

pub struct Database {
    pub store: Store,
    /// The same on every replica of one database, and on no other.
    pub instance: String,
    /// What the other replicas call this one.
    pub replica: String,
    pub(super) health: Mutex<Health>,
    pub(super) access_revision: AtomicI64,
    max_age: Duration,
}

impl Database {
    pub(super) async fn open(store: Store, replica: String, settings: &Settings) -> Result<Self> {
        let instance = store.head().await?.instance;
        let max_age = settings.max_age.0;
        Ok(Self {
            store,
            instance,
            replica,
            health: Mutex::default(),
            access_revision: AtomicI64::new(-1),
            max_age,
        })
    }

    /// Why the database cannot be used at the moment.
    pub fn problem(&self) -> Option<String> {
        lock(&self.health).problem.clone()
    }

    /// How long ago this replica was last known to agree with the database.
    pub fn age(&self) -> Duration {
        lock(&self.health)
            .answered_at
            .map(|at| at.elapsed())
            .unwrap_or_default()
    }

    /// Refuses at once, so that a write does not wait for a database that is known to be away.
    pub fn require_up(&self) -> Result<()> {
        self.problem()
            .map_or(Ok(()), |problem| Err(Error::Unavailable(problem)))
    }

    /// Refuses when what this replica knows is too old for a scheduler to act on.
    pub fn require_fresh(&self) -> Result<()> {
        if self.age() > self.max_age {
            self.require_up()
        } else {
            Ok(())
        }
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
            (Ok(_), Some(_)) => tracing::info!("{source} answers again"),
            (Err(error), None) => tracing::warn!("{error}"),
            _ => {}
        }

        self.problem = outcome.as_ref().err().map(Error::to_string);
        if outcome.is_ok() {
            self.answered_at = Some(asked_at);
        }
    }
}

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        match error {
            store::Error::Refused(why) => Self::Invalid(why),
            other => Self::Unavailable(other.to_string()),
        }
    }
}

/// Runs work to its end even if the caller goes away, so that nothing is committed and left unpublished.
pub async fn detached<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let task = tokio::spawn(tracing::Instrument::in_current_span(work));
    task.await
        .unwrap_or_else(|error| Err(Error::Unavailable(format!("the work was cut off: {error}"))))
}

/// Gives up on a database that has stopped answering in the middle of something long.
pub async fn eventually<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(Duration::from_secs(120), work)
        .await
        .unwrap_or_else(|_| Err(store::Error::Timeout.into()))
}
