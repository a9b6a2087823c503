//! Which jobs get a place in Maui's table.
//!
//! A waiting job never loses its place, since Maui would forget the holds and the priority that it was given there. So
//! some places are always kept free, and the fewer there are, the fewer a user may have.

use foldhash::HashMap;

use crate::{
    job::{Job, JobState},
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
    /// The jobs without a hold that get no place.
    pub left_out: Vec<&'j Job>,
}

impl<'j> Places<'j> {
    pub fn assign(jobs: impl Iterator<Item = &'j Job>, earlier: &Ledger, places: usize) -> Self {
        let mut active = Vec::new();
        let mut waiting = Vec::new();
        let mut new_idle = Vec::new();
        let mut new_held = Vec::new();
        for job in jobs {
            match job.state() {
                JobState::Running | JobState::Suspended => active.push(job),
                JobState::Completed | JobState::Removed => {}
                _ if earlier.knows(job.id) => waiting.push(job),
                JobState::Idle => new_idle.push(job),
                JobState::Hold => new_held.push(job),
            }
        }

        waiting.truncate(places);
        let least_waiting = (waiting.len() + new_idle.len()).min(places / WAITING_SHARE);
        active.truncate(places - waiting.len().max(least_waiting));
        let mut free = places - active.len() - waiting.len();

        let mut shares = Shares::default();
        waiting.iter().for_each(|job| shares.add(job));

        let mut left_out = Vec::new();
        for job in in_turns(new_idle) {
            if free > 0 && shares.allow(job, free) {
                shares.add(job);
                waiting.push(job);
                free -= 1;
            } else {
                left_out.push(job);
            }
        }

        // Jobs that cannot start are listed only for the administrator's sake, while there are places to spare.
        new_held.truncate(free.saturating_sub(places / 2));
        waiting.extend(new_held);
        Self {
            active,
            waiting,
            left_out,
        }
    }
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

/// The jobs in an order in which each user, in each partition, gets a place before any gets a second.
fn in_turns(mut jobs: Vec<&Job>) -> Vec<&Job> {
    let mut turns: HashMap<(&str, &str), usize> = HashMap::default();
    jobs.sort_by_cached_key(|job| {
        let turn = turns.entry((&job.user, job.partition())).or_default();
        *turn += 1;
        *turn
    });
    jobs
}
