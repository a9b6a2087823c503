//! One node's resources, and which job holds which.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use wikigate_core::{
    inventory::{Base, Flags, Gres, GresList, Info, Node, Owner},
    job::{JobId, Resources},
};

/// More than any machine has. They bound the work for a node with an absurd description.
const MAX_CPUS: u64 = 1 << 16;
const MAX_GPUS: u32 = 1024;

/// What one job holds on one node.
#[derive(Debug, Clone, Default)]
pub(crate) struct Grant {
    /// A suspended job has no CPUs here.
    pub resources: Resources,
    pub cpus: Vec<Range<u32>>,
    pub gpus: Vec<u32>,
}

#[derive(Clone)]
pub(crate) struct Account {
    /// The node as placement sees it: in service, and with the use that its grants add up to.
    pub node: Node,
    grants: BTreeMap<JobId, Grant>,
}

/// Whether an agent has ever reported on the node.
pub fn has_agent(info: &Info) -> bool {
    info.owner == Owner::Agent
}

/// Writes a node's use into its description.
pub fn show_usage(info: &mut Info, used: &Resources) {
    info.cpus_allocated = Some(used.cpus);
    info.memory_allocated_mb = Some(used.memory_mb);
    // The names come from the node's own list, so they make a valid one.
    info.gres_allocated = GresList::new(used.gres.clone())
        .ok()
        .filter(|_| !info.gres.is_empty());
    info.base = base(info, used);
}

/// Whether a node's description has this use already.
pub(super) fn shows_usage(info: &Info, used: &Resources) -> bool {
    info.cpus_allocated.unwrap_or(0) == used.cpus
        && info.memory_allocated_mb.unwrap_or(0) == used.memory_mb
        && info.gres_allocated.as_deref().unwrap_or_default() == used.gres
        && base(info, used) == info.base
}

fn base(info: &Info, used: &Resources) -> Base {
    match used.cpus {
        _ if !matches!(info.base, Base::Idle | Base::Running | Base::Busy) => info.base,
        0 => Base::Idle,
        cpus if Some(cpus) < info.cpus => Base::Running,
        _ => Base::Busy,
    }
}

impl Account {
    pub(super) fn new(node: Node) -> Self {
        Self {
            node,
            grants: BTreeMap::new(),
        }
    }

    pub(super) fn describe(&mut self, info: &Arc<Info>) {
        self.node.info = info.clone();
        if !info.is_usable() {
            let info = Arc::make_mut(&mut self.node.info);
            info.base = Base::Idle;
            info.flags = Flags::default();
        }
        self.add_up();
    }

    pub(super) fn set_grant(&mut self, job: JobId, grant: Option<Grant>) {
        match grant {
            Some(grant) => self.grants.insert(job, grant),
            None => self.grants.remove(&job),
        };
        self.add_up();
    }

    /// The account as it will be once some jobs have gone.
    pub fn without(&self, is_gone: impl Fn(JobId) -> bool) -> Self {
        let mut account = self.clone();
        account.grants.retain(|&job, _| !is_gone(job));
        account.add_up();
        account
    }

    pub fn jobs(&self) -> impl Iterator<Item = JobId> {
        self.grants.keys().copied()
    }

    pub fn usage(&self) -> Resources {
        let mut used = Resources::default();
        for grant in self.grants.values() {
            used.add(&grant.resources);
        }
        used
    }

    pub fn free_cpus(&self) -> u64 {
        self.node.info.free_cpus().unwrap_or(0)
    }

    /// The lowest free CPU numbers. The caller has checked that there are so many.
    pub fn choose_cpus(&self, count: u64) -> Vec<Range<u32>> {
        let all = self.node.info.cpus.unwrap_or(0).min(MAX_CPUS) as u32;
        let mut taken: Vec<_> = self.grants.values().flat_map(|grant| &grant.cpus).collect();
        taken.sort_unstable_by_key(|range| range.start);

        let mut chosen = Vec::new();
        let mut missing = count.min(MAX_CPUS) as u32;
        let mut next = 0;
        for range in taken.into_iter().chain([&(all..all)]) {
            let gap = range.start.min(all).saturating_sub(next).min(missing);
            if gap > 0 {
                chosen.push(next..next + gap);
                missing -= gap;
            }
            next = next.max(range.end);
        }
        chosen
    }

    /// Picks free GPUs, and writes their real types into the resources. A node's GPUs are numbered
    /// in the order of its `gres`. `None` if too few are free.
    pub fn choose_gpus(&self, resources: &mut Resources) -> Option<Vec<u32>> {
        let is_taken = |number| {
            self.grants
                .values()
                .any(|grant| grant.gpus.contains(&number))
        };

        // Requests for a type choose first, so that one for any type does not take their GPUs.
        let gpus = resources.gres.extract_if(.., |gres| gres.name == Gres::GPU);
        let mut wanted: Vec<_> = gpus.collect();
        wanted.sort_by_key(|gres| gres.kind.is_none());

        let mut chosen = Vec::new();
        for request in wanted {
            for _ in 0..request.count {
                let (number, gpu) = numbered_gpus(&self.node.info).find(|&(number, gpu)| {
                    let has_type = request.kind.is_none() || request.kind == gpu.kind;
                    has_type && !is_taken(number) && !chosen.contains(&number)
                })?;

                chosen.push(number);
                let one = Gres {
                    count: 1,
                    ..gpu.clone()
                };
                resources.add_gres(&[one], 1);
            }
        }
        chosen.sort_unstable();
        Some(chosen)
    }

    fn add_up(&mut self) {
        let used = self.usage();
        if !shows_usage(&self.node.info, &used) {
            show_usage(Arc::make_mut(&mut self.node.info), &used);
        }
    }
}

fn numbered_gpus(info: &Info) -> impl Iterator<Item = (u32, &Gres)> {
    let kinds = info.gres.iter().filter(|gres| gres.name == Gres::GPU);
    (0..MAX_GPUS).zip(kinds.flat_map(|gres| (0..gres.count).map(move |_| gres)))
}
