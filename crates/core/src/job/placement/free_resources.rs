//! What each node has, and what of it is free.

use foldhash::HashMap;

use crate::{
    hostlist::{Name, sorted_names},
    inventory::{Gres, Info, Node},
    job::{Granularity, Job, JobList, Phase, Reservation, Resources},
    time::UnixSeconds,
};

/// Whether to count on the room that a node has now, or on what it will have once it is empty.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum When {
    Now,
    Empty,
}

/// The nodes that are in service, grouped so that a job's needs are worked out once for all nodes of a kind.
#[derive(Debug)]
pub struct FreeResources<'a> {
    pub jobs: &'a JobList,
    pub kinds: Vec<NodeClass<'a>>,
}

/// Nodes that differ only in their memory, their disk and their use.
#[derive(Debug)]
pub struct NodeClass<'a> {
    /// The description of one of the nodes.
    pub info: &'a Info,
    pub cpus: u64,
    pub sockets: u64,
    pub threads_per_core: u64,
    /// In natural order.
    pub free_resources: Vec<Room<'a>>,
    /// The positions there of the nodes that have a free CPU, which on a busy cluster are few.
    not_full: Vec<usize>,
    /// For each resource, the most that any of the nodes has. What does not fit here fits none of them.
    pub best: Room<'a>,
    /// When the first reservation that takes any of the nodes begins.
    pub first_reserved: UnixSeconds,
}

#[derive(Debug, Clone)]
pub struct Room<'a> {
    pub name: &'a Name,
    /// A node whose memory or disk is not known has as much as any job wants.
    pub memory_mb: u64,
    pub disk_mb: u64,
    pub free_cpus: u64,
    pub free_memory_mb: u64,
    /// One count for each of the node's generic resources, in their order.
    pub free_gres: Vec<u64>,
    /// When the first reservation that takes the node begins.
    pub reserved_from: UnixSeconds,
    /// The CPUs that jobs hold, for each partition that limits them.
    capped_use: Vec<(&'a str, u64)>,
}

/// What jobs hold on one node, and when it is reserved.
#[derive(Default)]
struct Use<'a> {
    resources: Resources,
    has_exclusive_job: bool,
    capped: Vec<(&'a str, u64)>,
    reserved_from: Option<UnixSeconds>,
}

impl<'a> FreeResources<'a> {
    /// `nodes` are the back end's nodes, in natural order.
    ///
    /// A node's use is the larger of what the inventory says and what its jobs add up to. So a start counts from the
    /// moment that it is accepted, and never counts twice.
    pub fn new(nodes: impl IntoIterator<Item = &'a Node>, jobs: &'a JobList) -> Self {
        let nodes = in_service(nodes);
        let uses = uses(&nodes, jobs, |_| true, |_| true);

        let free_resources = nodes.iter().zip(uses).map(|(node, in_use)| {
            let mut room = Room::new(node, in_use);
            room.limit_to_inventory(&node.info);
            (*node, room)
        });
        Self::grouped(free_resources, jobs)
    }

    /// The room that is left once the jobs that must end by `time` have ended, and the reservations that end by
    /// `reserved_until` are over.
    pub(super) fn later(
        nodes: &[&'a Node],
        jobs: &'a JobList,
        time: UnixSeconds,
        reserved_until: UnixSeconds,
    ) -> Self {
        let nodes = in_service(nodes.iter().copied());
        let still_runs = |job: &Job| job.latest_end() > Some(time);
        let still_stands = |reservation: &Reservation| reservation.ends_at > reserved_until;
        let uses = uses(&nodes, jobs, still_runs, still_stands);

        let free_resources = nodes.iter().zip(uses);
        Self::grouped(
            free_resources.map(|(node, in_use)| (*node, Room::new(node, in_use))),
            jobs,
        )
    }

    fn grouped(
        free_resources: impl Iterator<Item = (&'a Node, Room<'a>)>,
        jobs: &'a JobList,
    ) -> Self {
        let mut kinds: Vec<NodeClass<'a>> = Vec::new();
        let mut indexes = HashMap::default();
        for (node, room) in free_resources {
            let info = &*node.info;
            let processors = (info.cpus, info.sockets, info.threads_per_core);
            let key = (&info.partitions, &info.features, &info.gres, processors);
            let index = *indexes.entry(key).or_insert(kinds.len());
            if index == kinds.len() {
                kinds.push(NodeClass {
                    info,
                    cpus: info.cpus.unwrap_or(0),
                    sockets: info.sockets.unwrap_or(1).max(1),
                    threads_per_core: info.threads_per_core.unwrap_or(1).max(1),
                    free_resources: Vec::new(),
                    not_full: Vec::new(),
                    first_reserved: room.reserved_from,
                    best: Room {
                        capped_use: Vec::new(),
                        ..room.clone()
                    },
                });
            }
            kinds[index].add(room);
        }
        Self { jobs, kinds }
    }

    /// Every node, kind by kind.
    pub fn all(&self) -> impl Iterator<Item = (&NodeClass<'a>, &Room<'a>)> {
        self.kinds
            .iter()
            .flat_map(|kind| kind.free_resources.iter().map(move |room| (kind, room)))
    }
}

fn in_service<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Vec<&'a Node> {
    let usable = nodes.into_iter().filter(|node| node.info.is_usable());
    usable.collect()
}

