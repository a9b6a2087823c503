//! Finding nodes for a job.

use std::cmp::Reverse;

use super::{
    Demand, Fit, FreeResources, Layout, NodeClass, NodeRequest, Room, When, bisect::last_where,
    layout::Place,
};
use crate::{
    job::{Job, PendingReason},
    time::UnixSeconds,
};

/// How many numbers of nodes are tried for one job.
const MAX_NODE_COUNTS: usize = 16;

impl<'a> FreeResources<'a> {
    /// Why the job could not start even if every node in service were empty.
    pub fn obstacle(&self, job: &Job, now: UnixSeconds) -> Option<PendingReason> {
        let demands = Demand::of(job, self.jobs, now);
        if demands.is_empty() {
            return self.jobs.site.partition(job.partition()).objection(job);
        }

        if demands.iter().any(|demand| self.could_run(demand)) {
            return None;
        }

        // A job that ends before all time meets no reservation.
        let mut unhindered = demands.into_iter().map(|demand| Demand {
            ends_at: UnixSeconds(i64::MIN),
            ..demand
        });
        let is_only_reserved =
            !self.jobs.reservations.is_empty() && unhindered.any(|demand| self.could_run(&demand));
        Some(if is_only_reserved {
            PendingReason::Reserved
        } else {
            PendingReason::NoNodes
        })
    }

    fn could_run(&self, demand: &Demand<'_>) -> bool {
        let names_nodes = !demand.required.is_empty() || !demand.constraint.quotas().is_empty();
        let has_enough = |count: u64| {
            let mut fitting = self.fitting(demand, demand.node_request(count), When::Empty);
            fitting.nth(count as usize - 1).is_some()
        };

        // An even spread is much quicker to test, and nearly every job has one.
        (!names_nodes && self.node_counts(demand).into_iter().any(has_enough))
            || self.place_demand(demand, When::Empty).is_some()
    }

    /// The numbers of nodes over which the job might be spread evenly, with the best first: those that divide it, and
    /// then the smallest. None of them is 0.
    pub fn node_counts(&self, demand: &Demand<'_>) -> Vec<u64> {
        let kinds: Vec<_> = self
            .kinds
            .iter()
            .filter(|kind| demand.admits(kind))
            .collect();
        let nodes: usize = kinds.iter().map(|kind| kind.free_resources.len()).sum();
        let least = demand.min_nodes().max(1);
        let most = demand.max_nodes().min(nodes as u64);

        let is_too_few = |count: u64| {
            let holds = |kind: &&NodeClass<'_>| {
                let fit = demand.fit(kind, demand.node_request(count));
                fit.is_some_and(|fit| fit.fits(&kind.best, When::Empty))
            };
            !kinds.iter().any(holds)
        };
        let mut count = last_where(least, most, is_too_few).map_or(least, |too_few| too_few + 1);

        // More nodes are of use only where they make the largest portion smaller.
        let mut counts = Vec::new();
        while count <= most {
            counts.push(count);
            let node_request = demand.node_request(count);
            let last_alike = last_where(count, most, |more| {
                demand.node_request(more) == node_request
            });
            count = last_alike.unwrap_or(count) + 1;
        }

        if demand.request.spread {
            counts.extend((!counts.is_empty() && !counts.contains(&most)).then_some(most));
            counts.reverse();
        } else {
            counts.sort_by_key(|&count| {
                let tasks = demand.request.tasks_on(count);
                !(tasks.is_multiple_of(count) && demand.job_gres().is_multiple_of(count))
            });
        }
        counts.truncate(MAX_NODE_COUNTS);
        counts
    }

    /// The nodes that the job may use and that can hold a portion of it.
    pub fn fitting<'s>(
        &'s self,
        demand: &'s Demand<'_>,
        node_request: NodeRequest,
        when: When,
    ) -> impl Iterator<Item = (&'s NodeClass<'a>, &'s Room<'a>)> {
        let with_fit = move |kind: &'s NodeClass<'a>| -> Option<(&'s NodeClass<'a>, Fit<'s>)> {
            let fit = demand.fit(kind, node_request)?;
            fit.fits(&kind.best, when).then_some((kind, fit))
        };

        let kinds = self.kinds.iter().filter(|kind| demand.admits(kind));
        kinds.filter_map(with_fit).flat_map(move |(kind, fit)| {
            kind.fitting(fit, when)
                .filter(move |room| !demand.excludes(room))
                .map(move |room| (kind, room))
        })
    }

    /// Chooses nodes for a job, in the first of its partitions that has room.
    pub fn place(&self, job: &Job, when: When, now: UnixSeconds) -> Option<Layout> {
        let demands = Demand::of(job, self.jobs, now);
        demands
            .iter()
            .find_map(|demand| self.place_demand(demand, when))
    }

    /// Takes the first nodes that have room, or the roomiest if that would be too many.
    pub fn place_demand(&self, demand: &Demand<'_>, when: When) -> Option<Layout> {
        let smallest = NodeRequest {
            tasks: demand.request.tasks_per_node.unwrap_or(1),
            job_gres: demand.job_gres().min(1),
        };
        let candidates = || self.fitting(demand, smallest, when);
        let named = demand.named_nodes(candidates)?;

        let is_other =
            |(_, room): &Place<'_, 'a>| !named.iter().any(|(_, own)| own.name == room.name);
        let others = || candidates().filter(is_other);
        demand.gather(&named, others(), when).or_else(|| {
            let mut roomiest: Vec<_> = others().collect();
            roomiest.sort_by_cached_key(|&place| Reverse(demand.capacity(place, when)));
            demand.gather(&named, roomiest.into_iter(), when)
        })
    }
}

