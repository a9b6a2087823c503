//! Choosing the shape in which a pending job is offered.
//!
//! An offer has one of two forms. In the elastic form each task costs the same wherever it goes, and Maui spreads the
//! tasks as it likes. In the other, the gateway chooses a number of nodes, and each task is all that the job takes on one.

use std::{collections::BTreeSet, iter, rc::Rc};

use foldhash::HashMap;

use super::{
    CpuCaps, SWAP_PER_GPU, Vocabulary,
    limits::{MAX_JOB_NODES, MAX_LIST_BYTES},
    offer::{Offer, Task},
};
use crate::{
    hostlist::Name,
    inventory::Gres,
    job::{
        Job, Omission, Request, Resources, Share,
        placement::{Demand, Fit, FreeResources, NodeClass, NodeRequest, When},
    },
    time::UnixSeconds,
    wiki::record::feature,
};

/// How many nodes one reply may look at to find the shapes that fit now. After that, a job gets its best shape.
const SEARCH_BUDGET: usize = 10_000_000;

type Decision<'a> = Result<Rc<Offer<'a>>, Omission>;

/// Makes the offers of one reply. Jobs with equal requests share one.
pub(super) struct Offers<'r, 'a> {
    free_resources: &'r FreeResources<'a>,
    vocabulary: &'r Vocabulary,
    caps: &'r CpuCaps<'a>,
    now: UnixSeconds,
    /// The most tasks that Maui can name in one STARTJOB.
    max_tasks: u64,
    made: HashMap<(&'a Request, Option<u64>, bool), Decision<'a>>,
    budget: usize,
}

impl<'r, 'a> Offers<'r, 'a> {
    pub fn new(
        free_resources: &'r FreeResources<'a>,
        vocabulary: &'r Vocabulary,
        caps: &'r CpuCaps<'a>,
        now: UnixSeconds,
    ) -> Self {
        let longest_name = free_resources
            .all()
            .map(|(_, room)| room.name.len())
            .max()
            .unwrap_or(0);
        Self {
            free_resources,
            vocabulary,
            caps,
            now,
            max_tasks: MAX_JOB_NODES.min((MAX_LIST_BYTES / (longest_name + 1)) as u64),
            made: HashMap::default(),
            budget: SEARCH_BUDGET,
        }
    }

    /// Maui cannot unlearn a list of hosts, so a job that `had_hosts` is always given one.
    pub fn of(&mut self, job: &'a Job, had_hosts: bool) -> Decision<'a> {
        let key = (&*job.request, job.limit_seconds, had_hosts);
        if let Some(decision) = self.made.get(&key) {
            return decision.clone();
        }

        let decision = self.choose(job, had_hosts).map(Rc::new);
        self.made.insert(key, decision.clone());
        decision
    }

    /// The first shape that has room now, or else the first that Maui can reserve nodes for.
    fn choose(&mut self, job: &'a Job, had_hosts: bool) -> Result<Offer<'a>, Omission> {
        let demands = Demand::of(job, self.free_resources.jobs, self.now);
        let mut shapes = Vec::new();
        let mut omission = Omission::NoRoom;
        for demand in &demands {
            let elastic = self
                .elastic(demand)
                .filter(|offer| !had_hosts && self.has_room(demand, offer, When::Empty));
            if let Some(offer) = elastic {
                shapes.push((demand, Shape::Elastic(offer.into())));
                continue;
            }
            for nodes in self.free_resources.node_counts(demand) {
                if nodes > self.max_tasks {
                    omission = Omission::TooLarge;
                    continue;
                }
                let sizes = self.node_sizes(demand, nodes).into_iter().map(Some);
                for size in sizes.chain([None]) {
                    shapes.push((demand, Shape::Nodes { nodes, size }));
                }
            }
        }

        if shapes.len() > 1 {
            for (demand, shape) in &shapes {
                if self.budget == 0 {
                    break;
                }
                if let Some(offer) = self.in_shape(demand, shape, had_hosts, When::Now) {
                    return Ok(offer);
                }
                let searched = self
                    .free_resources
                    .kinds
                    .iter()
                    .map(|kind| kind.free_resources.len())
                    .sum();
                self.budget = self.budget.saturating_sub(searched);
            }
        }

        let reservable = shapes
            .iter()
            .find_map(|(demand, shape)| self.in_shape(demand, shape, had_hosts, When::Empty));
        let uneven = || demands.iter().find_map(|demand| self.uneven(demand));
        reservable.or_else(uneven).ok_or(omission)
    }

    /// Maui counts one number of CPUs for all of a job's tasks. So a job that takes whole nodes is first offered on nodes
    /// of each one size, and only then on any.
    fn node_sizes(&self, demand: &Demand<'_>, nodes: u64) -> BTreeSet<u64> {
        if !demand.takes_whole_nodes() {
            return BTreeSet::new();
        }

        let holds = |kind: &&NodeClass<'_>| {
            demand.admits(kind) && demand.fit(kind, demand.node_request(nodes)).is_some()
        };
        let mut sizes: BTreeSet<_> = self
            .free_resources
            .kinds
            .iter()
            .filter(holds)
            .map(|kind| kind.cpus)
            .collect();
        if sizes.len() == 1 {
            sizes.clear();
        }
        sizes
    }

    fn in_shape(
        &self,
        demand: &Demand<'a>,
        shape: &Shape<'a>,
        had_hosts: bool,
        when: When,
    ) -> Option<Offer<'a>> {
        match *shape {
            Shape::Elastic(ref offer) => self
                .has_room(demand, offer, when)
                .then(|| Offer::clone(offer)),
            Shape::Nodes { nodes, size } => self.per_node(demand, nodes, size, had_hosts, when),
        }
    }

