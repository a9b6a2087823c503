//! Why Slurm would not start a job now. The hold that keeps a job for the scheduler hides every such reason.

use std::sync::Arc;

use foldhash::HashMap;
use wikigate_core::{
    inventory::{Owner, Snapshot},
    job::{
        Hold, Job, JobId, JobList, Licence, Omission, Phase, Request, Reservation, Site,
        placement::Rooms,
    },
    time::UnixSeconds,
};

use super::{Queue, dependency::Dependencies};
use crate::{
    HELD_BY_USER, Limits, SlurmJob,
    limits::{Measure, Pool},
    start::Stage,
};

/// All that decides whether a job can start, besides the jobs and the nodes.
#[derive(Debug, Clone, Default)]
pub struct Conditions {
    pub site: Arc<Site>,
    pub reservations: Arc<[Reservation]>,
    pub licences: Arc<[Licence]>,
    pub limits: Arc<Limits>,
    /// The partitions that Slurm schedules by itself.
    pub exempt: Vec<String>,
    /// `job_submit.lua` marks each job that it holds, so a hold on a job without the mark is a person's.
    pub rules_mark_jobs: bool,
}

impl Conditions {
    /// Whether the scheduler, and not Slurm, decides when a job of these partitions starts.
    pub fn is_managed(&self, partitions: &[String]) -> bool {
        partitions.iter().any(|name| !self.exempt.contains(name))
    }
}

impl Queue {
    /// Every job as it is to be published. Of the jobs that share a limit, only as many as fit have no hold.
    pub fn assess(
        &self,
        conditions: &Conditions,
        nodes: &Snapshot,
        published: &JobList,
        now: UnixSeconds,
    ) -> Vec<Job> {
        let dependencies = Dependencies::new(self);
        let no_jobs = JobList {
            site: conditions.site.clone(),
            reservations: conditions.reservations.clone(),
            ..JobList::default()
        };
        let rooms = Rooms::new(
            nodes.nodes().filter(|node| node.info.owner == Owner::Slurm),
            &no_jobs,
        );
        let mut obstacles: HashMap<(&Request, Option<u64>), Option<Hold>> = HashMap::default();

        let mut jobs: Vec<Job> = self
            .jobs()
            .map(|known| self.present(known, conditions, &dependencies, now))
            .collect();
        let mut usage = Usage::new(conditions);
        for (known, job) in self
            .jobs()
            .zip(&jobs)
            .filter(|(_, job)| job.phase.is_active())
        {
            usage.add(known, job);
        }
        usage.add_outside_licences();

        for (known, job) in self.jobs().zip(&mut jobs) {
            if job.phase != Phase::Pending || job.hold.is_some() {
                continue;
            }

            let obstacle = obstacles.entry((&known.job.request, job.limit_minutes));
            let obstacle = obstacle.or_insert_with(|| rooms.obstacle(job, now)).clone();
            job.hold = obstacle.or_else(|| usage.excess(known, job));
            if job.hold.is_none() && !is_set_aside(job.id, published) {
                usage.add(known, job);
            }
        }
        jobs
    }

    /// The job with the hold that follows from its own record, and from a start that is under way.
    fn present(
        &self,
        known: &SlurmJob,
        conditions: &Conditions,
        dependencies: &Dependencies<'_>,
        now: UnixSeconds,
    ) -> Job {
        let mut job = known.job.clone();
        job.not_before.take_if(|time| *time <= now);
        if job.limit_minutes.is_none() {
            job.limit_minutes = conditions.site.partition(job.partition()).max_minutes;
        }
        if job.phase != Phase::Pending {
            return job;
        }

        match self.starts.get(&job.id).and_then(|start| start.promise()) {
            Some(promise) => promise.apply(&mut job),
            None => job.hold = self.own_hold(known, conditions, dependencies, now),
        }
        job
    }