impl Demand<'_> {
    /// Picks the job's required nodes, and enough nodes for each quota of its constraint, from some candidates.
    pub fn named_nodes<'s, 'a: 's, I>(
        &self,
        candidates: impl Fn() -> I,
    ) -> Option<Vec<Place<'s, 'a>>>
    where
        I: Iterator<Item = Place<'s, 'a>>,
    {
        let is_required =
            |(_, room): &Place<'s, 'a>| self.required.binary_search(room.name).is_ok();
        let mut named: Vec<_> = candidates()
            .filter(is_required)
            .take(self.required.len())
            .collect();
        if named.len() < self.required.len() {
            return None;
        }

        for (features, count) in self.constraint.quotas() {
            let meets = |(kind, _): &Place<'s, 'a>| features.admits(&kind.info.features);
            let mut more = candidates().filter(meets);
            let met = named.iter().filter(|place| meets(place)).count();
            for _ in met as u64..count {
                let next =
                    more.find(|(_, room)| !named.iter().any(|(_, own)| own.name == room.name))?;
                named.push(next);
            }
        }
        Some(named)
    }

    /// Adds nodes to `named` until they hold the job.
    fn gather<'s, 'a>(
        &self,
        named: &[Place<'s, 'a>],
        others: impl Iterator<Item = Place<'s, 'a>>,
        when: When,
    ) -> Option<Layout> {
        let least = self.min_nodes().max(named.len() as u64);
        let most = self.max_nodes();

        let mut chosen = Vec::new();
        let mut job_gres = 0_u64;
        let mut tasks = 0_u64;
        for (place, count) in named.iter().copied().chain(others).zip(1..=most) {
            let capacity = self.capacity(place, when);
            job_gres = job_gres.saturating_add(capacity.0);
            tasks = tasks.saturating_add(capacity.1);
            chosen.push(place);

            if count >= least
                && tasks >= self.request.tasks_on(count)
                && job_gres >= self.job_gres()
            {
                chosen.sort_by_key(|(_, room)| room.name);
                if let Some(layout) = self.fill(&chosen, |_| u64::MAX, when) {
                    return Some(layout);
                }
            }
        }
        None
    }

    /// The most of the job's own generic resource that a node could give, and the most tasks that it could take.
    pub(super) fn capacity(&self, place: Place<'_, '_>, when: When) -> (u64, u64) {
        let one = self.job_gres().min(1);
        let most_tasks = self.request.tasks_per_node.unwrap_or(self.request.tasks);

        let job_gres = last_where(one, self.job_gres(), |job_gres| {
            self.holds(place, NodeRequest { tasks: 1, job_gres }, when)
        });
        let tasks = last_where(1, most_tasks, |tasks| {
            self.holds(
                place,
                NodeRequest {
                    tasks,
                    job_gres: one,
                },
                when,
            )
        });
        (job_gres.unwrap_or(0), tasks.unwrap_or(0))
    }

    pub(super) fn holds(
        &self,
        (kind, room): Place<'_, '_>,
        node_request: NodeRequest,
        when: When,
    ) -> bool {
        self.fit(kind, node_request)
            .is_some_and(|fit| fit.fits(room, when))
    }
}
