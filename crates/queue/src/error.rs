use wikigate_core::{
    hostlist::Name,
    job::{JobId, PendingReason, Phase, placement::PlacementError},
};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the queue refuses something. It is then as it was before.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("no such job {0}")]
    NoSuchJob(JobId),
    #[error("job {job} is {phase}, not {wanted}")]
    WrongPhase {
        job: JobId,
        phase: Phase,
        wanted: &'static str,
    },
    #[error("job {job} cannot start: {why}")]
    Held { job: JobId, why: PendingReason },
    #[error("job {0} is being stopped")]
    Stopping(JobId),
    #[error(transparent)]
    PlacementError(#[from] PlacementError),
    #[error("{0} has no agent that runs jobs at the moment")]
    NotLinked(Name),
    #[error("an earlier agent of {0} may still run jobs, until its lease is over")]
    EarlierAgent(Name),
    #[error(
        "the agent of {0} was enrolled for one user's jobs: to run others', remove its \
         identity.json, and enrol it again as root"
    )]
    EnrolledForOneUser(Name),
    #[error("{node} cannot run the job: {why}")]
    UserRefused { node: Name, why: String },
    #[error("no node could ever run this job: {0}")]
    Impossible(String),
    #[error("the nodes have no room for job {0}")]
    NoRoom(JobId),
    #[error("job {0} cannot be saved or requeued: it has no script, or has --no-requeue")]
    NotRestartable(JobId),
    #[error("the queue holds at most {limit} {whose}")]
    Full { limit: String, whose: &'static str },
    #[error("{0}")]
    Invalid(String),
    #[error("the system gives no random numbers: {0}")]
    Random(#[from] getrandom::Error),
}
