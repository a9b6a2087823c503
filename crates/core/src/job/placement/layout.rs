//! Checking a scheduler's task list, and working out what the job will hold on each node.

use super::{Demand, FreeResources, NodeClass, NodeRequest, Room, When, bisect::last_where};
use crate::{
    hostlist::Name,
    inventory::{Gres, Node, Snapshot, State},
    job::{Allocation, Job, JobList, Share, TaskList},
    time::UnixSeconds,
};

/// A node, with its kind.
pub(super) type Place<'s, 'a> = (&'s NodeClass<'a>, &'s Room<'a>);

/// Where a job can start, and what it will hold there.
#[derive(Debug, Clone, PartialEq)]
pub struct Layout {
    pub partition: String,
    pub allocation: Allocation,
    /// The tasks on each node, where the scheduler gave each of several nodes the same number.
    pub tasks_per_node: Option<u64>,
    /// Filling the nodes in their order, as Slurm does, would give the job more of some node than the scheduler did.
    pub needs_fence: bool,
}

/// Why a job cannot start on a task list.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PlacementError {
    #[error("TASKLIST has {listed} tasks, and the job has {wanted}")]
    Tasks { listed: u64, wanted: u64 },
    #[error("TASKLIST has {listed} nodes, and the job asks for {least} to {most}")]
    Nodes { listed: u64, least: u64, most: u64 },
    #[error("TASKLIST lacks {0}, which the job requires")]
    Lacks(Name),
    #[error("TASKLIST has too few nodes with the features {0}")]
    Quota(String),
    #[error("none of the job's partitions can start it")]
    NoPartition,
    #[error("no nodes have room for the job")]
    NoRoom,
    #[error("there is no node {0}")]
    NoSuchNode(Name),
    #[error("{0} is not one of the nodes that run these jobs")]
    Foreign(Name),
    #[error("{0} is in the state {1}")]
    OutOfService(Name, State),
    #[error("{0} is not in the partition {1}")]
    Partition(Name, String),
    #[error("{0} lacks the features {1}")]
    Features(Name, String),
    #[error("the job excludes {0}")]
    Excluded(Name),
    #[error("{0} is reserved for others before the job would end")]
    Reserved(Name),
    #[error("{0} has other jobs, and this one wants whole nodes")]
    Shared(Name),
    #[error("{0} does not have {1} free")]
    Gres(Name, Gres),
    #[error("{node} has room for {room} of the job's tasks, not {wanted}")]
    Room { node: Name, room: u64, wanted: u64 },
}

impl PlacementError {
    /// Whether the same list might do once other jobs have ended.
    pub fn is_lack_of_room(&self) -> bool {
        matches!(
            self,
            Self::NoRoom | Self::Shared(_) | Self::Gres(..) | Self::Room { .. }
        )
    }
}

impl Layout {
    /// Checks a task list against the job's request and the nodes' room. `runs_jobs` picks the back end's nodes.
    ///
    /// The list may name a node for each task, or for each core, or name each node once, which stands for an even part
    /// of the job. No node gets more tasks than the list gives it.
    pub fn check(
        job: &Job,
        tasks: &TaskList,
        nodes: &Snapshot,
        runs_jobs: impl Fn(&Node) -> bool,
        jobs: &JobList,
        now: UnixSeconds,
    ) -> Result<Self, PlacementError> {
        let mut listed = Vec::with_capacity(tasks.len());
        for name in tasks.nodes() {
            let node = nodes
                .get(name)
                .ok_or_else(|| PlacementError::NoSuchNode(name.clone()))?;
            if !runs_jobs(node) {
                return Err(PlacementError::Foreign(name.clone()));
            }
            if !node.info.is_usable() {
                return Err(PlacementError::OutOfService(
                    name.clone(),
                    node.info.state(),
                ));
            }
            listed.push(node);
        }

        let free_resources = FreeResources::new(listed, jobs);
        let mut places: Vec<_> = free_resources.all().collect();
        places.sort_by_key(|(_, room)| room.name);

        let mut misfits = Vec::new();
        for demand in Demand::of(job, jobs, now) {
            match demand.check(tasks, &places) {
                Ok(layout) => return Ok(layout),
                Err(placement_error) => misfits.push(placement_error),
            }
        }
        let most_telling = misfits
            .into_iter()
            .min_by_key(|placement_error| !placement_error.is_lack_of_room());
        Err(most_telling.unwrap_or(PlacementError::NoPartition))
    }
}

