//! Quick looks at jobs, as text. JSON costs ten times as much, and on 22.05 it is always the whole queue.
//!
//! Users write some fields, so each call puts a separator between the fields that no user can know.

use std::{hash::BuildHasher, time::Duration};

use foldhash::{HashMap, quality::FixedState};
use wikigate_core::{
    job::{JobId, Phase},
    time::UnixSeconds,
};

use crate::{
    Call, Error, HELD_BY_ADMINISTRATOR, Result, Slurm, SlurmJob, gate,
    jobs::{dependency, phase, refolded},
    programs::{LONG_TIMEOUT, SHORT_TIMEOUT},
    reading::join,
    table::is_lasting_reason,
};

const PROBE_FIELDS: [&str; 14] = [
    "JobArrayID",
    "State",
    "PriorityLong",
    "Reason",
    "NodeList",
    "StartTime",
    "EligibleTime",
    "RestartCnt",
    "ReqNodes",
    "NumCPUs",
    "NumNodes",
    "Partition",
    "Dependency",
    "Licenses",
];

/// With the fields of a probe, whatever a user or an administrator is likely to change.
const DIGEST_FIELDS: [&str; 13] = [
    "Name",
    "Comment",
    "Account",
    "QOS",
    "TimeLimit",
    "NumTasks",
    "MaxNodes",
    "MinMemory",
    "MinCpus",
    "Feature",
    "ExcNodes",
    "tres-per-node",
    "tres-per-job",
];

#[derive(Debug, Clone, Default, PartialEq, Hash)]
pub struct Probe {
    pub phase: Phase,
    pub priority: u32,
    pub is_gated: bool,
    pub own_licences: String,
    pub reason: String,
    /// A folded hostlist.
    pub nodes: String,
    pub started_at: Option<UnixSeconds>,
    pub restarts: u64,
    eligible_at: Option<UnixSeconds>,
    required_nodes: String,
    size: (u64, u64),
    partitions: String,
    dependency: String,
}

/// For each job or array, a number that changes when the job does.
pub type Digests = HashMap<u32, u64>;

impl Slurm {
    /// `None` if Slurm does not know the job.
    pub async fn probe(&self, id: JobId) -> Result<Option<Probe>> {
        Ok(self.probe_all(&[id]).await?.remove(&id))
    }

    /// Those of the jobs that Slurm knows. squeue asks for one job by its number, and for several fetches the whole queue.
    pub async fn probe_all(&self, ids: &[JobId]) -> Result<HashMap<JobId, Probe>> {
        let options = ["--array", &format!("--jobs={}", join(ids))];
        let table = match self.table(SHORT_TIMEOUT, &PROBE_FIELDS, &options).await {
            Err(error) if error.is_unknown_job() => return Ok(HashMap::default()),
            table => table?,
        };

        let cells = table.cells();
        let rows = cells.as_chunks().0.iter();
        Ok(rows
            .filter_map(|row| Some((read_id(row[0])?, Probe::read(row))))
            .collect())
    }

    pub async fn digests(&self) -> Result<Digests> {
        let fields = [&PROBE_FIELDS[..], &DIGEST_FIELDS, &["ArrayJobID"]].concat();
        let table = self.table(LONG_TIMEOUT, &fields, &[]).await?;

        let mut digests = Digests::default();
        for row in table.cells().chunks_exact(fields.len()) {
            let Some((probed, [others @ .., number])) = row.split_first_chunk() else {
                continue;
            };
            let number = number
                .parse()
                .map_err(|error| Error::unreadable("job ids", error))?;

            // Slurm keeps changing the priorities and the reasons of jobs that merely wait.
            let mut probe = Probe::read(probed);
            let is_waiting = probe.phase == Phase::Pending && !probe.is_held();
            probe.priority = probe.priority.min(1);
            if is_waiting && !is_lasting_reason(&probe.reason) {
                probe.reason.clear();
            }

            let hash = FixedState::default().hash_one((probed[0].trim(), probe, others));
            let digest = digests.entry(number).or_default();
            *digest = digest.wrapping_add(hash);
        }
        Ok(digests)
    }

    async fn table(&self, limit: Duration, fields: &[&str], options: &[&str]) -> Result<Table> {
        let random =
            wikigate_host::random_hex(6).map_err(|error| Error::Away(error.to_string()))?;
        let separator = format!("~{random}");
        let format: Vec<_> = fields
            .iter()
            .map(|field| format!("{field}:{separator}"))
            .collect();

        let call = Call {
            program: "squeue",
            arguments: &[&["--noheader", "--all", "--states=all"], options].concat(),
            format: Some(&format.join(",")),
        };
        let text = self.call(limit, call).await?.into_text()?;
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

/// A part of a heterogeneous job is printed as its leader's number and an offset.
fn read_id(text: &str) -> Option<JobId> {
    let Some((leader, offset)) = text.trim().split_once('+') else {
        return text.trim().parse().ok();
    };
    let number = leader
        .parse::<u32>()
        .ok()?
        .checked_add(offset.parse().ok()?);
    number.map(JobId::from)
}

impl Probe {
    fn read(row: &[&str; PROBE_FIELDS.len()]) -> Self {
        let [
            _,
            state,
            priority,
            reason,
            nodes,
            start,
            eligible,
            rest @ ..,
        ] = *row;
        let [
            restarts,
            required,
            cpus,
            node_count,
            partitions,
            depends,
            licences,
        ] = rest;
        let phase = phase(&[state]);
        let (own_licences, is_gated) = gate::split(licences);

        Self {
            phase,
            priority: priority.parse().unwrap_or(1),
            is_gated,
            own_licences,
            reason: reason.to_owned(),
            nodes: refolded(nodes),
            started_at: start
                .parse()
                .ok()
                .map(UnixSeconds)
                .filter(|_| phase != Phase::Pending),
            restarts: restarts.parse().unwrap_or(0),
            eligible_at: eligible.parse().ok().map(UnixSeconds),
            required_nodes: refolded(required),
            size: (cpus.parse().unwrap_or(0), node_count.parse().unwrap_or(0)),
            partitions: partitions.to_owned(),
            dependency: dependency(depends),
        }
    }

    /// Slurm keeps no record of some jobs that are cancelled while they wait.
    pub(crate) fn of_vanished_job() -> Self {
        Self {
            phase: Phase::Removed,
            ..Self::default()
        }
    }

    pub fn is_held(&self) -> bool {
        self.priority == 0
    }

    /// Whether an earlier reading of the job can still be acted on. A job whose start is under way counts as pending.
    pub fn agrees_with(&self, known: &SlurmJob, now: UnixSeconds) -> bool {
        let job = &known.job;
        let is_starting = job.phase == Phase::Starting && self.phase == Phase::Pending;
        let is_same_run = (self.phase == job.phase || is_starting) && self.restarts == job.restarts;
        if !is_same_run || self.phase != Phase::Pending {
            return is_same_run;
        }

        self.is_held() == known.is_held
            && (self.reason == HELD_BY_ADMINISTRATOR) == (known.reason == HELD_BY_ADMINISTRATOR)
            && (self.is_gated, &self.own_licences) == (known.is_gated, &known.own_licences)
            && self.required_nodes == known.original.required_nodes
            && self.size == known.shown_size
            && (is_starting || self.partitions.split(',').eq(&job.request.partitions))
            && self.dependency == job.dependency
            && (self.eligible_at > Some(now)) == (job.not_before > Some(now))
    }
}