    /// The elastic form, if the job's cost is in proportion to its tasks and Maui can tell its nodes by itself.
    fn elastic(&self, demand: &Demand<'a>) -> Option<Offer<'a>> {
        let request = demand.request;
        let is_free_to_spread = demand.min_nodes() == 1
            && !(request.spread
                || request.overcommit
                || request.tasks_follow_nodes && request.tasks > 1)
            && request
                .tasks_per_node
                .or(request.tasks_per_socket)
                .is_none()
            && request.gres_per_job.is_empty();
        if !is_free_to_spread {
            return None;
        }

        let mut kinds = self
            .free_resources
            .kinds
            .iter()
            .filter(|kind| demand.admits(kind));
        let mut units = kinds
            .by_ref()
            .filter(|kind| demand.fit(kind, node_request(1)).is_some());
        let (tasks_each, fit) = unit(demand, units.next()?)?;
        let is_alike = |kind| {
            unit(demand, kind).is_some_and(|(tasks, other)| {
                tasks == tasks_each && other.resources == fit.resources
            })
        };
        if !units.all(is_alike) {
            return None;
        }

        let tasks = request.tasks.div_ceil(tasks_each);
        let offer = self.offer(demand, &[fit], tasks, false);
        let is_allowed = tasks <= demand.max_nodes().min(self.max_tasks);
        (is_allowed && !self.needs_hosts(demand, &offer, node_request(tasks_each))).then_some(offer)
    }

    /// Whether the nodes have room for all the tasks of an elastic offer.
    fn has_room(&self, demand: &Demand<'_>, offer: &Offer<'_>, when: When) -> bool {
        let mut missing = offer.tasks;
        self.free_resources
            .fitting(demand, node_request(1), when)
            .any(|(kind, room)| {
                missing = missing.saturating_sub(offer.tasks_fitting(kind, room, when));
                missing == 0
            })
    }

    fn per_node(
        &self,
        demand: &Demand<'a>,
        nodes: u64,
        size: Option<u64>,
        had_hosts: bool,
        when: When,
    ) -> Option<Offer<'a>> {
        let node_request = demand.node_request(nodes);
        let has_size = |kind: &NodeClass<'_>| size.is_none_or(|cpus| kind.cpus == cpus);
        let kinds = self
            .free_resources
            .kinds
            .iter()
            .filter(|kind| demand.admits(kind) && has_size(kind));
        let fits: Vec<_> = kinds
            .filter_map(|kind| demand.fit(kind, node_request))
            .collect();
        let fitting = |when| {
            let fitting = self.free_resources.fitting(demand, node_request, when);
            fitting.filter(move |(kind, _)| has_size(kind))
        };

        // Where the job takes all that a node has, the smallest node is its measure. Maui would take a larger one that is
        // partly in use for free.
        let mut offer = self.offer(demand, &fits, nodes, true);
        let mut has_larger_nodes = size.is_some();
        let mut smallest = |amounts: BTreeSet<u64>| {
            has_larger_nodes |= amounts.len() > 1;
            amounts.first().copied()
        };
        if fits.iter().any(|fit| fit.takes_all_cpus) {
            offer.task.cpus = smallest(fits.iter().map(|fit| fit.resources.cpus).collect())?;
            offer.task.memory_mb = 0;
        } else if fits.iter().any(|fit| fit.takes_all_memory) {
            let memory = fitting(When::Empty).map(|(_, room)| room.memory_mb);
            offer.task.memory_mb = smallest(memory.collect())?;
        }

        let usable = |when| {
            let offer = &offer;
            fitting(when).filter(move |(kind, room)| offer.tasks_fitting(kind, room, when) > 0)
        };
        let is_memory_exact = fits
            .iter()
            .all(|fit| fit.min_memory_mb <= offer.memory_needed());
        let is_exact = is_memory_exact && !has_larger_nodes;
        if is_exact && !had_hosts && !self.needs_hosts(demand, &offer, node_request) {
            usable(when).nth(nodes as usize - 1)?;
            return Some(offer);
        }

        // A busy node is listed only if Maui too can see that it is busy.
        let visibly_busy = || {
            usable(When::Empty)
                .filter(|(kind, room)| offer.tasks_fitting(kind, room, When::Now) == 0)
        };
        let busy_wanted = if when == When::Now { 0 } else { usize::MAX };
        let candidates = || usable(When::Now).chain(visibly_busy().take(busy_wanted));

        // Maui cannot be told that some hosts are a must, so a job that names nodes is given no choice.
        let named = demand.named_nodes(candidates)?;
        let mut hosts: Vec<&Name> = named.iter().map(|(_, room)| room.name).collect();
        let most = if hosts.is_empty() {
            self.max_tasks
        } else {
            nodes
        };
        let others = candidates()
            .map(|(_, room)| room.name)
            .filter(|name| !hosts.contains(name));
        let others: Vec<_> = others
            .take((most as usize).checked_sub(hosts.len())?)
            .collect();
        hosts.extend(others);

        offer.hosts = hosts;
        (offer.hosts.len() as u64 >= nodes).then_some(offer)
    }

