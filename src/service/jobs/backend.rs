//! What a back end does for the `Jobs` service, and what it is given to do it with.

use std::sync::Arc;

use async_trait::async_trait;
use wikigate_core::{
    actor::Actor,
    hostlist::Name,
    inventory::{Node, NodeCommand, Owner, Planner, Snapshot},
    job::{Command, Job, JobId},
};
use wikigate_wire::launch::{Attempt, Permit, StepRequest};

use super::{Board, JobError};
use crate::{
    api::{Entry, Outcome, Submission},
    service::{
        Error, Result,
        database::{Cause, Database, Health},
        inventory::Inventory,
        lease::Lease,
    },
    store::{Store, Writing},
};

/// Something that runs jobs.
///
/// It is asked for nothing until it has called [`Board::publish_all`] in the current term of its lease.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Whose nodes run the jobs. A scheduler is told of no others.
    fn owner(&self) -> Owner;

    /// Whether jobs can be put on a node.
    fn runs_jobs_on(&self, node: &Node) -> bool {
        node.info.owner == self.owner()
    }

    /// Grows whenever [`Self::runs_jobs_on`] changes for a node that has not changed itself.
    fn readiness_changes(&self) -> u64 {
        0
    }

    /// When the published jobs and nodes were last known to be true, and what has gone wrong since.
    fn health(&self) -> Health;

    /// The back end's own loop. It runs on every replica that has the back end, and acts while [`Journal::term`] is set.
    async fn run(self: Arc<Self>);

    /// Carries out a command, and publishes its effect before it returns. Commands on one job must not overlap.
    ///
    /// A start is accepted once it is durable. The job is then published as starting or running, with its allocation,
    /// which is what makes its resources count as taken. The future is dropped if it runs past the deadline.
    async fn command(&self, order: &mut Order<'_>) -> Result<(), JobError>;

    /// Drains, downs or resumes nodes that the inventory does not let operators change. `names` are in natural order.
    async fn command_nodes(
        &self,
        _cause: Cause,
        _names: Vec<Name>,
        _command: NodeCommand,
    ) -> Result<Outcome> {
        Err(Error::Conflict(
            "these nodes are not this back end's".to_owned(),
        ))
    }

    /// Whether the jobs are in the gateway's own database. Such a back end takes submissions, and records each
    /// attempt in the transaction that ends it. The records of any other are made from the jobs that it publishes.
    fn keeps_jobs(&self) -> bool {
        false
    }

    /// Stores and publishes a new job. It returns `None` for one that was only to be checked.
    async fn submit(
        &self,
        _actor: &Actor,
        _user: String,
        _submission: Submission,
    ) -> Result<Option<JobId>> {
        Err(no_submissions())
    }

    /// Refuses unless the secret is that of an attempt that has its nodes now.
    async fn user_of_attempt(&self, _attempt: Attempt, _secret: String) -> Result<String> {
        Err(no_submissions())
    }

    async fn permit_step(&self, _id: JobId, _request: StepRequest) -> Result<Option<Permit>> {
        Err(no_submissions())
    }

    /// A scheduler that holds the key has asked for jobs.
    fn note_scheduler(&self) {}
}

pub(super) fn no_submissions() -> Error {
    Error::Conflict("the gateway runs without --queue".to_owned())
}

/// One command on one job.
pub struct Order<'a> {
    pub id: JobId,
    pub actor: &'a Actor,
    pub command: &'a Command,
    /// The job as it was published when the command came.
    pub job: Option<Arc<Job>>,
    /// A back end that has committed [`Self::entry`] in a transaction of its own sets this. Otherwise the service
    /// records the command once it is over.
    pub is_recorded: bool,
}

impl Order<'_> {
    /// The command's entry in the history, without an error.
    pub fn entry(&self) -> Entry {
        entry(self.actor, self.id, self.command, self.job.as_deref())
    }
}

/// All that a back end may use of the gateway.
pub struct Handles {
    pub board: Arc<Board>,
    pub journal: Journal,
    pub nodes: Nodes,
}

/// The store, for as long as this replica holds the back end's lease.
#[derive(Clone)]
pub struct Journal {
    database: Arc<Database>,
    lease: Arc<Lease>,
}

impl Journal {
    pub(super) fn new(database: Arc<Database>, lease: Arc<Lease>) -> Self {
        Self { database, lease }
    }

    /// `None` unless this replica is the active one. It rises with each takeover, after which all that the back end
    /// remembers must be read again.
    pub fn term(&self) -> Option<u64> {
        self.lease.term()
    }

    /// Refuses unless this replica is the active one.
    pub fn require_term(&self) -> Result<u64> {
        self.term().ok_or_else(deposed)
    }

    /// For reading.
    pub fn store(&self) -> &Store {
        &self.database.store
    }

    /// Begins a transaction, in which the database has confirmed that the lease is still this replica's.
    pub async fn write(&self) -> Result<Writing> {
        let mut writing = self.database.store.write().await?;
        let is_mine = self.lease.confirm(&mut writing).await?;
        if is_mine { Ok(writing) } else { Err(deposed()) }
    }

    /// Adds an entry to the history.
    pub async fn record(&self, entry: Entry) -> Result<()> {
        self.database.record(entry).await
    }
}

fn deposed() -> Error {
    Error::Unavailable("another replica has become the active one".to_owned())
}

/// Reading the inventory, and publishing what the back end knows of its nodes.
#[derive(Clone)]
pub struct Nodes(Arc<Inventory>);

impl Nodes {
    pub(super) fn new(inventory: Arc<Inventory>) -> Self {
        Self(inventory)
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.0.snapshot()
    }

    /// The change is published before this returns. `make` runs again if another replica writes first.
    pub async fn publish(
        &self,
        cause: Cause,
        make: impl Fn(&mut Planner<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Outcome> {
        self.0.change(cause, make).await
    }
}

pub(super) fn entry(actor: &Actor, id: JobId, command: &Command, job: Option<&Job>) -> Entry {
    let nodes = match command {
        Command::Start { tasks, .. } if !tasks.is_empty() => Some(tasks.hostlist()),
        _ => job.map(|job| job.allocation.hostlist()),
    };
    let cause = Cause {
        reason: command.detail(),
        ..Cause::new(actor, command.action())
    };

    Entry {
        job: Some(id.to_string()),
        nodes: nodes.filter(|nodes| !nodes.is_empty()),
        ..cause.entry()
    }
}