impl Demand<'_> {
    fn check(&self, tasks: &TaskList, places: &[Place<'_, '_>]) -> Result<Layout, PlacementError> {
        self.check_counts(tasks, places)?;
        self.check_nodes(tasks, places)?;

        let nodes = places.len() as u64;
        let wanted = self.request.tasks_on(nodes);
        let each =
            (nodes > 1 && tasks.is_even() && wanted.is_multiple_of(nodes)).then(|| wanted / nodes);

        let given = self.given_tasks(tasks, places);
        let within_list = |when| self.fill(places, |index| given[index], when);
        let in_order = self.fill(places, |_| u64::MAX, When::Now);

        let Some(layout) = within_list(When::Now) else {
            // A list that names each node once says nothing of the counts, if no even spread could ever do.
            let leaves_counts_open = tasks.tasks() == nodes && within_list(When::Empty).is_none();
            let layout = in_order.filter(|_| leaves_counts_open);
            return layout.ok_or_else(|| self.lack_of_room(places, &given));
        };

        let takes_more = |in_order: Layout| {
            let mut pairs = in_order.allocation.iter().zip(layout.allocation.iter());
            pairs.any(|(filled, given)| filled.resources.cpus > given.resources.cpus)
        };
        Ok(Layout {
            tasks_per_node: each,
            needs_fence: each.is_none() && in_order.is_some_and(takes_more),
            ..layout
        })
    }

    /// The most tasks that the list allows on each of its nodes.
    fn given_tasks(&self, tasks: &TaskList, places: &[Place<'_, '_>]) -> Vec<u64> {
        let wanted = self.request.tasks_on(places.len() as u64);
        let tasks_per_entry = wanted.div_ceil(tasks.tasks().max(1));
        let counts = tasks.iter().map(|(_, entries)| entries);
        counts
            .map(|entries| entries.saturating_mul(tasks_per_entry))
            .collect()
    }

    fn check_counts(
        &self,
        tasks: &TaskList,
        places: &[Place<'_, '_>],
    ) -> Result<(), PlacementError> {
        let nodes = places.len() as u64;
        let listed = tasks.tasks();
        let wanted = self.request.tasks_on(nodes);

        let threads = places.iter().map(|(kind, _)| kind.threads_per_core);
        let counts_cores =
            (2..=threads.max().unwrap_or(1)).any(|each| listed == wanted.div_ceil(each));
        let counts_tasks = listed == wanted || listed == self.request.tasks;
        if nodes > wanted || !(counts_tasks || counts_cores || listed == nodes) {
            return Err(PlacementError::Tasks { listed, wanted });
        }

        if let Some(name) = self.required.iter().find(|name| !tasks.has(name)) {
            return Err(PlacementError::Lacks(name.clone()));
        }

        let least = self.min_nodes();
        let most = self.max_nodes();
        if !(least..=most).contains(&nodes) {
            return Err(PlacementError::Nodes {
                listed: nodes,
                least,
                most,
            });
        }
        Ok(())
    }

    fn check_nodes(
        &self,
        tasks: &TaskList,
        places: &[Place<'_, '_>],
    ) -> Result<(), PlacementError> {
        if let Some(name) = self.excluded.iter().find(|name| tasks.has(name)) {
            return Err(PlacementError::Excluded(name.clone()));
        }

        for (kind, room) in places {
            let name = room.name.clone();
            if !self.is_in_partition(kind) {
                return Err(PlacementError::Partition(
                    name,
                    self.request.partitions.join(" or "),
                ));
            }
            if !self.admits(kind) {
                return Err(PlacementError::Features(
                    name,
                    self.request.constraint.0.clone(),
                ));
            }
            if room.reserved_from < self.ends_at {
                return Err(PlacementError::Reserved(name));
            }
        }

        for (features, count) in self.constraint.quotas() {
            let meeting = places
                .iter()
                .filter(|(kind, _)| features.admits(&kind.info.features));
            if (meeting.count() as u64) < count {
                return Err(PlacementError::Quota(features.0));
            }
        }
        Ok(())
    }

    /// Gives each node in turn all that it can hold, and keeps a part for every later node. `most_tasks` limits the tasks
    /// on the node at a position.
    pub(super) fn fill(
        &self,
        places: &[Place<'_, '_>],
        most_tasks: impl Fn(usize) -> u64,
        when: When,
    ) -> Option<Layout> {
        let fixed = self.request.tasks_per_node;
        let least = NodeRequest {
            tasks: fixed.unwrap_or(1),
            job_gres: self.job_gres().min(1),
        };
        let mut tasks_left = self.request.tasks_on(places.len() as u64);
        let mut gres_left = self.job_gres();

        let mut shares = Vec::with_capacity(places.len());
        for (index, &place) in places.iter().enumerate() {
            let later = (places.len() - index - 1) as u64;
            let most_gres = gres_left.checked_sub(later * least.job_gres)?;
            let job_gres = last_where(least.job_gres, most_gres, |job_gres| {
                self.holds(place, NodeRequest { job_gres, ..least }, when)
            })?;

            let allowed = tasks_left
                .checked_sub(later)
                .map(|left| left.min(most_tasks(index)));
            let tasks = last_where(least.tasks, fixed.or(allowed)?, |tasks| {
                self.holds(place, NodeRequest { tasks, job_gres }, when)
            })?;

            shares.push(self.share(place, NodeRequest { tasks, job_gres })?);
            tasks_left = tasks_left.saturating_sub(tasks);
            gres_left -= job_gres;
        }

        (tasks_left == 0 && gres_left == 0).then(|| Layout {
            partition: self.partition.to_owned(),
            allocation: Allocation::new(shares),
            tasks_per_node: None,
            needs_fence: false,
        })
    }

    fn share(&self, (kind, room): Place<'_, '_>, node_request: NodeRequest) -> Option<Share> {
        let fit = self.fit(kind, node_request)?;
        let memory_mb = fit.memory_on(room);

        let mut resources = fit.resources;
        resources.memory_mb = memory_mb;
        Some(Share {
            node: room.name.clone(),
            tasks: node_request.tasks,
            resources,
        })
    }

    /// Names the node that is furthest from holding the tasks that it was given.
    fn lack_of_room(&self, places: &[Place<'_, '_>], given: &[u64]) -> PlacementError {
        let even = self.node_request(places.len() as u64);
        let node_requests = given.iter().map(|&tasks| NodeRequest { tasks, ..even });
        let short = places
            .iter()
            .zip(node_requests)
            .filter(|&(&place, node_request)| !self.holds(place, node_request, When::Now));
        let worst = short.min_by_key(|&(&place, _)| self.capacity(place, When::Now));
        let Some((&(kind, room), node_request)) = worst else {
            return PlacementError::NoPartition;
        };
        let node = room.name.clone();

        let is_short = |gres: &&Gres| {
            let free = kind
                .positions_of(gres)
                .into_iter()
                .map(|position| room.free_gres[position]);
            free.fold(0, u64::saturating_add) < gres.count
        };
        if let Some(gres) = self.request.gres().find(is_short) {
            return PlacementError::Gres(node, gres.clone());
        }
        if self.request.exclusive && room.free_cpus < kind.cpus {
            return PlacementError::Shared(node);
        }
        PlacementError::Room {
            node,
            room: self.capacity((kind, room), When::Now).1,
            wanted: node_request.tasks,
        }
    }
}
