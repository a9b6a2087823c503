//! Why Slurm would not start a job now.
//!
//! Holds, dependencies and begin times are read from Slurm. What it finds out only by trying to place a job, it does not
//! say of one that waits at the gate, so that is worked out here.

use std::cell::LazyCell;

use foldhash::HashMap;
use wikigate_core::{
    inventory::{Owner, Snapshot},
    job::{JobId, JobList, PendingReason, Phase, Request, placement::FreeResources},
    time::UnixSeconds,
};

use super::{JobTable, Usage};
use crate::{HELD_BY_ADMINISTRATOR, HELD_BY_USER, SlurmJob};

const NEVER_SATISFIED: &str = "DependencyNeverSatisfied";

/// The reasons that Slurm finds by itself, and takes back once they are over.
const LASTING_REASONS: [&str; 9] = [
    NEVER_SATISFIED,
    "InvalidAccount",
    "InvalidQOS",
    "AccountNotAllowed",
    "QOSNotAllowed",
    "QOSUsageThreshold",
    "AssocGrpWallLimit",
    "QOSGrpWallLimit",
    "BurstBufferResources",
];

pub(crate) fn is_lasting_reason(reason: &str) -> bool {
    LASTING_REASONS.contains(&reason)
}

pub(super) struct Assessor<'a> {
    table: &'a JobTable,
    nodes: &'a Snapshot,
    now: UnixSeconds,
}

impl<'a> Assessor<'a> {
    pub fn new(table: &'a JobTable, nodes: &'a Snapshot, now: UnixSeconds) -> Self {
        Self { table, nodes, now }
    }

    /// Each job's hold, and whether it competes for a limit.
    ///
    /// Every job that fits under a limit is offered, so that the scheduler's priorities decide among them. An array's
    /// tasks are alike, so only its first are offered, as many as its throttle allows.
    pub fn assess(
        &self,
        jobs: impl Iterator<Item = &'a SlurmJob>,
    ) -> Vec<(JobId, Option<PendingReason>, bool)> {
        let JobTable {
            conditions, usage, ..
        } = self.table;
        let no_jobs = JobList {
            site: conditions.site.clone(),
            reservations: conditions.reservations.clone(),
            ..JobList::default()
        };
        let nodes = self
            .nodes
            .nodes()
            .filter(|node| node.info.owner == Owner::Slurm);
        let free_resources = LazyCell::new(|| FreeResources::new(nodes, &no_jobs));
        let mut obstacles: HashMap<(&Request, Option<u64>), Option<PendingReason>> =
            HashMap::default();
        let mut offered = Usage::default();

        let mut holds = Vec::new();
        for known in jobs {
            let job = &*known.job;
            if job.phase != Phase::Pending {
                holds.push((known, None));
                continue;
            }

            let hold = self.own_hold(known).or_else(|| {
                let obstacle = obstacles.entry((&job.request, job.limit_seconds));
                obstacle
                    .or_insert_with(|| free_resources.obstacle(job, self.now))
                    .clone()
            });
            let hold = hold
                .or_else(|| usage.array_excess(known, &offered))
                .or_else(|| usage.excess(known, conditions));
            if hold.is_none() {
                offered.add(known, conditions);
            }
            holds.push((known, hold));
        }

        let finding = |(known, hold): (&SlurmJob, Option<PendingReason>)| {
            let is_offered = known.job.phase == Phase::Pending && hold.is_none();
            let competes = is_offered && usage.is_oversubscribed(known, &offered, conditions);
            (known.job.id, hold, competes)
        };
        holds.into_iter().map(finding).collect()
    }

    /// The hold that follows from the job's own record.
    fn own_hold(&self, known: &SlurmJob) -> Option<PendingReason> {
        let job = &known.job;
        let record = self.table.record_of(known);
        let is_pinned = record.is_some_and(|record| record.needs_restoring(job.restarts));
        let is_managed = self.table.conditions.is_managed(&job.request.partitions);

        Some(match known.reason.as_str() {
            _ if known.has_stray_hold && is_managed => PendingReason::Requeuing,
            HELD_BY_ADMINISTRATOR if known.is_held => PendingReason::Administrator,
            _ if known.is_held && known.has_old_mark() => PendingReason::NotAdopted,
            HELD_BY_USER if known.is_held => PendingReason::Owner,
            _ if is_pinned => PendingReason::Requeuing,
            reason if known.is_held => PendingReason::Other(reason.to_owned()),
            NEVER_SATISFIED if !job.dependency.is_empty() => {
                PendingReason::DependencyNeverSatisfied
            }
            _ if !job.dependency.is_empty() => PendingReason::Dependency,
            _ if job.not_before > Some(self.now) => PendingReason::BeginTime,
            _ if !is_managed => PendingReason::NotManaged,
            _ if known.unstartable.is_some() => return known.unstartable.clone(),
            _ if !known.is_gated => PendingReason::NotAdopted,
            reason if reason != NEVER_SATISFIED && is_lasting_reason(reason) => {
                PendingReason::Other(reason.to_owned())
            }
            _ => return None,
        })
    }
}