    /// For a job that no even spread can hold: the very nodes that have room now, each named once for each of its tasks.
    fn uneven(&self, demand: &Demand<'a>) -> Option<Offer<'a>> {
        let layout = self.free_resources.place_demand(demand, When::Now)?;
        let allocation = &layout.allocation;
        let is_per_node = allocation.tasks() > self.max_tasks;
        let tasks = |share: &Share| if is_per_node { 1 } else { share.tasks.max(1) };
        let least = |amount: fn(&Resources) -> u64| {
            let each = allocation
                .iter()
                .map(|share| amount(&share.resources) / tasks(share));
            each.min()
        };

        let mut offer = self.offer(demand, &[], allocation.iter().map(tasks).sum(), is_per_node);
        offer.task = Task {
            cpus: least(|resources| resources.cpus)?.max(1),
            memory_mb: least(|resources| resources.memory_mb)?,
            swap: least(|resources| resources.gpus().saturating_mul(SWAP_PER_GPU))?,
        };
        for (_, room) in self.free_resources.all() {
            let share = allocation.binary_search_by(|share| share.node.cmp(room.name));
            let count = share.map_or(0, |index| tasks(&allocation[index]));
            offer
                .hosts
                .extend(iter::repeat_n(room.name, count as usize));
        }
        (offer.tasks <= self.max_tasks).then_some(offer)
    }

    /// An offer whose task covers what the job takes on each kind of node.
    fn offer(
        &self,
        demand: &Demand<'a>,
        fits: &[Fit<'_>],
        tasks: u64,
        is_per_node: bool,
    ) -> Offer<'a> {
        let most = |amount: fn(&Fit<'_>) -> u64| fits.iter().map(amount).max().unwrap_or(0);

        Offer {
            class: self.vocabulary.class(demand.partition),
            cpu_cap: self.caps.of_partition(demand.partition),
            features: self
                .vocabulary
                .job_features(&demand.constraint.all_of().unwrap_or_default()),
            task: Task {
                cpus: most(|fit| fit.resources.cpus),
                memory_mb: most(|fit| fit.resources.memory_mb),
                swap: most(|fit| fit.resources.gpus()).saturating_mul(SWAP_PER_GPU),
            },
            tasks,
            is_per_node,
            min_memory_mb: fits.iter().map(|fit| fit.min_memory_mb).min().unwrap_or(0),
            min_disk_mb: if self.caps.is_empty() {
                demand.request.disk_mb
            } else {
                0
            },
            hosts: Vec::new(),
        }
    }

    /// Whether Maui, going by the offer's attributes, could choose a node that the job cannot use.
    fn needs_hosts(
        &self,
        demand: &Demand<'_>,
        offer: &Offer<'_>,
        node_request: NodeRequest,
    ) -> bool {
        let names_nodes = !(demand.required.is_empty()
            && demand.excluded.is_empty()
            && demand.constraint.quotas().is_empty());
        let has_uncounted_cap = demand.rules.max_cpus_per_node.is_some() && offer.cpu_cap.is_none();
        if names_nodes || has_uncounted_cap || offer.min_disk_mb < demand.request.disk_mb {
            return true;
        }

        self.free_resources.kinds.iter().any(|kind| {
            let has_feature = |wanted: &String| {
                kind.info
                    .features
                    .iter()
                    .any(|name| feature(name).as_ref() == Some(wanted))
            };
            let maui_would_use = (offer.class.is_none() || demand.is_in_partition(kind))
                && offer.tasks_fitting(kind, &kind.best, When::Empty) > 0
                && offer.features.iter().all(has_feature);

            let is_right = || {
                demand.admits(kind)
                    && demand.ends_at <= kind.first_reserved
                    && demand.request.gres().all(|gres| is_counted(gres, kind))
                    && demand.fit(kind, node_request).is_some()
            };
            maui_would_use && !is_right()
        })
    }
}

enum Shape<'a> {
    Elastic(Box<Offer<'a>>),
    /// With a `size`, only nodes that have so many CPUs.
    Nodes {
        nodes: u64,
        size: Option<u64>,
    },
}

fn node_request(tasks: u64) -> NodeRequest {
    NodeRequest { tasks, job_gres: 0 }
}

/// The tasks that share the cores of one, and their cost, if more such groups cost as much again.
fn unit<'d>(demand: &Demand<'d>, kind: &NodeClass<'_>) -> Option<(u64, Fit<'d>)> {
    let fit = demand.fit(kind, node_request(1))?;
    if fit.takes_all_cpus || fit.takes_all_memory {
        return None;
    }

    let cost = |tasks| {
        demand
            .fit(kind, node_request(tasks))
            .map(|fit| fit.resources)
    };
    let sharing = (2..=kind.threads_per_core)
        .take_while(|&tasks| cost(tasks).as_ref() == Some(&fit.resources));
    let tasks_each = sharing.last().unwrap_or(1);

    let mut expected = fit.resources.clone();
    for groups in 2..=demand.request.tasks.div_ceil(tasks_each).min(3) {
        expected.add(&fit.resources);
        let is_as_expected = match cost(groups * tasks_each) {
            Some(actual) => actual == expected,
            None => expected.cpus > kind.cpus || expected.gpus() > kind.gpus(),
        };
        if !is_as_expected {
            return None;
        }
    }
    Some((tasks_each, fit))
}

/// Whether the swap of this kind of node counts exactly the resource that is wanted.
fn is_counted(wanted: &Gres, kind: &NodeClass<'_>) -> bool {
    wanted.name == Gres::GPU
        && Gres::total(&kind.info.gres, Gres::GPU, wanted.kind.as_deref()) == kind.gpus()
}
