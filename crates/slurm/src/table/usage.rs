//! What some jobs take of each thing that has a limit.

use foldhash::{HashMap, HashSet};
use wikigate_core::{
    hostlist::Name,
    job::{Allocation, PendingReason},
};

use super::Conditions;
use crate::{
    SlurmJob,
    limits::{Limit, Measure, Pool},
};

#[derive(Default)]
pub(super) struct Usage {
    amounts: HashMap<(Pool, Measure), u64>,
    /// Jobs that share a node count it once.
    nodes: HashMap<Pool, HashSet<Name>>,
}

impl Usage {
    /// The use by the active ones among these jobs.
    pub fn of<'a>(jobs: impl Iterator<Item = &'a SlurmJob>, conditions: &Conditions) -> Self {
        let mut usage = Self::default();
        for known in jobs.filter(|known| known.job.phase.is_active()) {
            usage.add(known, conditions);
        }

        // Other clusters can hold a licence too.
        for licence in conditions.licences.iter() {
            let key = (Pool::Cluster, Measure::Licence(licence.name.clone()));
            let used = usage.amounts.entry(key).or_default();
            *used = licence.total.saturating_sub(licence.free).max(*used);
        }
        usage
    }

    pub fn add(&mut self, known: &SlurmJob, conditions: &Conditions) {
        let job = &known.job;
        if job.id.task.is_some() {
            let key = (Pool::Array(job.id.number), Measure::Jobs);
            *self.amounts.entry(key).or_default() += 1;
        }

        for Limit { pool, measure, .. } in limits_on(known, conditions) {
            let Some(pool) = pool else { continue };
            if measure == Measure::Nodes {
                let nodes = job.allocation.nodes().cloned();
                self.nodes.entry(pool).or_default().extend(nodes);
                continue;
            }

            let amount = measure.of(job, &job.resources());
            let used = self.amounts.entry((pool, measure)).or_default();
            *used = used.saturating_add(amount);
        }
    }

    /// Whether the job's array is at its throttle, with the tasks that are `offered` before this one.
    pub fn array_excess(&self, known: &SlurmJob, offered: &Self) -> Option<PendingReason> {
        let limit = known.array_limit?;
        let key = (Pool::Array(known.job.id.number), Measure::Jobs);
        let tasks = [self, offered].map(|usage| usage.amounts.get(&key).copied().unwrap_or(0));
        (tasks[0] + tasks[1] >= limit).then_some(PendingReason::ArrayLimit(limit))
    }

    /// The first limit that the job would pass.
    pub fn excess(&self, known: &SlurmJob, conditions: &Conditions) -> Option<PendingReason> {
        let job = &known.job;
        let passed = limits_on(known, conditions).into_iter().find(|limit| {
            let wanted = limit.measure.of(job, &job.resources());
            wanted > 0 && wanted.saturating_add(self.under(limit)) > limit.most
        });
        passed.map(|limit| PendingReason::Limit(limit.reason))
    }

    /// Whether one of the job's limits has no room for all the jobs that are `offered` under it.
    pub fn is_oversubscribed(
        &self,
        known: &SlurmJob,
        offered: &Self,
        conditions: &Conditions,
    ) -> bool {
        let mut limits = limits_on(known, conditions).into_iter();
        limits.any(|limit| self.under(&limit).saturating_add(offered.under(&limit)) > limit.most)
    }

    /// The first limit on nodes that the job would pass on these.
    pub fn node_excess(
        &self,
        known: &SlurmJob,
        allocation: &Allocation,
        conditions: &Conditions,
    ) -> Option<&'static str> {
        let none = HashSet::default();
        let is_passed = |limit: &Limit| {
            let used = limit
                .pool
                .as_ref()
                .and_then(|pool| self.nodes.get(pool))
                .unwrap_or(&none);
            let added = allocation.nodes().filter(|node| !used.contains(*node));
            limit.measure == Measure::Nodes && (used.len() + added.count()) as u64 > limit.most
        };
        let passed = limits_on(known, conditions).into_iter().find(is_passed);
        passed.map(|limit| limit.reason)
    }

    fn under(&self, limit: &Limit) -> u64 {
        let key = limit.pool.clone().map(|pool| (pool, limit.measure.clone()));
        key.and_then(|key| self.amounts.get(&key).copied())
            .unwrap_or(0)
    }
}

fn limits_on(known: &SlurmJob, conditions: &Conditions) -> Vec<Limit> {
    let job = &known.job;
    // A job that has a choice of partitions may escape the QOS of one.
    let partition_qos = conditions.site.partition(job.partition()).qos.as_deref();
    let partition_qos = partition_qos.filter(|_| job.request.partitions.len() == 1);
    let mut limits = conditions.limits.on(known, partition_qos);

    let licences = conditions.licences.iter();
    let wanted =
        licences.filter(|licence| job.licences.iter().any(|(name, _)| *name == licence.name));
    limits.extend(wanted.map(|licence| Limit {
        pool: Some(Pool::Cluster),
        measure: Measure::Licence(licence.name.clone()),
        most: licence.total,
        reason: "Licenses",
    }));
    limits
}
