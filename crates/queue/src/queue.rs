//! The queue's state, and the steps of a job's life.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use wikigate_core::{hostlist::Name, inventory::Snapshot, job::Allocation, time::UnixSeconds};
use wikigate_wire::link::ToAgent;

use crate::{
    Error, Record, Result,
    agents::Agent,
    checkpoints::{DEFAULT_CHECKPOINT_TIMEOUT, Hearing, Holdings, Saving},
    record::{Host, Outcome, Run, Stage, State, random_secret},
};

const MAX_JOBS: usize = 100_000;
const MAX_JOBS_PER_USER: usize = 10_000;
/// How long a job that is over stays in the listings. The history keeps its end for longer.
const KEPT_SECONDS: i64 = 600;

pub struct Queue {
    pub(crate) records: BTreeMap<u32, Record>,
    last_id: u32,
    pub(crate) pending: BTreeSet<u32>,
    unfinished_by_user: HashMap<String, usize>,
    /// The jobs that may still have processes on each node.
    pub(crate) occupants: HashMap<Name, BTreeSet<u32>>,
    /// How many nodes each active job still occupies.
    nodes_left: HashMap<u32, usize>,
    pub(crate) agents: HashMap<Name, Agent>,
    pub(crate) interval: Duration,
    /// How long this queue has been awake. Agents' silence is measured by it.
    pub(crate) uptime: Duration,
    /// When the gateway last seemed to be the one that was cut off.
    pub(crate) isolated_at: Duration,
    pub(crate) checkpoint_timeout: Duration,
    pub(crate) hearings: BTreeMap<u32, Hearing>,
    pub(crate) holdings: BTreeMap<u32, Holdings>,
    pub(crate) changes: Changes,
}

/// What has happened since the caller last asked.
#[derive(Default)]
pub struct Changes {
    /// The jobs to store and publish again. One that has no record now must be removed.
    pub jobs: BTreeSet<u32>,
    /// The jobs that only need publishing.
    pub views: BTreeSet<u32>,
    /// The nodes whose use has changed.
    pub usage: BTreeSet<Name>,
    /// The nodes whose agents must be sent their orders.
    pub orders: BTreeSet<Name>,
    /// The jobs whose scripts must be sent, after the orders.
    pub scripts: BTreeSet<u32>,
    pub messages: Vec<(Name, ToAgent)>,
    pub events: Vec<Event>,
}

/// Something that the queue did by itself, for the history.
#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    pub action: &'static str,
    pub job: u32,
    pub nodes: String,
    pub reason: Option<String>,
}

impl Queue {
    /// `interval` is how often agents send their status.
    pub fn new(records: Vec<Record>, last_id: u32, interval: Duration) -> Self {
        let mut queue = Self {
            records: BTreeMap::new(),
            last_id,
            pending: BTreeSet::new(),
            unfinished_by_user: HashMap::new(),
            occupants: HashMap::new(),
            nodes_left: HashMap::new(),
            agents: HashMap::new(),
            interval,
            uptime: Duration::ZERO,
            isolated_at: Duration::ZERO,
            checkpoint_timeout: DEFAULT_CHECKPOINT_TIMEOUT,
            hearings: BTreeMap::new(),
            holdings: BTreeMap::new(),
            changes: Changes::default(),
        };
        records.into_iter().for_each(|record| queue.insert(record));
        queue
    }

    pub fn record(&self, id: u32) -> Result<&Record> {
        self.records.get(&id).ok_or(Error::NoSuchJob(id))
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.records.values()
    }

    pub fn last_id(&self) -> u32 {
        self.last_id
    }

    pub fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    /// Gives the job its id.
    pub fn submit(
        &mut self,
        mut record: Record,
        nodes: &Snapshot,
        now: UnixSeconds,
    ) -> Result<u32> {
        if self.pending.len() + self.nodes_left.len() >= MAX_JOBS {
            return Err(Error::Full {
                limit: MAX_JOBS,
                whose: "in all",
            });
        }
        if self.unfinished_by_user.get(&record.user) >= Some(&MAX_JOBS_PER_USER) {
            return Err(Error::Full {
                limit: MAX_JOBS_PER_USER,
                whose: "of one user",
            });
        }
        self.check_possible(&record, nodes, now)?;

        let id = self.last_id.checked_add(1);
        let id = id.ok_or_else(|| Error::Invalid("the queue has run out of job ids".into()))?;
        self.last_id = id;
        record.id = id;
        record.submitted_at = now;
        record.obstacle = self.obstacle(&record, nodes, now);

        self.insert(record);
        self.changes.jobs.insert(id);
        Ok(id)
    }

