//! The gateway's own queue: the back end of `serve --queue`.
//!
//! The rules are in `wikigate_queue`. One task, the `driver`, owns their state on the replica that
//! hears the agents. Everything else sends it requests, and is answered once the effect is stored.
//!
//! | Module | Job |
//! |---|---|
//! | `request` | What can be asked of the driver, and how to ask |
//! | `driver` | Apply requests in batches; store, send and publish what they cause |
//! | `session` | The queue in memory, and its way to and from the database |
//! | `payloads` | The scripts that were used last |
//! | `calls` | Agents' links, and calls from supervisors and from `wikigate run` inside jobs |
//! | `nodes` | What the queue writes into the inventory |
//! | `submission` | Check a new job |

mod calls;
mod driver;
mod nodes;
mod payloads;
mod request;
mod session;
mod submission;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use foldhash::HashSet;
pub use submission::MAX_SCRIPT_BYTES;
use tokio::{
    sync::{Notify, mpsc, watch},
    time::{sleep, timeout},
};
use wikigate_core::{
    actor::Actor,
    hostlist::Name,
    inventory::{Node, Owner},
    job::{JobId, Phase, Site},
};
use wikigate_host::{lock, quota::Quota};
use wikigate_queue::{HeldBy, Input, has_agent};
use wikigate_wire::launch::{Attempt, Permit, StepRequest};

use self::{
    request::{Request, Requests},
    submission::Checked,
};
use crate::{
    api::Submission,
    config::Settings,
    service::{
        Error, Result, Services,
        database::{Cause, Health},
        fleet::Fleet,
        jobs::{Backend, Handles, JobError, Order},
    },
};

/// How long a request for a step waits for its job to start, before the caller must ask again.
const START_AWAITED: Duration = Duration::from_secs(3);
const MAX_AWAITED_STARTS: u64 = 256;
const MAX_STEP_CALLS: u64 = 32;
const SCRIPTS_ERASED_WITHIN: Duration = Duration::from_secs(5);

pub struct QueueBackend {
    settings: Arc<Settings>,
    fleet: Arc<Fleet>,
    handles: Handles,
    /// Without a Wiki key there is no scheduler, so the queue starts jobs by itself.
    has_scheduler: bool,
    requests: Requests,
    inbox: tokio::sync::Mutex<mpsc::Receiver<Request>>,
    /// Changes whenever jobs have been published.
    published: watch::Sender<()>,
    ready_nodes: Mutex<ReadyNodes>,
    health: Mutex<Health>,
    job_ended: Notify,
    /// The requests for steps that are being held until their jobs start, by user.
    awaited_starts: Quota<String>,
    /// The requests for steps that are being read from inside jobs, by user.
    step_calls: Quota<String>,
}

/// The nodes whose agents can be given a job now.
#[derive(Default)]
struct ReadyNodes {
    names: HashSet<Name>,
    changes: u64,
}

impl ReadyNodes {
    fn edit(&mut self) -> &mut HashSet<Name> {
        self.changes += 1;
        &mut self.names
    }
}

impl QueueBackend {
    pub(super) fn new(services: &Services, handles: Handles, has_scheduler: bool) -> Self {
        let site = Site {
            starts_in_order: !has_scheduler,
            ..Site::default()
        };
        handles
            .board
            .publish_site(site.into(), Arc::default(), Arc::default());

        let (requests, inbox) = Requests::new(handles.journal.clone());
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
            job_ended: Notify::new(),
            awaited_starts: Quota::new(MAX_AWAITED_STARTS),
            step_calls: Quota::new(MAX_STEP_CALLS),
        }
    }

    fn user_of(&self, id: JobId) -> String {
        let job = self.handles.board.job(id);
        job.map(|job| job.user.to_string()).unwrap_or_default()
    }

    /// A script that has been deleted is still in SQLite's log, until that is emptied.
    async fn erase_old_scripts(&self) {
        let store = self.handles.journal.store();
        loop {
            sleep(SCRIPTS_ERASED_WITHIN).await;
            match store.empty_log().await {
                Ok(true) => self.job_ended.notified().await,
                Ok(false) => {}
                Err(error) => tracing::debug!(%error, "the database's log is not emptied yet"),
            }
        }
    }
}

