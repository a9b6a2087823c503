//! What can be asked of the driver, and how to ask.

use tokio::sync::{mpsc, oneshot};
use wikigate_core::{hostlist::Name, job::JobId};
use wikigate_queue::{self as rules, Input, NewJob, Payload, Plan};
use wikigate_wire::{
    Identity,
    launch::{Attempt, StepRequest},
    link::{Hello, ToAgent},
};

use crate::{
    api::Entry,
    service::{
        Error, Result,
        database::Cause,
        jobs::{JobError, Journal},
    },
};

/// Requests that may wait for the driver. It is also the most that share one transaction.
pub(super) const BATCH: usize = 256;

/// The outer error says that the queue is away, and the inner one that it refuses.
pub(super) type Answer<T> = oneshot::Sender<Result<rules::Result<T>>>;

/// The way to an agent. Its messages are boxed, since each idle link has room for some.
pub(super) type LinkSender = mpsc::Sender<Box<ToAgent>>;
pub(super) type LinkHandle = mpsc::WeakSender<Box<ToAgent>>;

pub(super) enum Request {
    Input(Input),
    /// `entry` goes into the history with the change.
    Change {
        input: Input,
        entry: Option<Box<Entry>>,
        answer: Answer<()>,
    },
    /// The answer has every reason for which the job would be refused.
    Check {
        job: Box<NewJob>,
        answer: Answer<Vec<rules::Error>>,
    },
    Submit {
        job: Box<NewJob>,
        payload: Option<Box<Payload>>,
        cause: Cause,
        answer: Answer<JobId>,
    },
    Link {
        hello: Hello,
        identity: Identity,
        sender: LinkSender,
        answer: Answer<()>,
    },
    /// It counts only while that link is the node's newest.
    FromLink {
        link: LinkHandle,
        input: Input,
    },
    Unlink {
        link: LinkHandle,
        node: Name,
    },
    CheckSecret {
        attempt: Attempt,
        secret: String,
        answer: Answer<()>,
    },
    /// A caller from inside the job shows its attempt's secret.
    Step {
        job: JobId,
        proof: Option<(Attempt, String)>,
        request: Box<StepRequest>,
        answer: Answer<Plan>,
    },
}

/// An answer that waits for the store.
pub(super) enum Reply {
    Changed(Answer<()>, rules::Result<()>),
    Submitted(Answer<JobId>, rules::Result<JobId>),
    Planned(Answer<Plan>, rules::Result<Box<Plan>>),
}

pub(super) struct Requests {
    sender: mpsc::Sender<Request>,
    journal: Journal,
}

impl Request {
    pub fn is_submission(&self) -> bool {
        matches!(self, Self::Submit { .. })
    }

    pub fn is_status(&self) -> bool {
        matches!(
            self,
            Self::FromLink {
                input: Input::Status(..),
                ..
            }
        )
    }
}

impl Requests {
    pub fn new(journal: Journal) -> (Self, mpsc::Receiver<Request>) {
        let (sender, inbox) = mpsc::channel(BATCH);
        (Self { sender, journal }, inbox)
    }

    /// Waits until the request's effect is stored and published.
    pub async fn ask<T>(
        &self,
        request: impl FnOnce(Answer<T>) -> Request,
    ) -> Result<rules::Result<T>> {
        self.journal.require_term()?;
        let (answer, answered) = oneshot::channel();
        self.send(request(answer)).await;

        let away = || {
            Error::Unavailable("the queue cannot reach its database, or has lost its lease".into())
        };
        answered.await.unwrap_or_else(|_| Err(away()))
    }

    pub async fn send(&self, request: Request) {
        // The back end holds the receiving end, so this cannot fail.
        let _ = self.sender.send(request).await;
    }
}

impl Reply {
    /// `failure` says why the change was not stored, if it was not.
    pub fn send(self, failure: Option<&str>) {
        fn send<T>(answer: Answer<T>, result: rules::Result<T>, failure: Option<&str>) {
            let failure = failure.map(|why| Error::Unavailable(why.to_owned()));
            // The caller may have stopped waiting.
            let _ = answer.send(failure.map_or(Ok(result), Err));
        }

        match self {
            Self::Changed(answer, result) => send(answer, result, failure),
            Self::Submitted(answer, result) => send(answer, result, failure),
            Self::Planned(answer, result) => send(answer, result.map(|plan| *plan), failure),
        }
    }
}

impl From<rules::Error> for Error {
    fn from(error: rules::Error) -> Self {
        match error {
            rules::Error::Impossible(_) | rules::Error::Invalid(_) => {
                Self::Invalid(error.to_string())
            }
            // If a `run` failed now, its script would seem to have ended by itself, and would not be
            // requeued. So it waits, and is stopped with the job.
            rules::Error::Stopping(_) | rules::Error::NotLinked(_) => {
                Self::Unavailable(error.to_string())
            }
            other => JobError::from(other).into(),
        }
    }
}

impl From<rules::Error> for JobError {
    fn from(error: rules::Error) -> Self {
        match error {
            rules::Error::NoSuchJob(job) => Self::NoSuchJob(job),
            rules::Error::WrongPhase { job, phase, wanted } => Self::WrongPhase {
                id: job,
                phase,
                wanted: wanted.into(),
            },
            rules::Error::Held { job, why } => Self::Held(job, why),
            rules::Error::PlacementError(placement_error) => Self::PlacementError(placement_error),
            other => Self::Refused(other.to_string()),
        }
    }
}
