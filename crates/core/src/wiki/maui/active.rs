//! A job that has nodes, as equal tasks for Maui.
//!
//! The tasks never add up to more than the job holds on a node, or Maui would leave CPUs idle. Where they add up to
//! less, the node's own record makes up the difference.

use std::iter;

use super::{
    SWAP_PER_GPU,
    limits::{MAX_JOB_NODES, MAX_LIST_BYTES, MAX_TASKS},
    offer::Task,
};
use crate::{
    hostlist::Name,
    job::{Job, Share},
};

pub(super) struct Tasks<'a> {
    pub task: Task,
    /// Each node, with its number of tasks.
    pub places: Vec<(&'a Name, u64)>,
    /// Some nodes are left out.
    pub is_cut: bool,
}

impl<'a> Tasks<'a> {
    /// The finest description whose list takes at most `room` bytes. It always has one node, if the job has any.
    pub fn of(job: &'a Job, room: usize) -> Self {
        let shares = &job.allocation[..];
        let room = room.min(MAX_LIST_BYTES);
        let common = shares
            .iter()
            .fold(0, |common, share| gcd(common, share.resources.cpus))
            .max(1);
        let smallest = shares
            .iter()
            .map(|share| share.resources.cpus)
            .min()
            .unwrap_or(1)
            .max(1);

        // The job's own tasks are the most familiar to an administrator, but GPUs seldom divide among them.
        let own = job.request.cpus_per_task.max(1);
        let are_own_exact = shares.iter().all(|share| {
            share.resources.cpus == share.tasks.saturating_mul(own)
                && share.resources.gpus().is_multiple_of(share.tasks)
        });

        let sizes = are_own_exact
            .then_some(own)
            .into_iter()
            .chain([common, smallest]);
        let mut descriptions = sizes.map(|cpus| Self::sized(shares, cpus, u64::MAX));
        descriptions
            .find(|tasks| tasks.fits(room))
            .unwrap_or_else(|| {
                let mut tasks = Self::sized(shares, smallest, 1);
                tasks.cut_to(room);
                tasks
            })
    }

    pub fn count(&self) -> u64 {
        self.places
            .iter()
            .map(|(_, count)| *count)
            .fold(0, u64::saturating_add)
    }

    /// Each node, once for each of its tasks.
    pub fn names(&self) -> impl Iterator<Item = &'a Name> {
        let places = self.places.iter();
        places.flat_map(|&(name, count)| iter::repeat_n(name, count as usize))
    }

    pub fn bytes(&self) -> usize {
        let each = self
            .places
            .iter()
            .map(|(name, count)| (name.len() + 1).saturating_mul(*count as usize));
        each.fold(0, usize::saturating_add)
    }

    fn sized(shares: &'a [Share], cpus: u64, most_on_a_node: u64) -> Self {
        let count = |share: &Share| (share.resources.cpus / cpus).clamp(1, most_on_a_node);
        let least = |amount: fn(&Share) -> u64| {
            let each = shares.iter().map(|share| amount(share) / count(share));
            each.min().unwrap_or(0)
        };

        Self {
            task: Task {
                cpus,
                memory_mb: least(|share| share.resources.memory_mb),
                swap: least(|share| share.resources.gpus().saturating_mul(SWAP_PER_GPU)),
            },
            places: shares
                .iter()
                .map(|share| (&share.node, count(share)))
                .collect(),
            is_cut: false,
        }
    }

    fn fits(&self, room: usize) -> bool {
        self.places.len() as u64 <= MAX_JOB_NODES
            && self.count() <= MAX_TASKS
            && self.bytes() <= room
    }

    fn cut_to(&mut self, room: usize) {
        let mut bytes = 0;
        let fitting = self
            .places
            .iter()
            .take(MAX_JOB_NODES as usize)
            .take_while(|(name, _)| {
                bytes += name.len() + 1;
                bytes <= room
            });

        let kept = fitting.count().max(1);
        self.is_cut = kept < self.places.len();
        self.places.truncate(kept);
    }
}

fn gcd(left: u64, right: u64) -> u64 {
    if right == 0 {
        left
    } else {
        gcd(right, left % right)
    }
}
