use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use wikigate_core::{
    inventory::Gres,
    job::{self, JobState},
};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct JobList {
    /// How many match, before paging.
    pub total: usize,
    pub jobs: Vec<Job>,
}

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
    #[schema(required = false)]
    pub partition: String,
    #[schema(required = false)]
    pub state: JobState,
    /// Why it is held, waits or ended.
    pub reason: Option<String>,
    pub comment: Option<String>,
    #[schema(required = false)]
    pub tasks: u64,
    #[schema(required = false)]
    pub cpus: u64,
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
    pub time_limit_minutes: Option<u64>,
    #[schema(value_type = String, format = DateTime, required = false)]
    pub submitted_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub started_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Timestamp>,
    pub exit_code: Option<u64>,
}

impl From<&job::Job> for Job {
    fn from(job: &job::Job) -> Self {
        let text = |text: &str| Some(text.to_owned()).filter(|text| !text.trim().is_empty());
        let own_reason =
            text(&job.reason).filter(|reason| reason != "None" && !reason.starts_with("JobHeld"));
        Self {
            id: job.id.to_string(),
            name: job.name.clone(),
            user: job.user.clone(),
            group: job.group.clone(),
            account: text(&job.account),
            partition: job.partition().to_owned(),
            state: job.state(),
            reason: job.hold.clone().or(own_reason),
            comment: text(&job.comment),
            tasks: job.shape.tasks,
            cpus: job.shape.cpus,
            memory_per_cpu_mb: job.memory_per_cpu,
            memory_per_node_mb: job.memory_per_node,
            features: text(&job.constraint.0),
            gres_per_node: job.gres_per_node.clone(),
            gres_per_task: job.gres_per_task.clone(),
            gres_per_job: job.gres_per_job.clone(),
            dependency: text(&job.dependency),
            nodes: text(&job.allocation.hostlist()),
            time_limit_minutes: job.limit_minutes,
            submitted_at: wikigate_core::time::UnixSeconds(job.submitted_at).timestamp(),
            started_at: job
                .started_at
                .map(|at| wikigate_core::time::UnixSeconds(at).timestamp()),
            ended_at: job
                .ended_at
                .map(|at| wikigate_core::time::UnixSeconds(at).timestamp()),
            exit_code: job.exit_code,
        }
    }
}