/// The use of each of `nodes`, in their order, by the jobs and the reservations that count.
fn uses<'a>(
    nodes: &[&Node],
    jobs: &'a JobList,
    job_counts: impl Fn(&Job) -> bool,
    reservation_counts: impl Fn(&Reservation) -> bool,
) -> Vec<Use<'a>> {
    let indexes: HashMap<&Name, usize> = nodes.iter().map(|node| &node.name).zip(0..).collect();
    let mut uses: Vec<Use<'a>> = nodes.iter().map(|_| Use::default()).collect();

    // A completing job gives its nodes back one by one, so only the inventory knows what it still holds.
    let running = jobs.active().filter(|job| {
        matches!(
            job.phase,
            Phase::Starting | Phase::Running | Phase::Suspended
        )
    });
    for job in running.filter(|job| job_counts(job)) {
        let rules = jobs.site.partition(job.partition());
        let is_capped = rules.max_cpus_per_node.is_some();
        let is_exclusive = job.request.exclusive || rules.granularity == Granularity::Node;
        for share in job.allocation.iter() {
            let Some(&index) = indexes.get(&share.node) else {
                continue;
            };
            if job.phase == Phase::Suspended {
                // A suspended job gives up its CPUs, and keeps the rest.
                uses[index].resources.add(&Resources {
                    cpus: 0,
                    ..share.resources.clone()
                });
                continue;
            }
            uses[index].resources.add(&share.resources);

            // No other job gets the rest of a core.
            let threads = nodes[index].info.threads_per_core.unwrap_or(1).max(1);
            let cpus = &mut uses[index].resources.cpus;
            *cpus = cpus.div_ceil(threads).saturating_mul(threads);
            uses[index].has_exclusive_job |= is_exclusive;
            if is_capped {
                uses[index]
                    .capped
                    .push((job.partition(), share.resources.cpus));
            }
        }
    }

    for (name, rules) in &jobs.site.partitions {
        let holds_cpus = |node: &Use<'_>| node.capped.iter().any(|(own, _)| own == name);
        let is_capped = rules.caps_others_while_idle && rules.max_cpus_per_node.is_some();
        if is_capped && !uses.iter().any(holds_cpus) {
            for node in &mut uses {
                node.capped.push((name, node.resources.cpus));
            }
        }
    }

    for reservation in jobs
        .reservations
        .iter()
        .filter(|reservation| reservation.takes_whole_nodes && reservation_counts(reservation))
    {
        for &index in sorted_names(&reservation.nodes)
            .iter()
            .filter_map(|name| indexes.get(name))
        {
            let from = uses[index]
                .reserved_from
                .get_or_insert(reservation.starts_at);
            *from = reservation.starts_at.min(*from);
        }
    }
    uses
}

impl<'a> Room<'a> {
    fn new(node: &'a Node, in_use: Use<'a>) -> Self {
        let info = &node.info;
        let memory_mb = info.memory_mb.unwrap_or(u64::MAX);

        let free_cpus = if in_use.has_exclusive_job {
            0
        } else {
            info.cpus.unwrap_or(0).saturating_sub(in_use.resources.cpus)
        };

        Self {
            name: &node.name,
            memory_mb,
            disk_mb: info.disk_mb.unwrap_or(u64::MAX),
            free_cpus,
            free_memory_mb: memory_mb.saturating_sub(in_use.resources.memory_mb),
            free_gres: gres_left(&info.gres, &in_use.resources.gres),
            reserved_from: in_use.reserved_from.unwrap_or(UnixSeconds(i64::MAX)),
            capped_use: in_use.capped,
        }
    }

    fn limit_to_inventory(&mut self, info: &Info) {
        self.free_cpus = self.free_cpus.min(info.free_cpus().unwrap_or(0));
        self.free_memory_mb = self
            .free_memory_mb
            .min(info.free_memory_mb().unwrap_or(u64::MAX));
        for (free, gres) in self.free_gres.iter_mut().zip(&info.gres) {
            *free = info.free_gres(&gres.name, gres.kind.as_deref()).min(*free);
        }
    }

    fn grow_to(&mut self, other: &Self) {
        self.memory_mb = self.memory_mb.max(other.memory_mb);
        self.disk_mb = self.disk_mb.max(other.disk_mb);
        self.reserved_from = self.reserved_from.max(other.reserved_from);
        self.free_cpus = self.free_cpus.max(other.free_cpus);
        self.free_memory_mb = self.free_memory_mb.max(other.free_memory_mb);
        for (own, other) in self.free_gres.iter_mut().zip(&other.free_gres) {
            *own = (*own).max(*other);
        }
    }

