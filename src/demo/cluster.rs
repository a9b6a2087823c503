//! The simulation's own copy of the nodes. Each runs one job at a time.

use std::collections::{BTreeMap, BTreeSet};

use wikigate_core::{
    hostlist::Name,
    inventory::{Gres, Info, Snapshot, Tally, Totals},
    job::{Allocation, Request, Resources, Share},
};
use wikigate_queue::show_usage;

#[derive(Default)]
pub(super) struct Cluster {
    /// In natural order.
    nodes: Vec<(Name, Info)>,
    /// For each partition, the indexes of the nodes on which a job could start.
    free: BTreeMap<String, BTreeSet<usize>>,
    tally: Tally,
}

impl Cluster {
    /// The nodes, without any job.
    pub fn of(snapshot: &Snapshot) -> Self {
        let mut cluster = Self::default();
        for (index, node) in snapshot.nodes().enumerate() {
            let mut info = Info::clone(&node.info);
            show_usage(&mut info, &Resources::default());
            cluster.nodes.push((node.name.clone(), info));
            cluster.count(index, true);
        }
        cluster
    }

    pub fn totals(&self) -> Totals {
        self.tally.cluster()
    }

    pub fn is_closed(&self, partition: &str) -> bool {
        self.tally.is_closed(partition)
    }

    pub fn get(&self, name: &Name) -> Option<&Info> {
        Some(&self.nodes[self.index_of(name)?].1)
    }

    /// A node that is not there is passed over.
    pub fn change(&mut self, name: &Name, change: impl FnOnce(&mut Info)) {
        if let Some(index) = self.index_of(name) {
            self.count(index, false);
            change(&mut self.nodes[index].1);
            self.count(index, true);
        }
    }

    /// Takes free nodes for a job, if there are enough. The search for them begins at `place`.
    pub fn allocate(&mut self, request: &Request, place: u64) -> Option<Allocation> {
        let wanted = request.min_nodes as usize;
        let free = self.free.get(request.partitions.first()?)?;
        let spare = free.len().checked_sub(wanted)?;

        let chosen = free.iter().skip(place as usize % (spare + 1)).take(wanted);
        let shares = chosen.map(|index| share_of(request, &self.nodes[*index]));
        let allocation = Allocation::new(shares.collect());

        self.hold(&allocation);
        Some(allocation)
    }

    pub fn hold(&mut self, allocation: &Allocation) {
        for share in allocation.iter() {
            self.change(&share.node, |info| show_usage(info, &share.resources));
        }
    }

    pub fn release(&mut self, allocation: &Allocation) {
        for node in allocation.nodes() {
            self.change(node, |info| show_usage(info, &Resources::default()));
        }
    }

    fn index_of(&self, name: &Name) -> Option<usize> {
        let found = self.nodes.binary_search_by(|(known, _)| known.cmp(name));
        found.ok()
    }

    /// Adds a node to the totals and the lists of free nodes, or takes it out.
    fn count(&mut self, index: usize, is_added: bool) {
        let (_, info) = &self.nodes[index];
        self.tally.add(info, if is_added { 1 } else { -1 });
        if !info.is_usable() || info.has_jobs() {
            return;
        }

        for partition in info
            .partitions
            .iter()
            .filter(|it| !info.closed_partitions.contains(it))
        {
            let free = self.free.entry(partition.clone()).or_default();
            match is_added {
                true => free.insert(index),
                false => free.remove(&index),
            };
        }
    }
}

fn share_of(request: &Request, (name, info): &(Name, Info)) -> Share {
    let all = request.least_resources();
    let cpus = all.cpus / request.min_nodes;

    // The node's own entry has the type of its GPUs.
    let gres = request.gres_per_node.iter().zip(info.gres.iter());
    let gres = gres.map(|(wanted, present)| Gres {
        count: wanted.count,
        ..present.clone()
    });

    Share {
        node: name.clone(),
        tasks: cpus,
        resources: Resources {
            cpus,
            memory_mb: all.memory_mb / request.min_nodes,
            gres: gres.collect(),
        },
    }
}
