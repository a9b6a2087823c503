//! Quick looks at jobs, as text. JSON costs ten times as much, and on 22.05 it is always the whole queue.
//!
//! Users write some fields, so each call puts a separator between the fields that no user can know.

use std::hash::BuildHasher;

use foldhash::{HashMap, quality::FixedState};
use wikigate_core::{
    job::{JobId, Phase},
    time::UnixSeconds,
};

use crate::{
    Error, HELD_BY_ADMINISTRATOR, Result, Slurm, SlurmJob,
    jobs::{has_owner_hold, phase, refolded, says_requeued_held},
    programs::finish,
    reading::join,
};

const PROBE_FIELDS: [&str; 13] = [
    "JobArrayID",
    "State",
    "PriorityLong",
    "Reason",
    "NodeList",
    "StartTime",
    "RestartCnt",
    "ReqNodes",
    "NumCPUs",
    "NumNodes",
    "Partition",
    "Dependency",
    "Comment",
];

/// With the fields of a probe, whatever a user or an administrator is likely to change.
const DIGEST_FIELDS: [&str; 14] = [
    "Name",
    "Account",
    "QOS",
    "TimeLimit",
    "EligibleTime",
    "NumTasks",
    "MaxNodes",
    "MinMemory",
    "MinCpus",
    "Feature",
    "ExcNodes",
    "Licenses",
    "tres-per-node",
    "tres-per-job",
];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Probe {
    pub phase: Phase,
    /// Its priority is 0.
    pub is_held: bool,
    pub owner_holds: bool,
    pub reason: String,
    /// A folded hostlist.
    pub nodes: String,
    /// For a pending job, the time before which it will not start.
    pub starts_at: Option<UnixSeconds>,
    pub restarts: u64,
    pub(crate) required_nodes: String,
    pub(crate) cpus: u64,
    pub(crate) node_count: u64,
    pub(crate) partitions: String,
    pub(crate) dependency: String,
}

/// For each job or array, a number that changes when the job does.
pub type Digests = HashMap<u32, u64>;

impl Slurm {
    /// `None` if Slurm does not know the job.
    pub async fn probe(&self, id: JobId) -> Result<Option<Probe>> {
        Ok(self.probe_all(&[id]).await?.remove(&id))
    }

    /// Those of the jobs that Slurm knows.
    pub async fn probe_all(&self, ids: &[JobId]) -> Result<HashMap<JobId, Probe>> {
        let table = match self
            .table(
                &PROBE_FIELDS,
                &["--array", &format!("--jobs={}", join(ids))],
            )
            .await
        {
            Err(error) if error.is_unknown_job() => return Ok(HashMap::default()),
            table => table?,
        };

        let cells = table.cells();
        Ok(cells.as_chunks().0.iter().filter_map(read_probe).collect())
    }

    pub async fn digests(&self) -> Result<Digests> {
        let fields = [&["ArrayJobID"], &PROBE_FIELDS[..], &DIGEST_FIELDS].concat();
        let table = self.table(&fields, &[]).await?;

        let mut digests = Digests::default();
        for row in table.cells().chunks_exact(fields.len()) {
            let number = row[0]
                .trim()
                .parse()
                .map_err(|error| Error::unreadable("job ids", error))?;
            let digest = digests.entry(number).or_default();
            *digest = digest.wrapping_add(FixedState::default().hash_one(&row[1..]));
        }
        Ok(digests)
    }

    async fn table(&self, fields: &[&str], options: &[&str]) -> Result<Table> {
        let random =
            wikigate_host::random_hex(6).map_err(|error| Error::Away(error.to_string()))?;
        let separator = format!("~{random}");
        let format: Vec<_> = fields
            .iter()
            .map(|field| format!("{field}:{separator}"))
            .collect();

        // Every user can read a command's arguments, and none its environment.
        let mut command = self.command("squeue");
        command.env("SQUEUE_FORMAT2", format.join(","));
        command
            .args(["--noheader", "--all", "--states=all"])
            .args(options);

        let text = finish(&mut command).await?.into_text()?;
        Ok(Table { text, separator })
    }
}

struct Table {
    text: String,
    separator: String,
}

impl Table {
    /// The first cell of each row but the first begins with a line break.
    fn cells(&self) -> Vec<&str> {
        self.text.split(&self.separator).collect()
    }
}

fn read_probe(row: &[&str; PROBE_FIELDS.len()]) -> Option<(JobId, Probe)> {
    let [
        id,
        state,
        priority,
        reason,
        nodes,
        start,
        restarts,
        required,
        cpus,
        node_count,
        partitions,
        dependency,
        comment,
    ] = *row;

    let probe = Probe {
        phase: phase(&[state]),
        is_held: priority == "0",
        owner_holds: has_owner_hold(comment),
        reason: reason.to_owned(),
        nodes: refolded(nodes),
        starts_at: start.parse().ok().map(UnixSeconds),
        restarts: restarts.parse().unwrap_or(0),
        required_nodes: refolded(required),
        cpus: cpus.parse().unwrap_or(0),
        node_count: node_count.parse().unwrap_or(0),
        partitions: partitions.to_owned(),
        dependency: dependency.trim_start_matches("(null)").to_owned(),
    };
    Some((read_id(id.trim())?, probe))
}

/// A part of a heterogeneous job is printed as its leader's number and an offset.
fn read_id(text: &str) -> Option<JobId> {
    match text.split_once('+') {
        Some((leader, offset)) => Some(
            leader
                .parse::<u32>()
                .ok()?
                .checked_add(offset.parse().ok()?)?
                .into(),
        ),
        None => text.parse().ok(),
    }
}

impl Probe {
    pub fn administrator_holds(&self) -> bool {
        self.reason == HELD_BY_ADMINISTRATOR
    }

    /// After `scontrol requeuehold` or a failed launch, this text takes the place of every reason until the next start.
    pub fn was_requeued_held(&self) -> bool {
        says_requeued_held(&self.reason)
    }

    /// Whether an earlier reading of the job can still be acted on.
    pub fn agrees_with(&self, known: &SlurmJob, now: UnixSeconds) -> bool {
        let job = &known.job;
        let is_same_run = self.phase == job.phase && self.restarts == job.restarts;
        let has_same_holds = self.is_held == known.is_held
            && self.owner_holds == known.owner_holds()
            && self.administrator_holds() == known.administrator_holds();
        if !is_same_run || !has_same_holds || job.phase != Phase::Pending {
            return is_same_run && has_same_holds;
        }

        self.required_nodes == known.shape.required_nodes
            && (self.cpus, self.node_count) == known.shown_size
            && self.partitions.split(',').eq(&job.request.partitions)
            && self.dependency == known.dependency
            && (self.starts_at > Some(now)) == (job.not_before > Some(now))
    }
}
