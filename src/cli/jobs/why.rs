use anyhow::Result;
use reqwest::StatusCode;
use wikigate_core::job::{JobId, JobOutcome, JobState};

use super::{array, checkpoint, duration, time_limit};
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
    /// An id such as 4182, 4183 for a whole array, or 4183_7 for one of its tasks
    #[arg(value_parser = super::ids::one)]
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

        let detail: JobDetail = match client.json(client.get(&["v1", "jobs", &id])) {
            Err(error) if has_status(&error, StatusCode::NOT_FOUND) && self.job.task.is_none() => {
                let tasks = array::tasks(&client, self.job)?;
                return match tasks.is_empty() || self.output == TableOrJson::Json {
                    true => Err(error),
                    false => self.print_array(&tasks),
                };
            }
            detail => detail?,
        };
        if self.output == TableOrJson::Json {
            return output::json(&detail);
        }

        let job = detail.job;
        output::line(output::printable(&format!("Job {id} {}", verdict(&job))))?;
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
            Err(error) if has_status(&error, StatusCode::FORBIDDEN) => return Ok(()),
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

    fn print_array(&self, tasks: &[(u32, TimedJob)]) -> Result<()> {
        for (ids, verdict) in array::groups(self.job, tasks, verdict) {
            output::line(output::printable(&format!("Job {ids} {verdict}")))?;
        }
        Ok(())
    }
}

fn has_status(error: &anyhow::Error, wanted: StatusCode) -> bool {
    matches!(error.downcast_ref(), Some(RequestError::Refused { status, .. }) if *status == wanted)
}

fn verdict(timed: &TimedJob) -> String {
    let job = &timed.job;
    let nodes = job.nodes.as_deref().unwrap_or_default();
    let place = match nodes {
        "" => String::new(),
        nodes => format!(" on {nodes}"),
    };

    // A reason may name the job's only node again, or say no more than its outcome.
    let reason = job.reason.as_deref().unwrap_or_default();
    let reason = match reason.strip_prefix(&format!("{nodes}: ")).unwrap_or(reason) {
        "" | "it was cancelled" => String::new(),
        reason => format!(": {reason}"),
    };

    let state = match job.state {
        JobState::Hold if job.held_by.is_none() => "is blocked",
        JobState::Idle | JobState::Hold => "is pending",
        JobState::Running => "is running",
        JobState::Suspended => "is suspended",
        JobState::Completed if job.exit_code > Some(0) => "has failed",
        JobState::Completed => "has completed",
        JobState::Removed if job.outcome == Some(JobOutcome::Cancelled) => "was cancelled",
        JobState::Removed => "was cut off",
    };
    format!("{state}{place}{reason}")
}

fn facts(timed: &TimedJob) -> [(&'static str, Option<String>); 22] {
    let job = &timed.job;

    [
        ("Name", Some(job.name.clone())),
        ("User", Some(job.user.clone())),
        ("Account", job.account.clone()),
        ("Partition", Some(job.partition.clone())),
        ("QOS", job.qos.clone()),
        ("Comment", job.comment.clone()),
        ("CPUs", Some(job.cpus.to_string())),
        ("GPUs", (job.gpus > 0).then(|| job.gpus.to_string())),
        ("Constraint", job.features.clone()),
        ("Dependency", job.dependency.clone()),
        ("Submitted", Some(output::local_time(job.submitted_at))),
        ("Waiting", Some(duration(timed.waiting_seconds))),
        ("Elapsed", timed.elapsed_seconds.map(duration)),
        ("Time limit", time_limit(job)),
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
        ("Outcome", job.outcome.map(|it| it.name().to_owned())),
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
        attempt.outcome.map(|it| it.name().to_owned()),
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
