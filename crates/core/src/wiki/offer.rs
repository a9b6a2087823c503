//! How a pending job is put to Maui, which has no attribute for some of what Slurm's jobs ask for.

use foldhash::HashMap;

use crate::{
    hostlist::Name,
    inventory::Snapshot,
    job::{Job, Needs, Shape, TaskList},
};

/// Maui reads a record into 64 KiB, and holds this many nodes for one job.
const MAX_LIST_BYTES: usize = 32_000;
const MAX_LIST_NODES: usize = 1000;
/// For all the lists of a reply. Maui refuses a reply of over 2 MiB, and then starts nothing.
const REPLY_BUDGET: usize = 1 << 20;
/// A list takes this share of what is left of half the budget. The other half is for what jobs cannot do without.
const SHARE: usize = 32;

#[derive(Debug, Default)]
pub(super) struct Offer {
    /// If set, the job is put as this many tasks, each of which takes a node.
    pub whole_nodes: Option<u64>,
    /// The `HOSTLIST`, in which Maui takes a name for one task. Empty leaves the choice to Maui.
    pub places: TaskList,
}

/// Looks through the nodes once for all the jobs that have the same needs.
pub(super) struct Offers<'a> {
    nodes: &'a Snapshot,
    rooms: HashMap<Needs<'a>, Vec<(&'a Name, u64)>>,
    smallest: HashMap<Needs<'a>, Option<u64>>,
    budget: usize,
}

impl<'a> Offers<'a> {
    pub fn new(nodes: &'a Snapshot) -> Self {
        Self {
            nodes,
            rooms: HashMap::default(),
            smallest: HashMap::default(),
            budget: REPLY_BUDGET,
        }
    }

    /// `None` withholds the job: it has no room now, or its list has none in the reply.
    pub fn of(&mut self, job: &'a Job) -> Option<Offer> {
        let (needs, required) = (Needs::of(job), job.shape.required());
        let whole_nodes = (needs.are_whole_nodes() && !needs.are_special()).then(|| {
            let smallest = self
                .smallest
                .entry(needs.clone())
                .or_insert_with(|| needs.smallest_node(self.nodes));
            node_count(job, (*smallest)?, required.len() as u64)
        });
        let places = match whole_nodes {
            Some(Some(_)) => TaskList::new(required.into_iter().map(|name| (name, 1)).collect()),
            None if !needs.are_special() => required_tasks(job, required),
            _ if !required.is_empty() => required_tasks(job, required),
            _ => {
                let room = self
                    .rooms
                    .entry(needs)
                    .or_insert_with_key(|needs| needs.room(self.nodes));
                choice(
                    job,
                    room,
                    self.budget.saturating_sub(REPLY_BUDGET / 2) / SHARE,
                )?
            }
        };
        let size = places.iter().fold(0usize, |sum, (name, tasks)| {
            sum.saturating_add(bytes(name, *tasks))
        });
        self.budget = self
            .budget
            .checked_sub(size)
            .filter(|_| size <= MAX_LIST_BYTES)?;
        Some(Offer {
            whole_nodes: whole_nodes.flatten(),
            places,
        })
    }
}

/// How many nodes the job takes if each holds `each` tasks, where its request allows that many.
fn node_count(job: &Job, each: u64, required: u64) -> Option<u64> {
    let (least, most) = job.shape.nodes.unwrap_or((1, u64::MAX));
    let needed = job
        .shape
        .tasks
        .div_ceil(job.shape.tasks_per_node.unwrap_or(each).min(each));
    Some(needed.max(least).max(required)).filter(|count| *count <= most.min(job.shape.tasks))
}

fn required_tasks(job: &Job, required: Vec<Name>) -> TaskList {
    let count = required.len() as u64;
    let has_more_nodes = job.shape.nodes.is_some_and(|(least, _)| least > count);
    let tasks = if has_more_nodes {
        job.shape.tasks_per_node.unwrap_or(1).saturating_mul(count)
    } else {
        job.shape.tasks
    };
    TaskList::shared(required.into_iter().map(|name| (name, 1)).collect(), tasks)
}

/// Places that have room now: enough for the job, and more until the list is `ample` bytes long.
fn choice(job: &Job, room: &[(&Name, u64)], ample: usize) -> Option<TaskList> {
    let Shape {
        tasks: wanted,
        nodes,
        tasks_per_node,
        ..
    } = job.shape;
    let (least_nodes, most_nodes) = nodes.unwrap_or((1, u64::MAX));
    let least_each = tasks_per_node.unwrap_or(wanted / most_nodes);
    let (mut places, mut offered, mut size) = (Vec::new(), 0u64, 0usize);
    for (place, (name, room)) in (0..).zip(
        room.iter()
            .filter(|(_, room)| *room >= least_each)
            .take(MAX_LIST_NODES),
    ) {
        // Maui fills the list from its start, so a job that wants several nodes gets an even share on each.
        let tasks = tasks_per_node
            .unwrap_or(wanted / least_nodes + u64::from(place < wanted % least_nodes))
            .min(*room);
        size = size.saturating_add(bytes(name, tasks));
        if size > ample && offered >= wanted && place >= least_nodes {
            break;
        }
        places.push((Name::clone(name), tasks));
        offered = offered.saturating_add(tasks);
    }
    (offered >= wanted && places.len() as u64 >= least_nodes).then(|| TaskList::new(places))
}

fn bytes(name: &Name, tasks: u64) -> usize {
    (name.len() + 1).saturating_mul(tasks as usize)
}
