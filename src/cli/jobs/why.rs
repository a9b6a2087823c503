use anyhow::Result;
use reqwest::StatusCode;
use wikigate_core::job::{JobId, JobState};

use super::{checkpoint, duration, outcome_name};
use crate::{
    api::{Attempt, Entry, History, JobDetail, TimedJob},
    cli::{
        Remote,
        output::{self, TableOrJson},
    },
    client::RequestError,
};

const HISTORY_ENTRIES: &str = "20";

#[derive(clap::Args)]
pub struct Why {
    /// An id such as 4182, or 4183_7 for one task of an array
    job: JobId,
    #[arg(short, long, default_value = "table")]
    output: TableOrJson,
    #[command(flatten)]
    remote: Remote,
}

impl Why {
    pub fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        let id = self.job.to_string();

        let detail: JobDetail = client.json(client.get(&["v1", "jobs", &id]))?;
        if self.output == TableOrJson::Json {
            return output::json(&detail);
        }

        let job = detail.job;
        output::line(output::printable(&verdict(&job)))?;
        for (name, value) in facts(&job) {
            if let Some(value) = value {
                output::line(output::printable(&format!("  {name:<12}{value}")))?;
            }
        }

        let attempts = detail.attempts.unwrap_or_default();
        if attempts.iter().any(|attempt| attempt.requeued) {
            output::line("Attempts:")?;
            for attempt in &attempts {
                output::line(output::printable(&attempt_line(attempt)))?;
            }
        }

        let request = client
            .get(&["v1", "history"])
            .query(&[("job", &*id), ("limit", HISTORY_ENTRIES)]);
        let history: History = match client.json(request) {
            // A user is shown the history of their own jobs only.
            Err(error) if is_forbidden(&error) => return Ok(()),
            history => history?,
        };
        if !history.entries.is_empty() {
            output::line("History:")?;
        }
        for entry in history.entries.iter().rev() {
            output::line(output::printable(&history_line(entry)))?;
        }
        Ok(())
    }
}

fn is_forbidden(error: &anyhow::Error) -> bool {
    matches!(
        error.downcast_ref(),
        Some(RequestError::Refused {
            status: StatusCode::FORBIDDEN,
            ..
        })
    )
}

fn verdict(timed: &TimedJob) -> String {
    let job = &timed.job;
    let nodes = job
        .nodes
        .as_ref()
        .map(|nodes| format!(" on {nodes}"))
        .unwrap_or_default();
    let reason = job
        .reason
        .as_ref()
        .map(|reason| format!(": {reason}"))
        .unwrap_or_default();

    let state = match job.state {
        JobState::Hold if job.held_by.is_none() => "is blocked",
        JobState::Idle | JobState::Hold => "is pending",
        JobState::Running => "is running",
        JobState::Suspended => "is suspended",
        JobState::Completed if job.exit_code > Some(0) => "has failed",
        JobState::Completed => "has completed",
        JobState::Removed => "was cancelled or cut off",
    };
    format!("Job {} {state}{nodes}{reason}", job.id)
}

fn facts(timed: &TimedJob) -> [(&'static str, Option<String>); 21] {
    let job = &timed.job;
    let time_limit = job
        .time_limit_minutes
        .map(|minutes| duration(minutes.saturating_mul(60)));

    [
        ("Name", Some(job.name.clone())),
        ("User", Some(job.user.clone())),
        ("Account", job.account.clone()),
        ("Partition", Some(job.partition.clone())),
        ("QOS", job.qos.clone()),
        ("CPUs", Some(job.cpus.to_string())),
        ("GPUs", (job.gpus > 0).then(|| job.gpus.to_string())),
        ("Constraint", job.features.clone()),
        ("Dependency", job.dependency.clone()),
        ("Submitted", Some(output::local_time(job.submitted_at))),
        ("Waiting", Some(duration(timed.waiting_seconds))),
        ("Elapsed", timed.elapsed_seconds.map(duration)),
        ("Time limit", time_limit),
        (
            "Restarts",
            (job.restarts > 0).then(|| job.restarts.to_string()),
        ),
        (
            "Checkpoint",
            job.checkpoint.as_ref().map(checkpoint::describe),
        ),
        ("Not saved", job.checkpoint_failure.clone()),
        ("Ended", job.ended_at.map(output::local_time)),
        ("Outcome", job.outcome.map(outcome_name)),
        ("Exit code", job.exit_code.map(|code| code.to_string())),
        (
            "CPU time",
            job.cpu_seconds.map(|seconds| format!("{seconds:.1} s")),
        ),
        (
            "Peak memory",
            job.peak_memory_mb
                .map(|megabytes| format!("{megabytes} MB")),
        ),
    ]
}

fn attempt_line(attempt: &Attempt) -> String {
    let details = [
        attempt.started_at.map(output::local_time),
        attempt
            .ended_at
            .map(|time| format!("to {}", output::local_time(time))),
        attempt.nodes.clone(),
        attempt.outcome.map(outcome_name),
        attempt.reason.clone(),
    ];
    let details: Vec<_> = details.into_iter().flatten().collect();
    format!("  {}  {}", attempt.number, details.join("  "))
}

fn history_line(entry: &Entry) -> String {
    let mut line = format!(
        "  {}  {}  {}",
        output::local_time(entry.at),
        entry.actor,
        entry.action
    );
    for detail in [&entry.nodes, &entry.reason].into_iter().flatten() {
        line.extend(["  ", detail]);
    }
    if let Some(error) = &entry.error {
        line.extend(["  failed: ", error]);
    }
    line
}
