//! The gateway's own queue: the back end of `serve --queue`.
//!
//! The rules are in `wikigate_queue`. One task, the `driver`, owns their state on the replica that
//! hears the agents. Everything else sends it requests, and is answered once the effect is stored.
//!
//! | Module | Job |
//! |---|---|
//! | `driver` | Load the queue; apply requests in batches; store, send and publish what changed |
//! | `backend` | Job commands and forecasts, for the `Jobs` service |
//! | `calls` | Agents' links, and the calls of `wikigate run` from inside jobs |
//! | `submission` | Check a new job |

mod backend;
mod calls;
mod driver;
mod submission;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use foldhash::HashSet;
pub use submission::MAX_SCRIPT_BYTES;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::timeout,
};
use wikigate_core::{
    actor::Actor,
    hostlist::Name,
    job::{JobId, Phase, Site},
};
use wikigate_host::now;
use wikigate_queue::{self as rules, Plan};
use wikigate_wire::launch::{Permit, STEP_GRANT, StepRequest};

use self::driver::{Request, Session};
use crate::{
    api::{Entry, Submission},
    config::Settings,
    service::{
        Error, Result, Services,
        database::{Cause, Health},
        fleet::Fleet,
        jobs::{Handles, JobError},
    },
};

/// Requests that may wait for the driver. It is also the most that share one transaction.
const BATCH: usize = 256;
/// How long a request for a step waits for its job to start, before the caller must ask again.
const START_AWAITED: Duration = Duration::from_secs(3);
/// The certificate is only for opening a step's connections. This allows for clocks that differ.
const PERMIT_SECONDS: i64 = 3600;

pub struct Queue {
    settings: Arc<Settings>,
    fleet: Arc<Fleet>,
    handles: Handles,
    /// Without a Wiki key there is no scheduler, so the queue starts jobs by itself.
    has_scheduler: bool,
    requests: mpsc::Sender<Request>,
    inbox: tokio::sync::Mutex<mpsc::Receiver<Request>>,
    /// Changes whenever jobs have been published.
    published: watch::Sender<()>,
    /// The nodes whose agents can be given a job now.
    ready_nodes: Mutex<HashSet<Name>>,
    health: Mutex<Health>,
}

impl Queue {
    pub(super) fn new(services: &Services, handles: Handles, has_scheduler: bool) -> Self {
        let site = Site {
            starts_in_order: !has_scheduler,
            ..Site::default()
        };
        handles
            .board
            .publish_site(site.into(), Arc::default(), Arc::default());

        let (requests, inbox) = mpsc::channel(BATCH);
        Self {
            settings: services.settings.clone(),
            fleet: services.fleet.clone(),
            handles,
            has_scheduler,
            requests,
            inbox: inbox.into(),
            published: watch::Sender::default(),
            ready_nodes: Mutex::default(),
            health: Mutex::default(),
        }
    }

    /// Adds a job that runs as `user`, whose right to that the caller has checked.
    pub async fn submit(
        &self,
        actor: &Actor,
        user: String,
        submission: Submission,
    ) -> Result<JobId> {
        let nodes = self.handles.nodes.snapshot();
        let (record, payload) = submission::check(user, submission, &nodes).await?;
        let cause = Cause {
            reason: Some(format!("{}, as {}", record.name, record.user)),
            ..Cause::new(actor, "submit-job")
        };

        let submitted = self.ask(move |session| {
            let id = session.rules.submit(record, &session.nodes, now())?;
            session
                .payloads
                .extend(payload.map(|payload| (id, payload)));
            session.entries.push(Entry {
                job: Some(id.to_string()),
                ..cause.entry()
            });
            Ok(id)
        });
        Ok(submitted.await??.into())
    }

    /// Allows one step of a job. `None` if the job has not started after a short wait.
    pub async fn permit_once_started(
        &self,
        id: JobId,
        request: StepRequest,
    ) -> Result<Option<Permit>> {
        let is_pending = |_: &()| {
            let jobs = self.handles.board.jobs();
            jobs.all
                .get(&id)
                .is_some_and(|job| job.phase == Phase::Pending)
        };
        let mut published = self.published.subscribe();
        let has_started = timeout(
            START_AWAITED,
            published.wait_for(|change| !is_pending(change)),
        )
        .await
        .is_ok();
        if !has_started {
            return Ok(None);
        }

        let number = number_of(id)?;
        let plan = self
            .ask(move |session| session.rules.plan_ranks(number, request))
            .await??;
        self.permit(plan).map(Some)
    }

    fn permit(&self, plan: Plan) -> Result<Permit> {
        let (launch, hops) = plan.seal(|node| self.fleet.member(node).ok())?;
        let expires = now().plus_seconds(PERMIT_SECONDS);

        Ok(Permit {
            launch,
            hops,
            width: self.settings.tree_width,
            credentials: self.fleet.client_credentials(STEP_GRANT.into(), expires)?,
        })
    }

    /// Has the driver act on the queue, and waits until the effect is stored and published.
    /// The outer error says that the queue is away, and the inner one that it refuses.
    async fn ask<T: Send + 'static>(
        &self,
        act: impl FnOnce(&mut Session) -> rules::Result<T> + Send + 'static,
    ) -> Result<rules::Result<T>> {
        self.handles.journal.require_term()?;
        let (answer, answered) = oneshot::channel();
        let request: Request = Box::new(move |session| {
            // What nobody waits for any more must not happen long after it was given up.
            if answer.is_closed() {
                return Box::new(|| ());
            }
            let outcome = act(session);
            Box::new(move || drop(answer.send(outcome)))
        });

        self.tell(request).await;
        answered.await.map_err(|_| {
            Error::Unavailable(
                "the queue's database or lease was lost; a change may still have taken effect"
                    .into(),
            )
        })
    }

    async fn tell(&self, request: Request) {
        // `self` holds the receiving end, so this cannot fail.
        let _ = self.requests.send(request).await;
    }
}

fn number_of(id: JobId) -> Result<u32, JobError> {
    match id.task {
        None => Ok(id.number),
        Some(_) => Err(JobError::NoSuchJob(id)),
    }
}

impl From<rules::Error> for Error {
    fn from(error: rules::Error) -> Self {
        match error {
            rules::Error::Impossible(_) | rules::Error::Invalid(_) => {
                Self::Invalid(error.to_string())
            }
            other => JobError::from(other).into(),
        }
    }
}

impl From<rules::Error> for JobError {
    fn from(error: rules::Error) -> Self {
        match error {
            rules::Error::NoSuchJob(job) => Self::NoSuchJob(job.into()),
            rules::Error::WrongPhase { job, phase, wanted } => Self::WrongPhase {
                id: job.into(),
                phase,
                wanted: wanted.into(),
            },
            rules::Error::Held { job, why } => Self::Held(job.into(), why),
            rules::Error::Misfit(misfit) => Self::Misfit(misfit),
            other => Self::Refused(other.to_string()),
        }
    }
}
