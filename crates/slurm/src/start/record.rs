use serde::{Deserialize, Serialize};
use wikigate_core::{job::Job, time::UnixSeconds};

use crate::Shape;

/// What is needed to finish or undo a start, even after a crash. Its JSON form is a store format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub stage: Stage,
    /// The user's own fields.
    pub shape: Shape,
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
    /// The job may be tied, released or running.
    Starting,
    /// The job has run, and still has the fields of its tie.
    Started,
    /// The job is pending again, with the user's fields.
    Restored,
}

impl Record {
    /// The arguments of `scontrol update` that give the pending job its own request back. `restarts` is its present count.
    pub fn restoring_fields(&self, restarts: u64) -> Vec<String> {
        let mut fields = self.shape.fields();
        // Slurm makes a requeued job wait for two minutes.
        fields.extend((restarts > self.restarts).then(|| "StartTime=now".to_owned()));
        fields
    }

    /// A requeue gives a job a new time of submission.
    pub fn is_of(&self, job: &Job) -> bool {
        self.submitted_at == job.submitted_at || self.restarts < job.restarts
    }
}
