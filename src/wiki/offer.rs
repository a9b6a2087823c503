//! How a pending job is put to Maui, which has no attribute for some of what Slurm's jobs ask for.

use foldhash::HashMap;

use crate::{
    hostlist::Name,
    inventory::Snapshot,
    job::{Job, Needs, TaskList},
};

/// Maui reads a record into 64 KiB, and holds this many nodes for one job.
const MAX_CHOICE_BYTES: usize = 32_000;
const MAX_CHOICE_NODES: usize = 1000;

#[derive(Debug, PartialEq)]
pub(super) enum Offer {
    AsAsked,
    /// As this many tasks, each of which takes a node.
    WholeNodes(u64),
    /// Only on these places.
    Among(TaskList),
    /// Not until there is room.
    Withheld,
}

/// Looks through the nodes once for all the jobs that have the same needs.
pub(super) struct Offers<'a> {
    nodes: &'a Snapshot,
    rooms: HashMap<Needs<'a>, Vec<(&'a Name, u64)>>,
    smallest: HashMap<Needs<'a>, Option<u64>>,
}

impl<'a> Offers<'a> {
    pub fn new(nodes: &'a Snapshot) -> Self {
        Self { nodes, rooms: HashMap::default(), smallest: HashMap::default() }
    }

    pub fn of(&mut self, job: &'a Job) -> Offer {
        let needs = Needs::of(job);
        if !needs.are_special() {
            if !needs.are_whole_nodes() {
                return Offer::AsAsked;
            }
            let smallest = self.smallest.entry(needs.clone()).or_insert_with(|| needs.smallest_node(self.nodes));
            if let Some(count) = smallest.and_then(|each| node_count(job, each)) {
                return Offer::WholeNodes(count);
            }
        }
        if !job.shape.required_nodes.is_empty() {
            return Offer::AsAsked;
        }
        let room = self.rooms.entry(needs).or_insert_with_key(|needs| needs.room(self.nodes));
        choice(job, room).map_or(Offer::Withheld, Offer::Among)
    }
}

/// How many nodes the job takes if each holds `each` tasks, where its request allows that many.
fn node_count(job: &Job, each: u64) -> Option<u64> {
    let (least, most) = job.shape.nodes.unwrap_or((1, u64::MAX));
    let needed = job.shape.tasks.div_ceil(job.shape.tasks_per_node.unwrap_or(each).min(each));
    Some(needed.max(least).max(job.shape.required().len() as u64)).filter(|count| *count <= most.min(job.shape.tasks))
}

/// The places that have room for some of the job now. `None` if they are too few.
fn choice(job: &Job, room: &[(&Name, u64)]) -> Option<TaskList> {
    let (least_nodes, most_nodes) = job.shape.nodes.unwrap_or((1, u64::MAX));
    let most_each = job.shape.tasks_per_node.unwrap_or(job.shape.tasks.saturating_sub(least_nodes).saturating_add(1));
    let least_each = job.shape.tasks_per_node.unwrap_or(job.shape.tasks / most_nodes.max(1));
    let (mut places, mut bytes) = (Vec::new(), 0usize);
    for (name, tasks) in room.iter().filter(|(_, tasks)| *tasks >= least_each).take(MAX_CHOICE_NODES) {
        let tasks = (*tasks).min(most_each);
        bytes = bytes.saturating_add((name.len() + 1).saturating_mul(tasks as usize));
        if bytes > MAX_CHOICE_BYTES {
            break;
        }
        places.push((Name::clone(name), tasks));
    }
    let places = TaskList::new(places);
    (places.tasks() >= job.shape.tasks && places.len() as u64 >= least_nodes).then_some(places)
}
