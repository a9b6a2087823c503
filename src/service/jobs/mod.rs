//! Jobs, whichever back end runs them.
//!
//! This part has what is the same for every back end: the published list, one command at a time on a job, deadlines,
//! history, the records of ended jobs, and what each scheduler has been told. A [`Backend`] does the rest, through the [`Handles`] that it is given.

mod backend;
mod board;
mod commands;
mod error;
mod freshness;
mod metrics;
mod records;
mod schedulers;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

pub use backend::{Backend, Handles, Journal, Nodes, Order};
pub use board::{Board, News};
pub use error::JobError;
pub use records::{Records, ReportQuery};
pub use schedulers::{CLI_AUTH, Client, Scheduler, Schedulers};
use tokio::sync::watch;
use wikigate_core::{
    actor::Actor,
    hostlist::Name,
    inventory::{Filter, Node, NodeCommand, Owner},
    job::{JobId, JobList, Omissions},
};
use wikigate_wire::launch::{Attempt, Permit, StepRequest};

use super::{
    Result,
    database::{Cause, Database, detached},
    inventory::Inventory,
    lease::Lease,
};
use crate::{
    api::{Outcome, Submission},
    config::Settings,
};

pub struct Jobs {
    pub schedulers: Schedulers,
    pub records: Records,
    settings: Arc<Settings>,
    database: Arc<Database>,
    inventory: Arc<Inventory>,
    board: Arc<Board>,
    /// Every replica watches this lease, so that one without `--slurm` can name the one that follows Slurm.
    slurm_lease: Arc<Lease>,
    attached: OnceLock<Attached>,
}

struct Attached {
    backend: Arc<dyn Backend>,
    /// Only the replica that holds it runs the back end.
    lease: Arc<Lease>,
}

impl Jobs {
    pub(super) fn new(
        settings: Arc<Settings>,
        database: Arc<Database>,
        inventory: Arc<Inventory>,
    ) -> Result<Arc<Self>> {
        let slurm_lease = Lease::new("slurm", settings.slurm, &settings, &database.store)?;
        Ok(Arc::new(Self {
            schedulers: Schedulers::new(database.clone()),
            records: Records::new(database.clone()),
            settings,
            database,
            inventory,
            board: Arc::default(),
            slurm_lease: Arc::new(slurm_lease),
            attached: OnceLock::new(),
        }))
    }

    /// Gives the gateway its back end, before [`Self::run`]. Only the first call has an effect.
    ///
    /// A back end that runs under another part's lease passes that lease, and that part renews it.
    pub fn attach(
        &self,
        lease: Option<Arc<Lease>>,
        make: impl FnOnce(Handles) -> Arc<dyn Backend>,
    ) {
        self.attached.get_or_init(|| {
            let lease = lease.unwrap_or_else(|| self.slurm_lease.clone());
            let handles = Handles {
                board: self.board.clone(),
                journal: Journal::new(self.database.clone(), lease.clone()),
                nodes: Nodes::new(self.inventory.clone()),
            };
            Attached {
                backend: make(handles),
                lease,
            }
        });
    }

    pub(super) async fn run(self: Arc<Self>) {
        let age = || Some(self.backend()?.health().answered_at?.elapsed());
        let lease = self
            .slurm_lease
            .run(&self.database.store, &self.database.replica, age);

        let backend = async {
            if let Some(backend) = self.backend() {
                backend.clone().run().await;
            }
        };
        let recording = async {
            if let Some(attached) = self.attached.get().filter(|it| !it.backend.keeps_jobs()) {
                let journal = Journal::new(self.database.clone(), attached.lease.clone());
                records::observe(&self.board, journal).await;
            }
        };
        let retries = async {
            loop {
                tokio::time::sleep(Duration::from_millis(500)).await;
                self.board.end_pauses();
            }
        };
        tokio::join!(
            lease,
            backend,
            recording,
            retries,
            self.schedulers.store_changes()
        );
    }

    /// Lets another replica take over at once.
    pub(super) async fn close(&self) {
        self.schedulers.store_now().await;
        self.slurm_lease.give_up(&self.database.store).await;
    }

    /// The jobs as they were last published: none without a back end. Only the active replica has them.
    pub fn jobs(&self) -> Result<Arc<JobList>> {
        if self.has_backend() {
            self.active_backend()?;
        }
        Ok(self.board.jobs())
    }

    /// Adds a job that runs as `user`, whose right to that the caller has checked.
    pub async fn submit(
        &self,
        actor: &Actor,
        user: String,
        submission: Submission,
    ) -> Result<Option<JobId>> {
        self.submitting_backend()?
            .submit(actor, user, submission)
            .await
    }

