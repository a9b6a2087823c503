use serde::{Deserialize, Serialize};
use wikigate_core::{job::Job, time::UnixSeconds};

use crate::{OriginalRequest, gate::LOWEST_START_PRIORITY};

/// What is needed to finish or undo a start, even after a crash. Its JSON form is a store format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StartRecord {
    pub stage: Stage,
    #[serde(rename = "shape")]
    pub original: OriginalRequest,
    /// These two tell the job from a later one that is given its id.
    pub submitted_at: UnixSeconds,
    pub restarts: u64,
    /// The hostlist that the scheduler chose. It is empty if Slurm may choose.
    #[serde(default)]
    pub nodes: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// The job may be pinned to its nodes, past the gate or running.
    Starting,
    /// The job has run, and is still pinned.
    Started,
    /// The job is pending again, with the user's fields.
    Restored,
    /// The gateway has not started the job, and has changed at most its required nodes.
    Unpinned,
}

impl StartRecord {
    pub fn new(stage: Stage, job: &Job, original: OriginalRequest) -> Self {
        Self {
            stage,
            original,
            submitted_at: job.submitted_at,
            restarts: job.restarts,
            nodes: String::new(),
        }
    }

    /// Whether a pending job must have its own request back before it can start. `restarts` is its present count.
    pub fn needs_restoring(&self, restarts: u64) -> bool {
        match self.stage {
            Stage::Starting | Stage::Started => true,
            Stage::Restored => false,
            Stage::Unpinned => restarts > self.restarts,
        }
    }

    /// The arguments of `scontrol update` that give the pending job its own request back.
    pub fn restoring_fields(&self, restarts: u64) -> Vec<String> {
        let mut fields = match self.stage {
            Stage::Unpinned => vec![format!("ReqNodeList={}", self.original.required_nodes)],
            _ => self.original.fields(),
        };
        // Slurm makes a requeued job wait for two minutes.
        fields.extend((restarts > self.restarts).then(|| "StartTime=now".to_owned()));
        fields
    }

    /// The argument that takes back the priority of a start, if the job still has that. It cannot lift a hold.
    pub fn priority_field(&self, present: u32) -> Option<String> {
        let own = self.original.priority.clamp(1, LOWEST_START_PRIORITY - 1);
        (present >= LOWEST_START_PRIORITY).then(|| format!("Priority={own}"))
    }

    /// A requeue gives a job a new time of submission, and Slurm may set that again after it has counted the requeue.
    pub fn is_of(&self, job: &Job) -> bool {
        self.submitted_at == job.submitted_at || self.restarts.max(1) <= job.restarts
    }
}