    /// Call it about once a second, with the time for which the caller was awake since the last
    /// call.
    pub fn tick(&mut self, awake: Duration, nodes: &Snapshot, now: UnixSeconds) {
        self.uptime += awake;
        self.give_up_silent_nodes(now);
        self.evict_from_down_nodes(nodes);
        self.review_obstacles(nodes, now);
        self.review_checkpoints();

        let is_stale = |_: &u32, record: &mut Record| match record.state {
            State::Over { ended_at, .. } => now.0.saturating_sub(ended_at.0) > KEPT_SECONDS,
            State::Pending | State::Active(_) => false,
        };
        let removed = self.records.extract_if(.., is_stale);
        self.changes.jobs.extend(removed.map(|(id, _)| id));
    }

    fn insert(&mut self, record: Record) {
        match &record.state {
            State::Pending => drop(self.pending.insert(record.id)),
            State::Active(run) => self.occupy(record.id, &run.allocation),
            State::Over { .. } => {}
        }
        if !record.phase().is_over() {
            *self
                .unfinished_by_user
                .entry(record.user.clone())
                .or_default() += 1;
        }

        let id = record.id;
        self.records.insert(id, record);
        self.watch_checkpoints(id);
    }

    /// The record, which is stored again afterwards.
    pub(crate) fn edit(&mut self, id: u32) -> Result<&mut Record> {
        self.changes.jobs.insert(id);
        self.records.get_mut(&id).ok_or(Error::NoSuchJob(id))
    }

    pub(crate) fn begin(
        &mut self,
        id: u32,
        allocation: Allocation,
        hosts: Vec<Host>,
        now: UnixSeconds,
    ) -> Result<()> {
        let secret = random_secret()?;
        self.pending.remove(&id);
        self.occupy(id, &allocation);
        self.changes.scripts.insert(id);

        let run = Run {
            stage: Stage::Running,
            allocation,
            hosts,
            started_at: now,
            interval: self.interval,
            secret,
            saving: Saving::default(),
        };
        self.edit(id)?.state = State::Active(Box::new(run));
        self.watch_checkpoints(id);
        Ok(())
    }

    fn occupy(&mut self, id: u32, allocation: &Allocation) {
        self.nodes_left.insert(id, allocation.len());
        for node in allocation.nodes() {
            self.occupants.entry(node.clone()).or_default().insert(id);
            self.changes.usage.insert(node.clone());
            self.changes.orders.insert(node.clone());
        }
    }

    /// Changes the stage of an active job, and tells its nodes.
    pub(crate) fn set_stage(&mut self, id: u32, stage: Stage) {
        let Some(Record {
            state: State::Active(run),
            ..
        }) = self.records.get_mut(&id)
        else {
            return;
        };

        run.stage = stage;
        self.changes.jobs.insert(id);
        self.changes.usage.extend(run.allocation.nodes().cloned());
        self.changes.orders.extend(run.allocation.nodes().cloned());
    }

    /// Notes that nothing of a stopping job can run on this node any more.
    pub(crate) fn vacate(&mut self, id: u32, node: &Name, now: UnixSeconds) {
        let Some(occupants) = self
            .occupants
            .get_mut(node)
            .filter(|occupants| occupants.contains(&id))
        else {
            return;
        };
        occupants.remove(&id);
        if occupants.is_empty() {
            self.occupants.remove(node);
        }
        self.changes.usage.insert(node.clone());
        self.changes.orders.insert(node.clone());

        let nodes_left = self.nodes_left.entry(id).or_insert(1);
        *nodes_left -= 1;
        if *nodes_left == 0 {
            self.nodes_left.remove(&id);
            self.end_attempt(id, now);
        }
    }

    fn end_attempt(&mut self, id: u32, now: UnixSeconds) {
        let Some(record) = self.records.get_mut(&id) else {
            return;
        };
        let Some(Run {
            stage: Stage::Stopping(outcome),
            allocation,
            ..
        }) = record.run()
        else {
            return;
        };
        let outcome = outcome.clone();
        let starts_again = record.restartable && outcome.requeues();

        self.changes.events.push(Event {
            action: if starts_again {
                "return-job"
            } else {
                "end-job"
            },
            job: id,
            nodes: allocation.hostlist(),
            reason: outcome.reason(),
        });
        if !starts_again {
            return self.finish(id, outcome, now);
        }

        record.state = State::Pending;
        record.restarts = record.restarts.saturating_add(1);
        record.obstacle = None;
        self.pending.insert(id);
        self.changes.jobs.insert(id);
        self.watch_checkpoints(id);
    }

    /// Ends a job that occupies no node.
    pub(crate) fn finish(&mut self, id: u32, outcome: Outcome, now: UnixSeconds) {
        let Some(record) = self.records.get_mut(&id) else {
            return;
        };

        record.state = State::Over {
            outcome,
            allocation: record
                .run()
                .map(|run| run.allocation.clone())
                .unwrap_or_default(),
            started_at: record.run().map(|run| run.started_at),
            ended_at: now,
        };
        self.pending.remove(&id);
        self.changes.jobs.insert(id);
        if let Some(count) = self.unfinished_by_user.get_mut(&record.user) {
            *count = count.saturating_sub(1);
        }

        record.checkpoints.whole.clear();
        self.watch_checkpoints(id);
    }
}