    fn own_hold(
        &self,
        known: &SlurmJob,
        conditions: &Conditions,
        dependencies: &Dependencies<'_>,
        now: UnixSeconds,
    ) -> Option<Hold> {
        let job = &known.job;
        let is_tied = self
            .record_of(known)
            .is_some_and(|record| record.stage != Stage::Restored);
        let is_persons_hold = conditions.rules_mark_jobs
            && known.is_held
            && !known.is_adopted()
            && self.record_of(known).is_none()
            && conditions.is_managed(&job.request.partitions);
        let is_only_waiting = match known.reason.as_str() {
            HELD_BY_USER | "Dependency" => true,
            "" | "None" | "Resources" | "Priority" | "BeginTime" => !known.is_held,
            _ => false,
        };

        Some(if known.owner_holds() {
            Hold::Owner
        } else if is_tied {
            Hold::Requeuing
        } else if known.administrator_holds() || known.has_special_exit {
            Hold::Administrator
        } else if is_persons_hold {
            Hold::NotAdopted
        } else if !dependencies.are_met(known) {
            Hold::Dependency
        } else if job.not_before > Some(now) {
            Hold::BeginTime
        } else if !conditions.is_managed(&job.request.partitions) {
            Hold::NotManaged
        } else if known.is_heterogeneous {
            Hold::Heterogeneous
        } else if known.needs_reservation {
            Hold::NeedsReservation
        } else if !is_only_waiting {
            Hold::Other(known.reason.clone())
        } else {
            return None;
        })
    }
}

/// Whether the scheduler is not being offered a job that has no hold. Such a job must not keep a licence, or a place under
/// a limit, from the jobs behind it.
fn is_set_aside(id: JobId, published: &JobList) -> bool {
    let is_paused = published
        .all
        .get(&id)
        .is_some_and(|job| matches!(job.hold, Some(Hold::Retry(_))));
    is_paused
        || published
            .omitted
            .get(&id)
            .is_some_and(|why| *why != Omission::QueueFull)
}

/// What the jobs that run, and those that are offered, take of each thing that has a limit.
struct Usage<'a> {
    conditions: &'a Conditions,
    pools: HashMap<(Pool<'a>, &'a Measure), u64>,
    licences: HashMap<&'a str, u64>,
    array_tasks: HashMap<u32, u64>,
}

impl<'a> Usage<'a> {
    fn new(conditions: &'a Conditions) -> Self {
        Self {
            conditions,
            pools: HashMap::default(),
            licences: HashMap::default(),
            array_tasks: HashMap::default(),
        }
    }

    fn add(&mut self, known: &'a SlurmJob, job: &Job) {
        let resources = job.resources();
        for limit in self.conditions.limits.on(known, self.partition_qos(job)) {
            if let Some(pool) = limit.pool {
                let used = self.pools.entry((pool, limit.measure)).or_default();
                *used = used.saturating_add(limit.measure.of(job, &resources));
            }
        }

        for (name, count) in &known.job.licences {
            let used = self.licences.entry(name).or_default();
            *used = used.saturating_add(*count);
        }
        if job.id.task.is_some() {
            *self.array_tasks.entry(job.id.number).or_default() += 1;
        }
    }

    /// Other clusters can hold a licence too.
    fn add_outside_licences(&mut self) {
        for licence in self.conditions.licences.iter() {
            let used = self.licences.entry(&licence.name).or_default();
            *used = licence.total.saturating_sub(licence.free).max(*used);
        }
    }

    /// The first limit that the job would pass.
    fn excess(&self, known: &'a SlurmJob, job: &Job) -> Option<Hold> {
        let tasks = self.array_tasks.get(&job.id.number).copied().unwrap_or(0);
        if let Some(limit) = known.array_limit.filter(|limit| tasks >= *limit) {
            return Some(Hold::ArrayLimit(limit));
        }

        let is_short = |(name, count): &(String, u64)| {
            let used = self.licences.get(name.as_str()).copied().unwrap_or(0);
            let mut licences = self.conditions.licences.iter();
            licences
                .any(|licence| licence.name == *name && used.saturating_add(*count) > licence.total)
        };
        if job.licences.iter().any(is_short) {
            return Some(Hold::Limit("Licenses"));
        }

        let resources = job.resources();
        let limits = self.conditions.limits.on(known, self.partition_qos(job));
        let passed = limits.into_iter().find(|limit| {
            let wanted = limit.measure.of(job, &resources);
            let used = limit
                .pool
                .and_then(|pool| self.pools.get(&(pool, limit.measure)));
            wanted > 0 && wanted.saturating_add(used.copied().unwrap_or(0)) > limit.most
        });
        passed.map(|limit| Hold::Limit(limit.reason))
    }

    /// A job that has a choice of partitions may escape the QOS of one.
    fn partition_qos(&self, job: &Job) -> Option<&'a str> {
        let qos = self
            .conditions
            .site
            .partition(job.partition())
            .qos
            .as_deref();
        qos.filter(|_| job.request.partitions.len() == 1)
    }
}
