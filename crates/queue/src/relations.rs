//! How jobs bear on each other: who depends on whom, who shares a name, and how far each array is.
//!
//! It is all worked out from the records, by difference, and none of it is stored.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::BuildHasher,
    sync::Arc,
};

use foldhash::{HashMap, quality::RandomState};
use wikigate_core::job::{JobId, JobOutcome};

use crate::{Dependency, Record, dependency::Summary, record::State};

#[derive(Default)]
pub(crate) struct Relations {
    standings: HashMap<JobId, Standing>,
    /// By the number of a job or an array.
    tallies: HashMap<u32, Tally>,
    /// Each job that is waited for, with a job that waits for it.
    dependents: BTreeSet<(JobId, JobId)>,
    /// The unfinished jobs by a hash of their user and name, with the active ones first.
    namesakes: BTreeSet<(u64, Progress, JobId)>,
    hasher: RandomState,
    /// Of the arrays that have a limit.
    windows: BTreeMap<u32, Window>,
}

/// All that other jobs need to know about one.
#[derive(Clone, PartialEq)]
struct Standing {
    progress: Progress,
    name: u64,
    dependency: Option<Arc<Dependency>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    Active,
    Waiting,
    Succeeded,
    Failed,
}

/// How many jobs have each [`Progress`].
#[derive(Clone, Copy, Default, PartialEq)]
struct Tally([u32; 4]);

/// The tasks that nothing but their array's limit could keep from starting. Only as many are
/// offered as may start, so that a scheduler never plans for the others.
#[derive(Default)]
struct Window {
    limit: u32,
    offered: BTreeSet<JobId>,
    blocked: BTreeSet<JobId>,
}

impl Relations {
    /// Follows a job's record. Returns the waiting jobs for which the change may matter.
    pub fn follow(&mut self, id: JobId, record: Option<&Record>) -> Vec<JobId> {
        let after = record.map(|record| self.standing_of(record));
        if self.standings.get(&id) == after.as_ref() {
            return Vec::new();
        }

        let whole = JobId::from(id.number);
        let summaries = |relations: &Self| [id, whole].map(|id| relations.summary(id));
        let summaries_before = summaries(self);
        let before = self.remove(id);
        let names = [&before, &after].map(|standing| standing.as_ref().map(|it| it.name));
        if let Some(after) = after {
            self.insert(id, after);
        }

        let mut affected = Vec::new();
        let changes = summaries_before.into_iter().zip(summaries(self));
        for (target, (before, after)) in [id, whole].into_iter().zip(changes) {
            if before != after {
                affected.extend(self.dependents_of(target));
            }
        }
        for name in names.into_iter().flatten() {
            affected.extend(self.first_singleton(name));
        }
        affected.extend(self.next_to_offer(id.number));
        affected
    }

    /// A job that is not known counts as over.
    pub fn summary(&self, id: JobId) -> Summary {
        let mut tally = Tally::default();
        match (id.task, self.standings.get(&id)) {
            (None, _) => tally = self.tally(id.number),
            (Some(_), Some(standing)) => tally.0[standing.progress as usize] = 1,
            (Some(_), None) => {}
        }

        let has_started = tally.of(Progress::Waiting) == 0;
        Summary {
            has_started,
            is_over: has_started && tally.of(Progress::Active) == 0,
            has_failure: tally.of(Progress::Failed) > 0,
        }
    }

    /// Whether no job of the same user and name is active, or waits with a lower id.
    pub fn is_first_of_its_name(&self, id: JobId) -> bool {
        let standing = self.standings.get(&id);
        standing.and_then(|it| self.first_named(it.name, Progress::Active)) == Some(id)
    }

    pub fn active_tasks(&self, number: u32) -> u32 {
        self.tally(number).of(Progress::Active)
    }

    /// Offers a task that could start, if its array's limit has room for it.
    pub fn offer(&mut self, id: JobId, limit: u32) -> bool {
        let active = self.active_tasks(id.number);
        let window = self.windows.entry(id.number).or_default();
        window.limit = limit;

        let has_room = window.has_room(active);
        match has_room {
            true => window.offered.insert(id),
            false => window.blocked.insert(id),
        };
        has_room
    }

    /// Undoes [`Self::offer`].
    pub fn withdraw(&mut self, id: JobId) {
        let Some(window) = self.windows.get_mut(&id.number) else {
            return;
        };

        window.offered.remove(&id);
        window.blocked.remove(&id);
        if window.offered.is_empty() && window.blocked.is_empty() {
            self.windows.remove(&id.number);
        }
    }

    pub fn next_to_offer(&self, number: u32) -> Option<JobId> {
        let window = self.windows.get(&number)?;
        let first = window.blocked.first().copied();
        first.filter(|_| window.has_room(self.active_tasks(number)))
    }

    fn standing_of(&self, record: &Record) -> Standing {
        let progress = match &record.state {
            State::Pending => Progress::Waiting,
            State::Active(_) => Progress::Active,
            State::Over { outcome, .. } => match outcome.shown() {
                JobOutcome::Succeeded => Progress::Succeeded,
                _ => Progress::Failed,
            },
        };
        Standing {
            progress,
            name: self.hasher.hash_one((&record.user, &record.name)),
            dependency: record
                .dependency
                .clone()
                .filter(|_| progress == Progress::Waiting),
        }
    }

    fn insert(&mut self, id: JobId, standing: Standing) {
        self.tallies.entry(id.number).or_default().0[standing.progress as usize] += 1;
        if standing.progress <= Progress::Waiting {
            self.namesakes
                .insert((standing.name, standing.progress, id));
        }
        self.dependents
            .extend(standing.targets().map(|target| (target, id)));
        self.standings.insert(id, standing);
    }

    fn remove(&mut self, id: JobId) -> Option<Standing> {
        let standing = self.standings.remove(&id)?;

        let tally = self.tallies.entry(id.number).or_default();
        tally.0[standing.progress as usize] -= 1;
        if *tally == Tally::default() {
            self.tallies.remove(&id.number);
        }

        self.namesakes
            .remove(&(standing.name, standing.progress, id));
        for target in standing.targets() {
            self.dependents.remove(&(target, id));
        }
        self.withdraw(id);
        Some(standing)
    }

    fn tally(&self, number: u32) -> Tally {
        self.tallies.get(&number).copied().unwrap_or_default()
    }

    fn dependents_of(&self, target: JobId) -> impl Iterator<Item = JobId> {
        let pairs = self.dependents.range((target, JobId::default())..);
        pairs.map_while(move |&(other, dependent)| (other == target).then_some(dependent))
    }

    fn first_named(&self, name: u64, from: Progress) -> Option<JobId> {
        let mut later = self.namesakes.range((name, from, JobId::default())..);
        later.next().filter(|it| it.0 == name).map(|it| it.2)
    }

    /// The first waiting job of this name, if it is a singleton.
    fn first_singleton(&self, name: u64) -> Option<JobId> {
        let first = self.first_named(name, Progress::Waiting)?;
        let dependency = self.standings.get(&first)?.dependency.as_ref()?;
        dependency.is_singleton.then_some(first)
    }
}

impl Standing {
    fn targets(&self) -> impl Iterator<Item = JobId> {
        let conditions = self.dependency.iter().flat_map(|it| &it.conditions);
        conditions.map(|condition| condition.job)
    }
}

impl Tally {
    fn of(self, progress: Progress) -> u32 {
        self.0[progress as usize]
    }
}

impl Window {
    fn has_room(&self, active: u32) -> bool {
        active as usize + self.offered.len() < self.limit as usize
    }
}