    /// The user whom a caller from inside a job acts as.
    pub async fn user_of_attempt(&self, attempt: Attempt, secret: String) -> Result<String> {
        let backend = self.submitting_backend()?;
        backend.user_of_attempt(attempt, secret).await
    }

    /// The exit status of a job, or the highest of an array's. `None` until all of it is over.
    pub async fn exit_status(&self, id: JobId) -> Result<Option<u8>> {
        let jobs = self.jobs()?;
        let listed = || jobs.all.covered_by(id);
        if listed().any(|job| !job.phase.is_over()) {
            return Ok(None);
        }

        // Tasks that ended long ago are only in the records.
        let past = self.database.store.past_job(id).await?;
        let codes = listed().map(|job| job.exit_code.unwrap_or(1));
        let codes = codes.chain(past.map(|past| past.status));

        let statuses = codes.map(|code| code.try_into().unwrap_or(u8::MAX));
        Ok(Some(statuses.max().ok_or(JobError::NoSuchJob(id))?))
    }

    /// Allows one step of a job. `None` if the job has not started after a short wait.
    pub async fn permit_step(&self, id: JobId, request: StepRequest) -> Result<Option<Permit>> {
        self.submitting_backend()?.permit_step(id, request).await
    }

    /// Whether jobs are submitted here, and so have owners here.
    pub fn takes_submissions(&self) -> bool {
        self.backend().is_some_and(|backend| backend.keeps_jobs())
    }

    fn submitting_backend(&self) -> Result<&Arc<dyn Backend>> {
        match self.takes_submissions() {
            true => self.active_backend(),
            false => Err(backend::no_submissions()),
        }
    }

    /// Whether jobs run behind this gateway, on this replica or on another.
    pub fn has_backend(&self) -> bool {
        self.owner().is_some()
    }

    /// Whether this replica takes job commands.
    pub fn is_active(&self) -> bool {
        self.lease().is_mine()
    }

    /// The replica that has the jobs, with either back end.
    pub fn job_replica(&self) -> Option<String> {
        self.lease().holder(&self.database.replica)
    }

    /// The replica that follows Slurm.
    pub fn active_replica(&self) -> Option<String> {
        self.slurm_lease.holder(&self.database.replica)
    }

    /// Rises each time that this replica becomes the active one.
    pub fn term(&self) -> Option<u64> {
        self.lease().term()
    }

    /// Narrows a filter to the back end's nodes, since no job can start on another.
    pub fn for_scheduler(&self, filter: Filter) -> Result<Filter> {
        self.database.require_fresh()?;
        self.require_fresh()?;
        Ok(Filter {
            owner: self.owner(),
            ..filter
        })
    }

    /// Whether a scheduler may put jobs on the node.
    pub fn runs_jobs_on(&self, node: &Node) -> bool {
        match self.backend() {
            Some(backend) => backend.runs_jobs_on(node),
            None => node.info.owner == Owner::Slurm,
        }
    }

    pub fn readiness_changes(&self) -> u64 {
        self.backend()
            .map_or(0, |backend| backend.readiness_changes())
    }

    /// Changes when there is something that a scheduler should be told of.
    pub fn news(&self) -> watch::Receiver<News> {
        self.board.news()
    }

    /// A scheduler that holds the key has asked for jobs.
    pub fn note_scheduler(&self) {
        if let Some(backend) = self.backend() {
            backend.note_scheduler();
        }
    }

    /// Notes which jobs Maui was not offered, and why.
    pub fn note_omitted(&self, omitted: Omissions) {
        self.board.set_omitted(omitted);
    }

    /// Has the back end drain, down or resume its nodes.
    pub(super) async fn command_nodes(
        &self,
        cause: Cause,
        names: Vec<Name>,
        command: NodeCommand,
    ) -> Result<Outcome> {
        self.database.require_up()?;
        let backend = self.active_backend()?.clone();
        detached(async move { backend.command_nodes(cause, names, command).await }).await
    }

    fn backend(&self) -> Option<&Arc<dyn Backend>> {
        self.attached.get().map(|attached| &attached.backend)
    }

    fn lease(&self) -> &Lease {
        self.attached
            .get()
            .map_or(&self.slurm_lease, |attached| &attached.lease)
    }

    /// Whose nodes run the jobs. What is stored decides, so a replica that follows Slurm need not be running.
    fn owner(&self) -> Option<Owner> {
        let is_slurms =
            || self.active_replica().is_some() || self.inventory.snapshot().has_slurm_nodes();
        match self.backend() {
            Some(backend) => Some(backend.owner()),
            None => is_slurms().then_some(Owner::Slurm),
        }
    }
}