    /// What the jobs of a partition hold here, if the partition limits that.
    pub fn cpus_held_by(&self, partition: &str) -> u64 {
        let held = self
            .capped_use
            .iter()
            .filter(|(name, _)| *name == partition);
        held.map(|(_, cpus)| cpus).sum()
    }
}

/// What remains of each of a node's resources. Use that names no type is charged to the types in order.
fn gres_left(configured: &[Gres], used: &[Gres]) -> Vec<u64> {
    let mut left: Vec<u64> = configured.iter().map(|gres| gres.count).collect();
    let typed = used.iter().filter(|gres| gres.kind.is_some());
    let untyped = used.iter().filter(|gres| gres.kind.is_none());

    for used in typed.chain(untyped) {
        let mut uncharged = used.count;
        for (gres, left) in configured.iter().zip(&mut left) {
            if answers(gres, used) {
                let charge = uncharged.min(*left);
                *left -= charge;
                uncharged -= charge;
            }
        }
    }
    left
}

/// Whether a node's resource is of the sort that is wanted.
fn answers(configured: &Gres, wanted: &Gres) -> bool {
    configured.name == wanted.name && (wanted.kind.is_none() || wanted.kind == configured.kind)
}

impl<'a> NodeClass<'a> {
    fn add(&mut self, room: Room<'a>) {
        self.best.grow_to(&room);
        self.first_reserved = room.reserved_from.min(self.first_reserved);
        if room.free_cpus > 0 {
            self.not_full.push(self.free_resources.len());
        }
        self.free_resources.push(room);
    }

    /// The nodes that a job's part fits, in natural order.
    pub(super) fn fitting(&self, fit: Fit<'_>, when: When) -> impl Iterator<Item = &Room<'a>> {
        let (all, not_full) = match when {
            When::Now if fit.resources.cpus > 0 => (&[][..], &self.not_full[..]),
            _ => (&self.free_resources[..], &[][..]),
        };
        let not_full = not_full.iter().map(|&at| &self.free_resources[at]);
        let candidates = all.iter().chain(not_full);
        candidates.filter(move |room| fit.fits(room, when))
    }

    pub fn gpus(&self) -> u64 {
        Gres::total(&self.info.gres, Gres::GPU, None)
    }

    pub fn free_gpus(&self, room: &Room<'_>) -> u64 {
        let counts = self.info.gres.iter().zip(&room.free_gres);
        let gpus = counts.filter(|(gres, _)| gres.name == Gres::GPU);
        gpus.map(|(_, free)| *free).fold(0, u64::saturating_add)
    }

    /// The positions, among these nodes' resources, of those that answer a request.
    pub(super) fn positions_of(&self, wanted: &Gres) -> Vec<usize> {
        let all = self.info.gres.iter().enumerate();
        let answering = all.filter(|(_, gres)| answers(gres, wanted));
        answering.map(|(position, _)| position).collect()
    }
}

/// What a part of a job needs of a node of one kind, in a form that is quick to compare with many nodes.
#[derive(Debug, Clone)]
pub struct Fit<'a> {
    /// What the job takes. Where it takes all of a node's memory, the memory here is 0.
    pub resources: Resources,
    pub takes_all_cpus: bool,
    pub takes_all_memory: bool,
    /// The memory that the node must have, even where the site sets none aside.
    pub min_memory_mb: u64,
    pub(super) disk_mb: u64,
    pub(super) ends_at: UnixSeconds,
    /// For each generic resource, the positions that answer it, and the count that is needed.
    pub(super) gres: Vec<(Vec<usize>, u64)>,
    /// The partition, if it limits its jobs' CPUs on a node, with what this job leaves of the limit.
    pub(super) cap: Option<(&'a str, u64)>,
}

impl Fit<'_> {
    /// Whether the job's part fits a node of the kind that this was made for.
    pub fn fits(&self, room: &Room<'_>, when: When) -> bool {
        let is_large_enough = room.memory_mb >= self.min_memory_mb && room.disk_mb >= self.disk_mb;
        is_large_enough
            && self.ends_at <= room.reserved_from
            && (when == When::Empty || self.fits_now(room))
    }

    fn fits_now(&self, room: &Room<'_>) -> bool {
        let has_gres = |(positions, count): &(Vec<usize>, u64)| {
            let free = positions.iter().map(|&position| room.free_gres[position]);
            free.fold(0, u64::saturating_add) >= *count
        };
        let is_under_cap = |(partition, left)| room.cpus_held_by(partition) <= left;

        room.free_cpus >= self.resources.cpus
            && room.free_memory_mb >= self.memory_on(room)
            && self.gres.iter().all(has_gres)
            && self.cap.is_none_or(is_under_cap)
    }

    /// The memory that the job sets aside on this node.
    pub fn memory_on(&self, room: &Room<'_>) -> u64 {
        if self.takes_all_memory {
            room.memory_mb
        } else {
            self.resources.memory_mb
        }
    }
}
