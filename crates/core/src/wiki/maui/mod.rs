//! Nodes and jobs in Maui's terms.
//!
//! Maui counts only CPUs, memory, swap and disk, each for a task, and it copies what it reads without checking the size.
//! So GPUs are put to it as swap, a limit on CPUs as disk, each job as tasks whose cost it can count, and nothing that it has no room for.

mod active;
mod caps;
mod jobs;
mod limits;
mod occupancy;
mod offer;
mod places;
mod record;
mod shapes;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, sync::Arc};

use caps::CpuCaps;
pub use jobs::JobReply;
pub use limits::{Excess, Limits};
pub(super) use limits::{Vocabulary, short_word};
pub use occupancy::Occupancy;

use super::{
    Dialect,
    nodes::{Free, Level, Printer, Style},
};
use crate::{
    hostlist::{Hostlist, Name},
    inventory::{Memo, Node, State},
    job::{JobList, placement::FreeResources},
};

const SWAP_PER_GPU: u64 = 100;
/// Maui starts nothing on a node that has less than 10 MB of swap free.
const SPARE_SWAP: u64 = 50;

/// The part of a cluster that Maui has room for.
pub struct View<'a> {
    /// In natural order.
    nodes: Vec<&'a Node>,
    vocabulary: Vocabulary,
    hidden_partitions: &'a [String],
    limits: Limits,
    vacated: BTreeSet<Name>,
    /// How much of each sort does not fit, which is mostly none.
    pub left_out: Vec<(Excess, usize)>,
}

/// The records of a GETNODES reply.
pub struct NodeReply {
    pub records: String,
    pub count: usize,
    pub left_out: Vec<(Excess, usize)>,
}

impl<'a> View<'a> {
    /// `nodes` are those that a scheduler may be told of, in natural order.
    pub fn new(
        nodes: impl Iterator<Item = &'a Node>,
        hidden_partitions: &'a [String],
        limits: Limits,
    ) -> Self {
        let printer = printer(Level::Full, hidden_partitions);
        let mut listed = nodes.filter(|node| printer.lists(&node.info));
        let nodes: Vec<_> = listed.by_ref().take(limits.nodes).collect();

        let mut descriptions = Memo::default();
        for node in &nodes {
            descriptions.get(&node.info, |_| ());
        }
        let descriptions: Vec<_> = descriptions
            .into_values()
            .into_iter()
            .map(|(info, ())| info)
            .collect();
        let (vocabulary, mut left_out) = Vocabulary::of(&descriptions, hidden_partitions);

        left_out.push((Excess::Nodes, listed.count()));
        Self {
            nodes,
            vocabulary,
            hidden_partitions,
            limits,
            vacated: BTreeSet::new(),
            left_out,
        }
    }

    /// Maui must give up what it expects of these nodes. See [`Occupancy`].
    pub fn with_vacated(self, vacated: BTreeSet<Name>) -> Self {
        Self { vacated, ..self }
    }

    /// The records of all nodes, or of the named ones. `jobs` is `None` where the gateway has no back end.
    ///
    /// With a back end, all nodes come last first. Maui's MINRESOURCE then fills them in the order that Slurm does.
    pub fn nodes(
        &self,
        named: Option<&Hostlist>,
        level: Level,
        jobs: Option<&JobList>,
    ) -> NodeReply {
        let named = named.map(Hostlist::sorted);
        let is_named = |node: &&Node| {
            named
                .as_ref()
                .is_none_or(|names| names.binary_search(&node.name).is_ok())
        };
        let mut nodes: Vec<&Node> = self.nodes.iter().copied().filter(is_named).collect();

        let free_resources = jobs.map(|jobs| FreeResources::new(nodes.iter().copied(), jobs));
        let free_resources = free_resources.iter().flat_map(FreeResources::all);
        let free_resources: foldhash::HashMap<_, _> = free_resources
            .map(|(kind, room)| (room.name, (kind, room)))
            .collect();
        if jobs.is_some() && named.is_none() {
            nodes.reverse();
        }

        let caps = jobs
            .map(|jobs| CpuCaps::of(&self.nodes, &jobs.site))
            .unwrap_or_default();
        let printer = printer(level, self.hidden_partitions);
        let mut reply = NodeReply {
            records: String::new(),
            count: 0,
            left_out: self.left_out.clone(),
        };
        let mut unlisted = nodes.len();
        let mut fields_by_use = foldhash::HashMap::default();
        for node in &nodes {
            let mut free = Free::of(&node.info);
            if let Some((kind, room)) = free_resources.get(&node.name) {
                free.cpus = Some(room.free_cpus);
                free.memory_mb = node.info.memory_mb.map(|_| room.free_memory_mb);
                free.has_jobs = room.free_cpus < kind.cpus;
                free.swap = (kind.gpus() > 0)
                    .then(|| (node_swap(kind.gpus()), node_swap(kind.free_gpus(room))));
                free.disk = caps.disk(node, room);
            }

            let fields = fields_by_use
                .entry((Arc::as_ptr(&node.info), free))
                .or_insert_with(|| printer.limited_fields(&node.info, &free, &self.vocabulary));

            let length = reply.records.len();
            let mut count = 0;
            let mut add_record = |fields: &str| {
                printer.record(&mut reply.records, &node.name, fields, node.gauges.load);
                count += 1;
            };
            if self.needs_reset(node, &free) {
                // Maui expects the first state that it reads after Draining, and takes on a record's last.
                add_record(&format!("{fields}STATE=Draining;"));
                add_record(&format!("STATE=Running;{fields}"));
            } else {
                add_record(fields);
            }

            if reply.records.len() > self.limits.reply_bytes() {
                reply.records.truncate(length);
                break;
            }
            reply.count += count;
            unlisted -= 1;
        }

        reply.left_out.push((Excess::NodeBytes, unlisted));
        reply
    }

    /// Maui resets by itself a node that is empty, or that comes back into service.
    fn needs_reset(&self, node: &Node, free: &Free) -> bool {
        self.vacated.contains(&node.name)
            && match node.info.state() {
                State::Idle => free.has_jobs,
                state => matches!(state, State::Running | State::Busy),
            }
    }
}

fn printer(level: Level, hidden_partitions: &[String]) -> Printer<'_> {
    Printer {
        style: Style::Wiki(Dialect::Maui),
        level,
        hidden_partitions,
    }
}

fn node_swap(gpus: u64) -> u64 {
    gpus.saturating_mul(SWAP_PER_GPU).saturating_add(SPARE_SWAP)
}
