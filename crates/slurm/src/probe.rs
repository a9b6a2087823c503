use super::{
    Error, OWNER_HOLD, Result, Slurm,
    jobs::{phase, refolded},
};
use wikigate_core::{
    import::slurm_json::Words,
    job::{Job, JobId, Phase},
};

/// Slurm writes or checks each of these fields but the last, so a user's text can forge none of them.
const FORMAT: &str = "--format=%i|%T|%Q|%N|%n|%C|%D|%P|%S|%r|%E|%k";

/// A quick look at one job. On 22.05, JSON is always the whole queue.
#[derive(Debug, Clone)]
pub struct Probe {
    pub phase: Phase,
    pub kept: bool,
    pub nodes: String,
    pub started_at: Option<i64>,
    pub reason: String,
    required_nodes: String,
    cpus: u64,
    node_count: u64,
    partitions: String,
    has_dependency: bool,
    owner_holds: bool,
}

impl Slurm {
    /// `None` if Slurm does not know the job.
    pub async fn probe(&self, id: JobId) -> Result<Option<Probe>> {
        let text = match self
            .run(
                "squeue",
                &[
                    "--noheader",
                    "--all",
                    "--array",
                    "--states=all",
                    &format!("--jobs={id}"),
                    FORMAT,
                ],
            )
            .await
        {
            Err(error) if error.is_unknown_job() => return Ok(None),
            text => text?,
        };
        let fields: Vec<_> = text
            .lines()
            .next()
            .unwrap_or_default()
            .splitn(12, '|')
            .collect();
        match fields[..] {
            // The first line is another id for a whole array, and for a heterogeneous job.
            [first, ..] if first != id.to_string() && !first.contains('+') => Ok(None),
            [
                _,
                state,
                priority,
                nodes,
                required,
                cpus,
                node_count,
                partitions,
                start,
                reason,
                dependency,
                comment,
            ] => Ok(Some(Probe {
                phase: phase(&Words(vec![state.to_owned()])),
                kept: priority == "0",
                nodes: refolded(nodes),
                started_at: start.parse().ok(),
                reason: reason.to_owned(),
                required_nodes: refolded(required),
                cpus: cpus.parse().unwrap_or(0),
                node_count: node_count.parse().unwrap_or(0),
                partitions: partitions.to_owned(),
                has_dependency: !matches!(dependency, "" | "(null)"),
                owner_holds: comment.starts_with(OWNER_HOLD.trim_end()),
            })),
            _ => Err(Error::Failed(format!(
                "squeue's line for job {id} cannot be read"
            ))),
        }
    }
}

impl Probe {
    /// After `scontrol requeuehold` or a failed launch, this text takes the place of every reason until the next start.
    pub fn was_requeued_held(&self) -> bool {
        self.reason.contains("requeued") && self.reason.contains("held")
    }

    /// Whether an earlier reading of the job can still be acted on.
    pub fn agrees_with(&self, job: &Job, now: i64) -> bool {
        let is_free = !(self.owner_holds
            || self.has_dependency
            || self.reason == "JobHeldAdmin"
            || self.was_requeued_held()
            || self.started_at > Some(now));
        let same_request = self.required_nodes == job.shape.required_nodes
            && self.cpus == job.shape.cpus
            && job
                .shape
                .nodes
                .is_none_or(|(least, _)| least == self.node_count)
            && self.partitions.split(',').eq(&job.partitions);
        self.phase == job.phase
            && (job.phase != Phase::Pending || (is_free && job.hold.is_none() && same_request))
    }
}
