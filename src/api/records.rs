//! What the API reports about attempts that have ended.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wikigate_core::{
    job::{EndedAttempt, JobOutcome},
    time::UnixSeconds,
};

use super::TimedJob;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct JobDetail {
    #[serde(flatten)]
    pub job: TimedJob,
    /// Those that have ended, from the first. Null while the database is away.
    pub attempts: Option<Vec<Attempt>>,
    /// Those of `hold`, `release`, `requeue` and `cancel` that the caller may give, and that would change the job now.
    #[serde(default)]
    pub commands: Vec<String>,
}

/// One execution of a job.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Attempt {
    /// From 0.
    pub number: u64,
    pub nodes: Option<String>,
    pub cpus: u64,
    pub gpus: u64,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub started_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Timestamp>,
    pub suspended_seconds: u64,
    /// An attempt that a requeue or a preemption has ended is `cancelled`.
    pub outcome: Option<JobOutcome>,
    /// The job went back into the queue afterwards.
    pub requeued: bool,
    pub exit_code: Option<u64>,
    pub reason: Option<String>,
    pub cpu_seconds: Option<f64>,
    pub peak_memory_mb: Option<u64>,
}

impl From<&EndedAttempt> for Attempt {
    fn from(attempt: &EndedAttempt) -> Self {
        let job = &attempt.job;
        let held = job.allocation.resources();
        Self {
            number: job.restarts,
            nodes: Some(job.allocation.hostlist()).filter(|nodes| !nodes.is_empty()),
            cpus: held.cpus,
            gpus: held.gpus(),
            started_at: job.started_at.map(UnixSeconds::timestamp),
            ended_at: job.ended_at.map(UnixSeconds::timestamp),
            suspended_seconds: attempt.suspended_seconds,
            outcome: job.outcome,
            requeued: attempt.is_requeued,
            exit_code: job.exit_code,
            reason: job.reason.clone(),
            cpu_seconds: job.cpu_seconds,
            peak_memory_mb: job.peak_memory_mb,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum GroupBy {
    #[default]
    User,
    Account,
    Partition,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Report {
    pub by: GroupBy,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub since: Option<Timestamp>,
    #[schema(value_type = String, format = DateTime)]
    pub until: Timestamp,
    /// With the most CPU hours first.
    pub rows: Vec<ReportRow>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct ReportRow {
    /// Empty for the jobs that have no account or partition.
    pub name: String,
    /// Those that ran within the span. A job that was requeued has several.
    pub attempts: u64,
    /// What the jobs held, whether they used it or not. A suspended job holds only its GPUs.
    pub cpu_hours: f64,
    pub gpu_hours: f64,
    /// What the processes of ended attempts used. Null with Slurm.
    pub used_cpu_hours: Option<f64>,
}
