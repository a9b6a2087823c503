//! Why an attempt ends, and which of two causes counts.

use serde::{Deserialize, Serialize};
use wikigate_core::{
    hostlist::Name,
    job::{JobOutcome, PendingReason, Phase},
};
use wikigate_wire::{
    Blame, Fault,
    link::{End, KILLED_STATUS, OUT_OF_MEMORY},
};

/// Its JSON form is a store format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Ended(End),
    Cancelled,
    Requeued,
    NodeLost(Name),
    /// Its ranks cannot all be given their saved states.
    NotRestored(String),
    Fault(Fault),
    /// Its `wikigate run` went away before any rank was started.
    Abandoned,
    BrokenDependency,
}

impl Outcome {
    /// Whether this replaces the cause for which the attempt is stopping already.
    ///
    /// Nodes are heard in any order. A script that ended by itself must never run again, whatever
    /// was heard first. If one of its steps was disturbed, its node reports a fault and no end.
    pub(crate) fn overrides(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::Ended(End::TimedOut), Self::Requeued) => false,
            (Self::Ended(End::OutOfMemory), Self::Ended(End::Exited(_) | End::Failed(_))) => true,
            (Self::Ended(_), Self::Requeued | Self::NodeLost(_) | Self::Fault(_)) => true,
            // The node's own account says more than the broken connection that it caused.
            (Self::Fault(later), Self::Fault(earlier)) => {
                earlier.blame == Blame::Interruption && later.blame != Blame::Interruption
            }
            (Self::NodeLost(_), Self::Fault(earlier)) => earlier.blame == Blame::Interruption,
            _ => false,
        }
    }

    /// Whether a job that may be restarted goes back into the queue.
    pub(crate) fn requeues(&self) -> bool {
        matches!(
            self,
            Self::Requeued | Self::NodeLost(_) | Self::NotRestored(_) | Self::Fault(_)
        )
    }

    /// `None` for a job that simply succeeded.
    pub(crate) fn reason(&self) -> Option<String> {
        Some(match self {
            Self::Ended(End::Exited(0)) => return None,
            Self::Ended(End::Exited(status)) => format!("it exited with status {status}"),
            Self::Ended(End::TimedOut) => "it reached its time limit".into(),
            Self::Ended(End::OutOfMemory) => OUT_OF_MEMORY.into(),
            Self::Ended(End::Failed(why)) | Self::NotRestored(why) => why.clone(),
            Self::Cancelled => "it was cancelled".into(),
            Self::Requeued => "it was requeued".into(),
            Self::NodeLost(node) => format!("its node {node} was lost"),
            Self::Fault(fault) => fault.to_string(),
            Self::Abandoned => "its `wikigate run` went away".into(),
            Self::BrokenDependency => PendingReason::DependencyNeverSatisfied.to_string(),
        })
    }

    pub(crate) fn shown(&self) -> JobOutcome {
        match self {
            Self::Ended(End::Exited(0)) => JobOutcome::Succeeded,
            Self::Ended(End::Exited(_) | End::Failed(_)) => JobOutcome::Failed,
            Self::Ended(End::TimedOut) => JobOutcome::Timeout,
            Self::Ended(End::OutOfMemory) => JobOutcome::OutOfMemory,
            Self::Cancelled | Self::Requeued | Self::Abandoned | Self::BrokenDependency => {
                JobOutcome::Cancelled
            }
            Self::NodeLost(_) | Self::NotRestored(_) | Self::Fault(_) => JobOutcome::NodeFailure,
        }
    }

    pub(crate) fn phase(&self) -> Phase {
        match self.exit_code() {
            Some(_) => Phase::Completed,
            None => Phase::Removed,
        }
    }

    pub(crate) fn exit_code(&self) -> Option<u64> {
        match self {
            Self::Ended(End::Exited(status)) => Some((*status).into()),
            Self::Ended(End::Failed(_)) => Some(1),
            Self::Ended(End::OutOfMemory) => Some(KILLED_STATUS.into()),
            _ => None,
        }
    }
}
