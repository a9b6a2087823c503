//! What jobs hold on each node, down to the numbers of their GPUs.

use std::collections::BTreeSet;

use wikigate_core::{
    hostlist::Name,
    inventory::{Base, Gres, GresList, Info, Owner},
    job::{Resources, Share},
};

use crate::{Queue, Record, record::Stage};

/// Whether an agent has ever reported on the node.
pub fn has_agent(info: &Info) -> bool {
    info.owner == Owner::Agent
}

/// Whether a node's description has this use already.
pub fn shows_usage(info: &Info, used: &Resources) -> bool {
    info.cpus_allocated.unwrap_or(0) == used.cpus
        && info.memory_allocated_mb.unwrap_or(0) == used.memory_mb
        && info.gres_allocated.as_deref().unwrap_or_default() == used.gres
        && base(info, used) == info.base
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

fn base(info: &Info, used: &Resources) -> Base {
    match used.cpus {
        _ if !matches!(info.base, Base::Idle | Base::Running | Base::Busy) => info.base,
        0 => Base::Idle,
        cpus if Some(cpus) < info.cpus => Base::Running,
        _ => Base::Busy,
    }
}

impl Queue {
    pub fn usage(&self, node: &Name) -> Resources {
        self.usage_of(node, |_| true)
    }

    /// A suspended job gives up its CPUs, and keeps its memory and GPUs.
    pub(crate) fn usage_of(&self, node: &Name, counts: impl Fn(&Record) -> bool) -> Resources {
        let mut used = Resources::default();
        for run in self
            .occupants_of(node)
            .filter(|record| counts(record))
            .filter_map(Record::run)
        {
            let Some(share) = run
                .position(node)
                .and_then(|position| run.allocation.get(position))
            else {
                continue;
            };

            let cpus_before = used.cpus;
            used.add(&share.resources);
            if matches!(run.stage, Stage::Suspended { .. }) {
                used.cpus = cpus_before;
            }
        }
        used
    }

    /// Picks free GPUs for a share, and writes their real types into it. A node's GPUs are numbered
    /// in the order of its `gres`. `None` if too few are free.
    pub(crate) fn choose_gpus(&self, share: &mut Share, info: &Info) -> Option<Vec<u32>> {
        let runs = self.occupants_of(&share.node).filter_map(Record::run);
        let hosts = runs.filter_map(|run| run.hosts.get(run.position(&share.node)?));
        let mut taken: BTreeSet<u32> = hosts.flat_map(|host| host.gpus.iter().copied()).collect();

        // Requests for a type choose first, so that one for any type does not take their GPUs.
        let mut wanted: Vec<_> = share
            .resources
            .gres
            .extract_if(.., |gres| gres.name == Gres::GPU)
            .collect();
        wanted.sort_by_key(|gres| gres.kind.is_none());

        let mut chosen = Vec::new();
        for request in wanted {
            for _ in 0..request.count {
                let fits = |(number, gpu): &(u32, &Gres)| {
                    !taken.contains(number) && (request.kind.is_none() || request.kind == gpu.kind)
                };
                let (number, gpu) = numbered_gpus(info).find(fits)?;

                taken.insert(number);
                chosen.push(number);
                share.resources.add_gres(
                    &[Gres {
                        count: 1,
                        ..gpu.clone()
                    }],
                    1,
                );
            }
        }
        chosen.sort_unstable();
        Some(chosen)
    }
}

fn numbered_gpus(info: &Info) -> impl Iterator<Item = (u32, &Gres)> {
    /// More than any machine has. It bounds the work for a node with an absurd description.
    const MAX_GPUS: u32 = 1024;

    let kinds = info.gres.iter().filter(|gres| gres.name == Gres::GPU);
    (0..MAX_GPUS).zip(kinds.flat_map(|gres| (0..gres.count).map(move |_| gres)))
}
