//! What is stored about a job. The JSON of every type here is a store format.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use wikigate_core::{
    hostlist::Name,
    job::{self, Allocation, Hold, Job, JobId, Phase, Request},
    time::UnixSeconds,
};
use wikigate_wire::{
    Identity,
    launch::{Attempt, Context, Incarnation, Script},
    link::End,
};

use crate::{
    Checkpoints, Error, Result,
    checkpoints::{Purpose, Saving},
};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub id: u32,
    pub name: String,
    pub user: String,
    pub group: String,
    pub account: String,
    pub comment: String,
    pub wckey: String,
    pub directory: String,
    /// If not, the job ends with the `wikigate run` that submitted it.
    pub has_script: bool,
    pub restartable: bool,
    pub restarts: u32,
    pub request: Arc<Request>,
    pub time_limit_seconds: Option<u64>,
    pub holder: Option<Holder>,
    pub submitted_at: UnixSeconds,
    pub not_before: Option<UnixSeconds>,
    pub state: State,
    pub checkpoints: Checkpoints,
    /// Why the pending job cannot start, apart from its holder.
    #[serde(skip)]
    pub obstacle: Option<Hold>,
}

/// What a job's script needs. It is kept apart from the record, and is shown to nobody.
#[derive(Clone, Serialize, Deserialize)]
pub struct Payload {
    pub script: Script,
    pub context: Context,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Holder {
    Owner,
    Administrator,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub enum State {
    #[default]
    Pending,
    Active(Box<Run>),
    Over {
        outcome: Outcome,
        allocation: Allocation,
        started_at: Option<UnixSeconds>,
        ended_at: UnixSeconds,
    },
}

/// A job's present attempt.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Run {
    pub stage: Stage,
    pub allocation: Allocation,
    /// One for each share of the allocation.
    pub hosts: Vec<Host>,
    pub started_at: UnixSeconds,
    /// The nodes' leases are counted in this interval, even if the setting changes.
    pub interval: Duration,
    pub secret: String,
    #[serde(default)]
    pub saving: Saving,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Host {
    /// The agent's enrolment.
    pub identity: Identity,
    pub incarnation: Incarnation,
    pub gpus: Vec<u32>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Running,
    Suspended { since: UnixSeconds },
    Stopping(Outcome),
}

/// Why an attempt ends.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Ended(End),
    Cancelled,
    Requeued,
    NodeLost(Name),
    /// Its ranks cannot all be given their saved states.
    NotRestored(String),
}

impl Record {
    pub fn attempt(&self) -> Attempt {
        Attempt {
            job: self.id,
            number: self.restarts,
        }
    }

    pub fn phase(&self) -> Phase {
        match &self.state {
            State::Pending => Phase::Pending,
            State::Active(run) => match run.stage {
                Stage::Running => Phase::Running,
                Stage::Suspended { .. } => Phase::Suspended,
                Stage::Stopping(_) => Phase::Completing,
            },
            State::Over { outcome, .. } => outcome.phase(),
        }
    }

