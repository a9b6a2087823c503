use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use wikigate_core::{
    inventory::Gres,
    job::{self, JobOutcome, JobState, Memory, PendingReason},
    time::UnixSeconds,
};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Job {
    #[schema(example = "12_3")]
    pub id: String,
    #[schema(required = false)]
    pub name: String,
    #[schema(required = false)]
    pub user: String,
    #[schema(required = false)]
    pub group: String,
    pub account: Option<String>,
    pub qos: Option<String>,
    #[schema(required = false)]
    pub partition: String,
    #[schema(required = false)]
    pub state: JobState,
    /// Why it is held, waits or ended. Every waiting job has one.
    pub reason: Option<String>,
    /// Who must release it. It is null for a job in the state `hold` that merely cannot run now, and
    /// that will go on by itself.
    pub held_by: Option<HeldBy>,
    pub comment: Option<String>,
    #[schema(required = false)]
    pub tasks: u64,
    #[schema(required = false)]
    pub cpus: u64,
    #[serde(default)]
    pub gpus: u64,
    pub memory_per_cpu_mb: Option<u64>,
    pub memory_per_node_mb: Option<u64>,
    /// The constraint as the user wrote it.
    pub features: Option<String>,
    #[schema(required = false)]
    pub gres_per_node: Vec<Gres>,
    #[schema(required = false)]
    pub gres_per_task: Vec<Gres>,
    #[schema(required = false)]
    pub gres_per_job: Vec<Gres>,
    pub dependency: Option<String>,
    /// The hostlist of where it runs or ran.
    pub nodes: Option<String>,
    /// Rounded up.
    pub time_limit_minutes: Option<u64>,
    pub time_limit_seconds: Option<u64>,
    #[schema(value_type = String, format = DateTime, required = false)]
    pub submitted_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub started_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Timestamp>,
    pub exit_code: Option<u64>,
    /// Null until it has ended.
    pub outcome: Option<JobOutcome>,
    /// What the processes of its last attempt used, once it has ended. Null with Slurm.
    pub cpu_seconds: Option<f64>,
    /// The most that its script, or one `run`, held on one node.
    pub peak_memory_mb: Option<u64>,
    /// How often it has been requeued.
    #[serde(default)]
    pub restarts: u64,
    /// Its last checkpoint. The files are removed when the job ends.
    pub checkpoint: Option<Checkpoint>,
    /// A checkpoint that was asked for, or that comes before a requeue, is not made yet.
    #[serde(default)]
    pub checkpoint_ordered: bool,
    /// Why the last checkpoint was not made or not restored, until the next is ordered or made.
    pub checkpoint_failure: Option<String>,
}

/// The gateway holds a job after a fault that somebody should look at. Its owner may release it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum HeldBy {
    Owner,
    Administrator,
    Gateway,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Checkpoint {
    /// It rises with each round, also with one that fails.
    pub number: u64,
    #[schema(value_type = String, format = DateTime)]
    pub saved_at: Timestamp,
    /// The size of one copy.
    pub bytes: u64,
}

impl Job {
    /// `jobs` is the list that the job is from.
    pub fn new(job: &job::Job, jobs: &job::JobList) -> Self {
        let text = |text: &str| Some(text.to_owned()).filter(|text| !text.trim().is_empty());
        let request = &job.request;
        let resources = job.resources();
        let checkpoints = job.checkpoints.as_deref().cloned().unwrap_or_default();
        let (memory_per_cpu_mb, memory_per_node_mb) = match request.memory {
            Memory::PerCpu(each) => (Some(each), None),
            Memory::PerNode(each) => (None, Some(each)),
            Memory::WholeNode => (None, Some(0)),
            Memory::Unset | Memory::PerGpu(_) => (None, None),
        };

        Self {
            id: job.id.to_string(),
            name: job.name.clone(),
            user: job.user.clone(),
            group: job.group.clone(),
            account: text(&job.account),
            qos: text(&job.qos),
            partition: job.partition().to_owned(),
            state: job.state(),
            reason: jobs.reason(job).map(|reason| reason.text),
            held_by: match job.hold {
                Some(PendingReason::Owner) => Some(HeldBy::Owner),
                Some(PendingReason::Administrator | PendingReason::NotAdopted) => {
                    Some(HeldBy::Administrator)
                }
                Some(PendingReason::Fault(_)) => Some(HeldBy::Gateway),
                _ => None,
            },
            comment: text(&job.comment),
            tasks: request.tasks,
            cpus: resources.cpus,
            gpus: resources.gpus(),
            memory_per_cpu_mb,
            memory_per_node_mb,
            features: text(&request.constraint.0),
            gres_per_node: request.gres_per_node.clone(),
            gres_per_task: request.gres_per_task.clone(),
            gres_per_job: request.gres_per_job.clone(),
            dependency: text(&job.dependency),
            nodes: text(&job.allocation.hostlist()),
            time_limit_minutes: job.limit_minutes(),
            time_limit_seconds: job.limit_seconds,
            submitted_at: job.submitted_at.timestamp(),
            started_at: job.started_at.map(UnixSeconds::timestamp),
            ended_at: job.ended_at.map(UnixSeconds::timestamp),
            exit_code: job.exit_code,
            outcome: job.outcome,
            cpu_seconds: job.cpu_seconds,
            peak_memory_mb: job.peak_memory_mb,
            restarts: job.restarts,
            checkpoint: checkpoints.last.map(|last| Checkpoint {
                number: last.number,
                saved_at: last.saved_at.timestamp(),
                bytes: last.bytes,
            }),
            checkpoint_ordered: checkpoints.is_ordered,
            checkpoint_failure: checkpoints.failure,
        }
    }
}
