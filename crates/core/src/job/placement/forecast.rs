//! When a job could start, going by the running jobs alone.

use std::collections::BTreeSet;

use super::{FreeResources, Layout, When};
use crate::{
    hostlist::Hostlist,
    inventory::Node,
    job::{Job, JobId, JobList},
    time::UnixSeconds,
};

/// What a scheduler asks about a pending job.
#[derive(Debug, Clone, PartialEq)]
pub struct Question {
    pub job: JobId,
    pub not_before: Option<UnixSeconds>,
    /// The nodes that the job may have, unless it may have any.
    pub nodes: Option<Hostlist>,
    /// The running jobs that may be ended for it.
    pub preemptible: BTreeSet<JobId>,
}

/// When and where a job could start.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Forecast {
    pub starts_at: UnixSeconds,
    pub cpus: u64,
    /// A hostlist.
    pub nodes: String,
    /// The jobs that would have to be ended for it.
    pub preempted: Vec<JobId>,
}

impl Question {
    /// `None` if the job could never run on the nodes. Jobs are preempted only if that lets it start sooner.
    pub fn answer<'a>(
        &self,
        job: &Job,
        nodes: impl Iterator<Item = &'a Node>,
        jobs: &JobList,
        now: UnixSeconds,
    ) -> Option<Forecast> {
        let is_offered = |node: &&Node| {
            self.nodes
                .as_ref()
                .is_none_or(|names| names.contains(&node.name))
        };
        let nodes: Vec<_> = nodes.filter(is_offered).collect();
        let earliest = self
            .not_before
            .max(job.not_before)
            .map_or(now, |time| time.max(now));
        let (mut starts_at, mut layout) = first_room(job, &nodes, jobs, earliest)?;

        let mut preempted = Vec::new();
        if starts_at > earliest && !self.preemptible.is_empty() {
            let mut others = jobs.clone();
            let ended: Vec<_> = self
                .preemptible
                .iter()
                .filter_map(|id| others.all.remove(id))
                .collect();

            let sooner = first_room(job, &nodes, &others, earliest);
            if let Some(sooner) = sooner.filter(|(time, _)| *time < starts_at) {
                (starts_at, layout) = sooner;
                let is_in_the_way = |other: &Job| {
                    other.latest_end() > Some(starts_at)
                        && other
                            .allocation
                            .nodes()
                            .any(|name| layout.allocation.has(name))
                };
                preempted.extend(
                    ended
                        .iter()
                        .filter(|other| is_in_the_way(other))
                        .map(|other| other.id),
                );
            }
        }

        Some(Forecast {
            starts_at,
            cpus: layout.allocation.resources().cpus,
            nodes: layout.allocation.hostlist(),
            preempted,
        })
    }
}

/// The first moment from `earliest` on at which the job fits on some of `nodes`, if each running job uses all of its
/// time. Other waiting jobs do not count, since their order is the scheduler's affair.
fn first_room(
    job: &Job,
    nodes: &[&Node],
    jobs: &JobList,
    earliest: UnixSeconds,
) -> Option<(UnixSeconds, Layout)> {
    let layout_at =
        |time| FreeResources::later(nodes, jobs, time, time).place(job, When::Now, time);

    let job_ends = jobs.active().filter_map(Job::latest_end);
    let mut job_ends: Vec<_> = job_ends.filter(|end| *end > earliest).collect();
    job_ends.sort_unstable();
    job_ends.dedup();

    let reservation_ends = jobs
        .reservations
        .iter()
        .map(|reservation| reservation.ends_at);
    let mut openings: Vec<_> = reservation_ends.filter(|end| *end > earliest).collect();
    openings.push(earliest);
    openings.sort_unstable();

    // With the reservations taken as they stand at one opening, room only grows, so it can be searched by halves.
    let first_from = |opening: UnixSeconds| {
        let mut times = vec![opening];
        times.extend(job_ends.iter().filter(|end| **end > opening));

        let has_no_room = |time: &UnixSeconds| {
            let free_resources = FreeResources::later(nodes, jobs, *time, opening);
            free_resources.place(job, When::Now, opening).is_none()
        };
        let time = *times.get(times.partition_point(has_no_room))?;
        Some((time, layout_at(time)?))
    };

    let found = openings.into_iter().filter_map(first_from);
    found.min_by_key(|(time, _)| *time)
}