    /// The job as schedulers and people see it.
    pub fn job(&self) -> Job {
        let mut job = Job {
            id: JobId {
                number: self.id,
                task: None,
            },
            name: self.name.clone(),
            user: self.user.clone(),
            group: self.group.clone(),
            account: self.account.clone(),
            comment: self.comment.clone(),
            wckey: self.wckey.clone(),
            directory: self.directory.clone(),
            interactive: !self.has_script,
            restartable: self.restartable,
            restarts: self.restarts.into(),
            checkpoints: self.checkpoints_shown(),
            limit_minutes: self.time_limit_seconds.map(|seconds| seconds.div_ceil(60)),
            request: self.request.clone(),
            phase: self.phase(),
            submitted_at: self.submitted_at,
            not_before: self.not_before,
            ..Job::default()
        };

        match &self.state {
            State::Pending => job.hold = self.hold(),
            State::Active(run) => {
                job.allocation = run.allocation.clone();
                job.started_at = Some(run.started_at);
                match &run.stage {
                    Stage::Running if run.saving.purpose().is_some_and(Purpose::stops) => {
                        job.reason = Some("it is being saved, to be requeued".into());
                    }
                    Stage::Running => {}
                    Stage::Suspended { since } => job.suspended_at = Some(*since),
                    Stage::Stopping(outcome) => {
                        let waits = "it ends once each of its nodes has answered or is lost";
                        job.reason = Some(match outcome.reason() {
                            Some(reason) => format!("{reason}, and {waits}"),
                            None => waits.into(),
                        });
                    }
                }
            }
            State::Over {
                outcome,
                allocation,
                started_at,
                ended_at,
            } => {
                job.allocation = allocation.clone();
                job.started_at = *started_at;
                job.ended_at = Some(*ended_at);
                job.reason = outcome.reason();
                job.exit_code = outcome.exit_code();
            }
        }
        job
    }

    fn checkpoints_shown(&self) -> Option<Box<job::Checkpoints>> {
        let purpose = self.run().and_then(|run| run.saving.purpose());
        let shown = job::Checkpoints {
            last: self.checkpoints.last,
            is_ordered: purpose > Some(Purpose::Routine),
            failure: self.checkpoints.failure.clone(),
        };
        (shown != job::Checkpoints::default()).then(|| Box::new(shown))
    }

    pub(crate) fn hold(&self) -> Option<Hold> {
        match self.holder {
            Some(Holder::Owner) => Some(Hold::Owner),
            Some(Holder::Administrator) => Some(Hold::Administrator),
            None => self.obstacle.clone(),
        }
    }

    pub(crate) fn run(&self) -> Option<&Run> {
        match &self.state {
            State::Active(run) => Some(run),
            State::Pending | State::Over { .. } => None,
        }
    }

    pub(crate) fn require(&self, phases: &[Phase], wanted: &'static str) -> Result<()> {
        let phase = self.phase();
        if !phases.contains(&phase) {
            return Err(Error::WrongPhase {
                job: self.id,
                phase,
                wanted,
            });
        }
        Ok(())
    }
}

impl Run {
    pub fn position(&self, node: &Name) -> Option<usize> {
        self.allocation
            .binary_search_by(|share| share.node.cmp(node))
            .ok()
    }
}

impl Outcome {
    /// `None` for a job that simply succeeded.
    pub fn reason(&self) -> Option<String> {
        Some(match self {
            Self::Ended(End::Exited(0)) => return None,
            Self::Ended(End::Exited(status)) => format!("it exited with status {status}"),
            Self::Ended(End::TimedOut) => "it reached its time limit".into(),
            Self::Ended(End::Failed(why)) | Self::NotRestored(why) => why.clone(),
            Self::Cancelled => "it was cancelled".into(),
            Self::Requeued => "it was requeued".into(),
            Self::NodeLost(node) => format!("its node {node} was lost"),
        })
    }

    /// Whether a job that may be restarted goes back into the queue.
    pub(crate) fn requeues(&self) -> bool {
        matches!(
            self,
            Self::Requeued | Self::NodeLost(_) | Self::NotRestored(_)
        )
    }

    pub(crate) fn phase(&self) -> Phase {
        match self {
            Self::Ended(End::Exited(_) | End::Failed(_)) => Phase::Completed,
            _ => Phase::Removed,
        }
    }

    fn exit_code(&self) -> Option<u64> {
        match self {
            Self::Ended(End::Exited(status)) => Some((*status).into()),
            Self::Ended(End::Failed(_)) => Some(1),
            _ => None,
        }
    }
}

pub(crate) fn random_secret() -> Result<String, getrandom::Error> {
    Ok(format!(
        "{:016x}{:016x}",
        getrandom::u64()?,
        getrandom::u64()?
    ))
}
