//! A live Slurm as the back end.
//!
//! Three tasks run on the active replica. The rules that they carry out are in the `wikigate_slurm` crate.
//!
//! | Module | Job |
//! |---|---|
//! | `nodes` | The task that reads Slurm's nodes into the inventory; operators' commands on them |
//! | `poller` | The task that reads Slurm's jobs for the driver, and keeps the gate's reservation |
//! | `driver` | The task that owns the jobs. It takes readings and commands in turn, and uses all that follows |
//! | `messages` | What the driver is sent, and what it answers |
//! | `known` | The table of jobs, read again and published job by job |
//! | `admission`, `starts` | Checking and storing a start; taking the starts under way to their end |
//! | `gatekeeper` | Putting jobs behind the gate, and noticing those that got past it |
//! | `commands`, `modify` | The other job commands |

mod admission;
mod commands;
mod driver;
mod gatekeeper;
mod known;
mod messages;
mod modify;
mod nodes;
mod poller;
mod starts;
#[cfg(test)]
mod tests;

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use async_trait::async_trait;
use tokio::{
    sync::{Notify, mpsc, oneshot},
    task::JoinSet,
    time::{sleep, timeout},
};
use wikigate_core::{
    hostlist::Name,
    inventory::{NodeCommand, Owner},
};
use wikigate_host::lock;
use wikigate_slurm::{self as slurm, Slurm};

use self::{
    driver::Driver,
    messages::{Input, Request},
    nodes::SlurmNodes,
    poller::Poller,
};
use crate::{
    api::Outcome,
    config::Settings,
    service::{
        Error, Result,
        database::{Cause, Health},
        jobs::{Backend, Board, Handles, JobError, Journal, Order},
    },
};

/// Commands that may wait for the driver.
const INBOX_SIZE: usize = 256;

pub struct SlurmBackend {
    context: Arc<Context>,
    inputs: mpsc::Sender<Input>,
    /// The driver takes this when it starts.
    inbox: Mutex<Option<mpsc::Receiver<Input>>>,
}

/// What the tasks share.
struct Context {
    slurm: Slurm,
    settings: Arc<Settings>,
    board: Arc<Board>,
    journal: Journal,
    nodes: SlurmNodes,
    job_polls: Polls,
}

/// How one task's polls of Slurm are going.
#[derive(Default)]
struct Polls {
    health: Mutex<Health>,
    /// Ends the rest between two polls early.
    soon: Notify,
}

impl Polls {
    /// Waits for the next poll. Slurm gets at least as long a rest as the last poll took, even when it is wanted soon.
    async fn rest(&self, began: Instant, interval: Duration, settings: &Settings) {
        let least = began.elapsed().min(settings.max_age.0 / 3);
        sleep(least).await;

        // Running out of time is the usual end of the rest.
        let _ = timeout(interval.saturating_sub(least), self.soon.notified()).await;
    }
}

/// The rest between polls while jobs wait for room, which idles until the scheduler hears of it. It keeps the polls of a
/// small cluster to a tenth of the time.
fn short_interval(began: Instant, settings: &Settings) -> Duration {
    let interval = (10 * began.elapsed()).max(Duration::from_millis(200));
    interval.min(settings.poll_interval.0)
}

/// Waits until this replica is the active one.
async fn await_term(journal: &Journal) -> u64 {
    loop {
        if let Some(term) = journal.term() {
            return term;
        }
        sleep(Duration::from_millis(50)).await;
    }
}

impl SlurmBackend {
    pub fn new(settings: Arc<Settings>, handles: Handles) -> Self {
        let slurm = Slurm::installed(settings.slurm_bin.clone(), settings.slurm_conf.clone());
        Self::driving(slurm, settings, handles)
    }

    fn driving(slurm: Slurm, settings: Arc<Settings>, handles: Handles) -> Self {
        let (inputs, inbox) = mpsc::channel(INBOX_SIZE);
        let context = Context {
            nodes: SlurmNodes::new(slurm.clone(), handles.nodes, handles.board.clone()),
            slurm,
            settings,
            board: handles.board,
            journal: handles.journal,
            job_polls: Polls::default(),
        };
        Self {
            context: Arc::new(context),
            inputs,
            inbox: Mutex::new(Some(inbox)),
        }
    }
}

#[async_trait]
impl Backend for SlurmBackend {
    fn owner(&self) -> Owner {
        Owner::Slurm
    }

    fn health(&self) -> Health {
        let jobs = lock(&self.context.job_polls.health).clone();
        let nodes = lock(&self.context.nodes.polls.health).clone();
        Health {
            answered_at: jobs.answered_at.min(nodes.answered_at),
            problem: nodes.problem.or(jobs.problem),
        }
    }

    async fn run(self: Arc<Self>) {
        let Some(inbox) = lock(&self.inbox).take() else {
            return;
        };
        let context = self.context.clone();

        // Each has a task of its own, since reading a large reply keeps its task busy. Dropping the set ends them.
        let mut tasks = JoinSet::new();
        tasks.spawn(Driver::new(context.clone()).run(inbox));
        tasks.spawn(Poller::new(context.clone(), self.inputs.clone()).run());
        tasks.spawn(async move { context.nodes.run(&context.journal, &context.settings).await });
        tasks.join_all().await;
    }

    async fn command(&self, order: &mut Order<'_>) -> Result<(), JobError> {
        let (answer, answered) = oneshot::channel();
        let request = Request {
            id: order.id,
            command: order.command.clone(),
            entry: order.entry(),
            answer,
        };

        // If the driver is gone, the answer is dropped with the request.
        let _ = self.inputs.send(Input::Command(Box::new(request))).await;
        let answer = answered.await.map_err(|_| {
            JobError::Unavailable("the gateway has stopped following Slurm".to_owned())
        })?;

        order.is_recorded = answer.is_recorded;
        answer.result
    }

    async fn command_nodes(
        &self,
        cause: Cause,
        names: Vec<Name>,
        command: NodeCommand,
    ) -> Result<Outcome> {
        self.context.nodes.command(cause, names, command).await
    }
}

impl From<slurm::Error> for Error {
    fn from(error: slurm::Error) -> Self {
        match error {
            slurm::Error::Refused(_) => Self::Conflict(error.to_string()),
            slurm::Error::Away(_) | slurm::Error::Unreadable { .. } => {
                Self::Unavailable(error.to_string())
            }
        }
    }
}

impl From<slurm::Error> for JobError {
    fn from(error: slurm::Error) -> Self {
        Error::from(error).into()
    }
}
