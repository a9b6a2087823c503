use anyhow::Result;
use wikigate_core::job::{JobId, JobState};

use super::{checkpoint, duration};
use crate::{
    api::{Entry, History, TimedJob},
    cli::{
        Remote,
        output::{self, TableOrJson},
    },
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

        let job: TimedJob = client.json(client.get(&["v1", "jobs", &id]))?;
        if self.output == TableOrJson::Json {
            return output::json(&job);
        }

        output::line(output::printable(&verdict(&job)))?;
        for (name, value) in facts(&job) {
            if let Some(value) = value {
                output::line(output::printable(&format!("  {name:<12}{value}")))?;
            }
        }

        let request = client
            .get(&["v1", "history"])
            .query(&[("job", &*id), ("limit", HISTORY_ENTRIES)]);
        let history: History = client.json(request)?;
        if !history.entries.is_empty() {
            output::line("History:")?;
        }
        for entry in history.entries.iter().rev() {
            output::line(output::printable(&history_line(entry)))?;
        }
        Ok(())
    }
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
        JobState::Idle | JobState::Hold => "is pending",
        JobState::Running => "is running",
        JobState::Suspended => "is suspended",
        JobState::Completed if job.exit_code > Some(0) => "has failed",
        JobState::Completed => "has completed",
        JobState::Removed => "was cancelled or cut off",
    };
    format!("Job {} {state}{nodes}{reason}", job.id)
}

fn facts(timed: &TimedJob) -> [(&'static str, Option<String>); 16] {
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
        ("Exit code", job.exit_code.map(|code| code.to_string())),
    ]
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
