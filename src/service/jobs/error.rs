use wikigate_core::job::{JobId, PendingReason, Phase, placement::PlacementError};

use crate::{service::Error, store};

/// Why a job command did not succeed.
#[derive(Debug, Clone, thiserror::Error)]
pub enum JobError {
    #[error("no such job {0}")]
    NoSuchJob(JobId),
    #[error("no such job: the gateway runs without --slurm or --queue")]
    NoBackend,
    #[error("job {id} is {phase}, not {wanted}")]
    WrongPhase {
        id: JobId,
        phase: Phase,
        wanted: String,
    },
    #[error("job {0} cannot start: {1}")]
    Held(JobId, PendingReason),
    #[error(transparent)]
    PlacementError(#[from] PlacementError),
    /// The back end will not do it, for this reason.
    #[error("{0}")]
    Refused(String),
    /// The back end or the database is away, so the command may succeed later.
    #[error("{0}")]
    Unavailable(String),
}

impl JobError {
    /// Refuses a job that is in none of the phases. A job whose start is under way counts as running.
    pub fn unless_in(id: JobId, phase: Phase, allowed: &[Phase]) -> Result<(), Self> {
        let phase = if phase == Phase::Starting {
            Phase::Running
        } else {
            phase
        };
        if allowed.contains(&phase) {
            return Ok(());
        }

        let wanted: Vec<_> = allowed.iter().map(Phase::to_string).collect();
        Err(Self::WrongPhase {
            id,
            phase,
            wanted: wanted.join(" or "),
        })
    }

    /// One word from a bounded set, for metrics.
    pub fn label(&self) -> &'static str {
        match self {
            Self::NoSuchJob(_) | Self::NoBackend => "no_such_job",
            Self::WrongPhase { .. } => "not_pending",
            Self::Held(..) => "held",
            Self::PlacementError(placement_error) if placement_error.is_lack_of_room() => "no_room",
            Self::PlacementError(_) => "wrong_nodes",
            Self::Refused(_) => "refused",
            Self::Unavailable(_) => "unavailable",
        }
    }
}

impl From<JobError> for Error {
    fn from(error: JobError) -> Self {
        let message = error.to_string();
        match error {
            JobError::NoSuchJob(_) | JobError::NoBackend => Self::NotFound(message),
            JobError::Unavailable(_) => Self::Unavailable(message),
            _ => Self::Conflict(message),
        }
    }
}

impl From<Error> for JobError {
    fn from(error: Error) -> Self {
        match error {
            Error::Unavailable(why) => Self::Unavailable(why),
            other => Self::Refused(other.to_string()),
        }
    }
}

impl From<store::Error> for JobError {
    fn from(error: store::Error) -> Self {
        Error::from(error).into()
    }
}