#[async_trait]
impl Backend for QueueBackend {
    fn owner(&self) -> Owner {
        Owner::Agent
    }

    fn runs_jobs_on(&self, node: &Node) -> bool {
        has_agent(&node.info) && lock(&self.ready_nodes).names.contains(&node.name)
    }

    fn readiness_changes(&self) -> u64 {
        lock(&self.ready_nodes).changes
    }

    fn health(&self) -> Health {
        lock(&self.health).clone()
    }

    async fn run(self: Arc<Self>) {
        tokio::join!(
            driver::drive(&self),
            calls::serve(self.clone()),
            self.erase_old_scripts()
        );
    }

    async fn command(&self, order: &mut Order<'_>) -> Result<(), JobError> {
        let input = Input::Command {
            job: order.id,
            command: order.command.clone(),
            by: match order.actor {
                Actor::User(_) => HeldBy::Owner,
                _ => HeldBy::Administrator,
            },
        };
        let entry = Some(Box::new(order.entry()));
        self.requests
            .ask(|answer| Request::Change {
                input,
                entry,
                answer,
            })
            .await??;

        order.is_recorded = true;
        Ok(())
    }

    fn keeps_jobs(&self) -> bool {
        true
    }

    async fn submit(
        &self,
        actor: &Actor,
        user: String,
        submission: Submission,
    ) -> Result<Option<JobId>> {
        let is_test = submission.test_only;
        let parent = submission.parent_job.map(|id| format!(", from job {id}"));
        let nodes = self.handles.nodes.snapshot();
        let Checked {
            mut job,
            payload,
            mut flaws,
        } = submission::check(user, submission, &nodes, &self.settings).await;

        let store = self.handles.journal.store();
        for id in job.dependency.targets() {
            job.ended
                .extend(store.past_job(id).await?.map(|past| (id, past)));
        }
        for number in job.dependency.corresponding_arrays() {
            job.ended.extend(store.past_tasks(number).await?);
        }
        let job = Box::new(job);

        if is_test || !flaws.is_empty() {
            let asking = self.requests.ask(|answer| Request::Check { job, answer });
            flaws.extend(asking.await??.iter().map(ToString::to_string));
            return match flaws.is_empty() {
                true => Ok(None),
                false => Err(Error::Invalid(flaws.join("; "))),
            };
        }

        let cause = Cause {
            reason: Some(format!(
                "{}, as {}{}",
                job.record.name,
                job.record.user,
                parent.unwrap_or_default()
            )),
            ..Cause::new(actor, "submit-job")
        };
        let asking = self.requests.ask(|answer| Request::Submit {
            job,
            payload: payload.map(Box::new),
            cause,
            answer,
        });
        Ok(Some(asking.await??))
    }

    async fn user_of_attempt(&self, attempt: Attempt, secret: String) -> Result<String> {
        let asking = self.requests.ask(|answer| Request::CheckSecret {
            attempt,
            secret,
            answer,
        });
        asking.await??;
        Ok(self.user_of(attempt.job_id()))
    }

    async fn permit_step(&self, id: JobId, request: StepRequest) -> Result<Option<Permit>> {
        self.requests
            .send(Request::Input(Input::RunWaits(id)))
            .await;

        let has_started = |_: &()| {
            let phase = self.handles.board.job(id).map(|job| job.phase);
            !matches!(phase, Some(Phase::Pending | Phase::Starting))
        };

        // A user's further commands are answered at once, so that each can ask again in time.
        let place = self.awaited_starts.take(&self.user_of(id), 1);
        let wait = place.as_ref().map_or(Duration::ZERO, |_| START_AWAITED);

        let mut published = self.published.subscribe();
        if timeout(wait, published.wait_for(has_started))
            .await
            .is_err()
        {
            return Ok(None);
        }

        calls::permit(self, id, None, request).await.map(Some)
    }
}
