//! Which jobs get a place in Maui's table.
//!
//! A waiting job never loses its place, since Maui would forget the holds and the priority that it was given there. So
//! some places are always kept free, and the fewer there are, the fewer a user may have.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};

use crate::{
    job::{Job, JobEntry, JobId, JobState},
    wiki::Ledger,
};

/// Of Maui's places, one in this many is kept for waiting jobs, however many are running.
const WAITING_SHARE: usize = 8;
/// A user's waiting jobs may have this many places for each that is free.
const PLACES_PER_FREE_PLACE: usize = 8;
/// Beyond that, a user may still have this many in each partition.
const PLACES_PER_PARTITION: usize = 8;

/// The jobs of one reply.
pub(super) struct Places<'j> {
    pub active: Vec<&'j Job>,
    /// Those that Maui knows come first.
    pub waiting: Vec<&'j Job>,
    /// Some jobs without a hold get no place.
    pub is_full: bool,
    /// How many jobs have not ended, with a place or without.
    pub unfinished: usize,
    pub ended: Vec<&'j JobEntry>,
}

impl<'j> Places<'j> {
    pub fn assign(
        entries: impl Iterator<Item = &'j JobEntry>,
        earlier: &Ledger,
        places: usize,
    ) -> Self {
        let Sorted {
            mut active,
            mut waiting,
            mut new_held,
            lines,
            new_idle,
            ended,
        } = Sorted::of(entries, earlier, places);
        let unfinished = active.len() + waiting.len() + new_held.len() + new_idle;

        waiting.truncate(places);
        let least_waiting = (waiting.len() + new_idle).min(places / WAITING_SHARE);
        active.truncate(places - waiting.len().max(least_waiting));
        let free = places - active.len() - waiting.len();

        let admitted = admit(lines.into_values().collect(), &waiting, free);
        let is_full = admitted.len() < new_idle;

        // Jobs that cannot start are listed only for the administrator's sake, while there are places to spare.
        new_held.truncate((free - admitted.len()).saturating_sub(places / 2));
        waiting.extend(admitted);
        waiting.extend(new_held);
        Self {
            active,
            waiting,
            is_full,
            unfinished,
            ended,
        }
    }
}

/// The jobs that one user has waiting for a place in the same partitions, oldest first.
type Line<'j> = VecDeque<&'j JobEntry>;

/// All jobs, by their claim to a place.
#[derive(Default)]
struct Sorted<'j> {
    active: Vec<&'j Job>,
    /// Those that have a place already.
    waiting: Vec<&'j Job>,
    new_held: Vec<&'j Job>,
    /// No line is kept longer than there are places.
    lines: HashMap<u64, Line<'j>>,
    new_idle: usize,
    ended: Vec<&'j JobEntry>,
}

impl<'j> Sorted<'j> {
    fn of(entries: impl Iterator<Item = &'j JobEntry>, earlier: &Ledger, places: usize) -> Self {
        let known: HashSet<JobId> = earlier.known().collect();
        let mut sorted = Self::default();
        entries.for_each(|entry| match entry.state {
            JobState::Running | JobState::Suspended => sorted.active.push(&entry.job),
            JobState::Completed | JobState::Removed => sorted.ended.push(entry),
            _ if known.contains(&entry.id) => sorted.waiting.push(&entry.job),
            JobState::Hold => sorted.new_held.push(&entry.job),
            JobState::Idle => {
                sorted.new_idle += 1;
                let line = sorted.lines.entry(entry.line).or_default();
                line.extend((line.len() < places).then_some(entry));
            }
        });
        sorted
    }
}

/// Gives out the free places in turns, so that each line gets one before any gets a second.
fn admit<'j>(mut lines: Vec<Line<'j>>, waiting: &[&'j Job], free: usize) -> Vec<&'j Job> {
    let mut shares = Shares::default();
    waiting.iter().for_each(|job| shares.add(job));

    let mut admitted = Vec::new();
    while !lines.is_empty() {
        lines.sort_by_key(|line| line.front().map(|entry| entry.id));

        // A line that is refused once would be refused again, since the free places only get fewer.
        lines.retain_mut(|line| {
            let still_free = free - admitted.len();
            let next = line.pop_front().map(|entry| &*entry.job);
            let Some(job) = next.filter(|job| still_free > 0 && shares.allow(job, still_free))
            else {
                return false;
            };
            shares.add(job);
            admitted.push(job);
            true
        });
    }
    admitted
}

/// How many places each user's waiting jobs have.
#[derive(Default)]
struct Shares<'j> {
    by_user: HashMap<&'j str, usize>,
    by_partition: HashMap<(&'j str, &'j str), usize>,
}

impl<'j> Shares<'j> {
    fn add(&mut self, job: &'j Job) {
        *self.by_user.entry(&job.user).or_default() += 1;
        *self
            .by_partition
            .entry((&job.user, job.partition()))
            .or_default() += 1;
    }

    fn allow(&self, job: &Job, free: usize) -> bool {
        let of_user = self.by_user.get(&*job.user).copied().unwrap_or(0);
        of_user < free * PLACES_PER_FREE_PLACE || self.in_partition(job) < PLACES_PER_PARTITION
    }

    fn in_partition(&self, job: &Job) -> usize {
        let count = self.by_partition.get(&(&*job.user, job.partition()));
        count.copied().unwrap_or(0)
    }
}
