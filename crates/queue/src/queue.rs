//! The queue as its caller sees it: inputs, effects, and questions that change nothing.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use wikigate_core::{
    hostlist::Name,
    inventory::{Difference, Snapshot},
    job::{Command, Job, JobId, Phase, Resources, TaskList},
    time::UnixSeconds,
};
use wikigate_wire::{
    EndReport, Endpoint, Identity,
    checkpoint::StepName,
    launch::{Attempt, StepRequest},
    link::{End, Hello, Orders, Status},
};

use crate::{
    Effects, Error, Event, HeldBy, NewJob, Payload, Plan, Record, Result, Witnesses, admission,
    attempts,
    checkpoints::{self, Channels, Replicas},
    commands,
    ledger::Ledger,
    links::{LINKED_WITHIN, Links},
    orders,
    outcome::Outcome,
    parts::{Parts, Timing},
    record::State,
    relations::Relations,
    scheduler::Scheduler,
    statuses, steps,
    table::JobTable,
    view, waiting,
};

/// A `wikigate run` that waits for its job asks every few seconds. After this long, it has died.
const RUN_ASKS_WITHIN: Duration = Duration::from_secs(15);
/// The most jobs that one pass looks at and starts, so that no request waits long for it.
const REVIEWS_PER_PASS: usize = 1000;
const STARTS_PER_PASS: usize = 256;

/// Everything that can change the queue, apart from [`Queue::submit`].
pub enum Input {
    /// The bare number of an array stands for its tasks.
    /// `by` says whose hold a `Hold` is, and whose a `Release` may lift.
    Command {
        job: JobId,
        command: Command,
        by: HeldBy,
    },
    Link(Hello, Identity),
    /// The agent's jobs stay its own until its lease is over.
    Unlink(Name),
    /// Whether the gateway could connect to a linked agent.
    Reachable(Name, bool),
    Status(Name, Status),
    JobEnded(Box<EndReport>),
    /// The `wikigate run` of a job without a script is still waiting for it.
    RunWaits(JobId),
    /// Ranks have been permitted. `twin` names their command if it is running already.
    StepPermitted {
        job: JobId,
        twin: Option<StepName>,
    },
    ScriptUnreadable(JobId),
    Nodes(Arc<Snapshot>),
    /// Due about twice a second, with the time for which the caller has been awake since the last.
    Tick(Duration),
}

/// All that a queue keeps in the database, apart from the scripts.
#[derive(Default)]
pub struct Stored {
    pub records: Vec<Record>,
    pub last_number: u32,
    pub witnesses: Witnesses,
}

pub struct Queue {
    parts: Parts,
    stored_witnesses: Witnesses,
    /// For each job that still needs its `wikigate run`, by when that must ask again.
    run_deadlines: BTreeMap<JobId, Duration>,
}

impl Queue {
    pub fn new(stored: Stored, timing: Timing, nodes: Arc<Snapshot>) -> Self {
        let mut queue = Self {
            parts: Parts {
                timing,
                uptime: Duration::ZERO,
                nodes: Arc::default(),
                jobs: JobTable::new(stored.last_number),
                ledger: Ledger::default(),
                links: Links::default(),
                witnesses: stored.witnesses.clone(),
                scheduler: Scheduler::default(),
                relations: Relations::default(),
                channels: Channels::default(),
                replicas: Replicas::default(),
                effects: Effects::default(),
            },
            stored_witnesses: stored.witnesses,
            run_deadlines: BTreeMap::new(),
        };

        for record in stored.records {
            let id = record.id();
            if matches!(
                record.state,
                State::Over {
                    is_recorded: false,
                    ..
                }
            ) {
                attempts::record_end(&mut queue.parts, &record);
            }
            queue.parts.jobs.load(record);
            queue.parts.index(id);
        }
        queue.parts.follow_inventory(nodes);
        queue.listen_anew();
        queue
    }

    /// Forgets all that was heard, after a time in which another replica may have heard the agents.
    pub fn listen_anew(&mut self) {
        let parts = &mut self.parts;
        parts.uptime = Duration::ZERO;
        parts.links = Links::default();
        parts.channels.restart_clocks();

        for node in Vec::from_iter(parts.ledger.names().cloned()) {
            parts.ledger.set_agent(&node, None, true);
        }

        // A `run` may take a while to notice that the gateway is back.
        let awaits_run = |record: &&Record| !record.has_script && record.phase() == Phase::Pending;
        let waiting = parts.jobs.records().filter(awaits_run);
        self.run_deadlines = waiting
            .map(|record| (record.id(), 4 * RUN_ASKS_WITHIN))
            .collect();
    }

    /// After an error, the queue is as it was.
    pub fn apply(&mut self, input: Input, now: UnixSeconds) -> Result<()> {
        let parts = &mut self.parts;
        match input {
            Input::Command { job, command, by } => {
                commands::carry_out(parts, job, &command, by, now)?
            }
            Input::Link(hello, identity) => statuses::link(parts, hello, identity)?,
            Input::Unlink(node) => {
                parts.links.close(&node, parts.uptime);
                parts.note_link(&node);
            }
            Input::Reachable(node, is_reachable) => {
                parts.links.set_reachable(&node, is_reachable);
                if !is_reachable || parts.links.ready(&node).is_some() {
                    parts.note_link(&node);
                }
            }
            Input::Status(node, status) => statuses::hear(parts, &node, status, now),
            Input::JobEnded(report) => statuses::hear_supervisor(parts, *report, now),
            Input::RunWaits(job) => {
                if let Some(deadline) = self.run_deadlines.get_mut(&job) {
                    *deadline = parts.uptime + RUN_ASKS_WITHIN;
                }
            }
            Input::StepPermitted { job, twin } => {
                self.run_deadlines.remove(&job);
                checkpoints::note_twin(parts, job, twin);
            }
            Input::ScriptUnreadable(job) => {
                let end = End::Failed("its stored script cannot be read".into());
                attempts::stop(parts, job, Outcome::Ended(end), now);
            }
            Input::Nodes(nodes) => parts.follow_inventory(nodes),
            Input::Tick(awake) => self.tick(awake, now),
        }
        Ok(())
    }

    /// Stops the jobs on nodes whose agents have been revoked or replaced.
    pub fn follow_roster(
        &mut self,
        is_enrolled: impl Fn(&Name, &Identity) -> bool,
        now: UnixSeconds,
    ) {
        statuses::stop_jobs_of_revoked(&mut self.parts, is_enrolled, now);
    }

    /// Does what the inputs since the last call have made possible, and returns the effects of it
    /// all. [`Self::commit`] or [`Self::roll_back`] must follow before any effect is sent.
    pub fn settle(&mut self, now: UnixSeconds) -> Effects {
        let parts = &mut self.parts;
        checkpoints::follow(parts, now);

        // A job that starts now must not depend on a panel that lacks the agents just linked.
        if !parts.effects.readiness.is_empty() {
            statuses::seat_witnesses(parts);
        }

        parts.scheduler.take_news(parts.ledger.take_news(), now);
        for _ in 0..REVIEWS_PER_PASS {
            let Some(id) = parts.scheduler.next_to_review() else {
                break;
            };
            waiting::review(parts, id, now);
        }

        // A node that is about to be drained must not get the next job first.
        let is_in_service = |node| parts.ledger.is_in_service(node);
        if parts.timing.starts_in_order && !parts.effects.drains.keys().any(is_in_service) {
            parts.start_in_order(now);
        }

        let mut effects = std::mem::take(&mut parts.effects);
        effects.jobs = parts.jobs.changed().collect();
        effects.has_new_head =
            parts.jobs.has_new_last_number() || parts.witnesses != self.stored_witnesses;
        effects
    }

    /// Whether [`Self::settle`] has more to do without any input.
    pub fn has_work(&self) -> bool {
        let scheduler = &self.parts.scheduler;
        let may_start = self.parts.timing.starts_in_order && scheduler.next_to_start().is_some();
        may_start || scheduler.next_to_review().is_some()
    }

    /// The effects have been stored.
    pub fn commit(&mut self) {
        self.parts.jobs.commit();
        if self.stored_witnesses != self.parts.witnesses {
            self.stored_witnesses = self.parts.witnesses.clone();
        }
    }

    /// The effects could not be stored, so the jobs go back to what is. Agents repeat their news.
    pub fn roll_back(&mut self) {
        let parts = &mut self.parts;
        parts.witnesses = self.stored_witnesses.clone();

        for (id, undone) in parts.jobs.roll_back() {
            let places = undone
                .iter()
                .filter_map(|record| record.run())
                .flat_map(|run| run.places());
            for (share, _) in places {
                parts.ledger.free(id, &share.node);
            }
            parts.index(id);
        }

        // The caller sends the orders that are due. More of them would only ask for another write.
        parts.effects.orders.clear();
    }

    pub fn record(&self, id: JobId) -> Result<&Record> {
        self.parts.jobs.get(id)
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.parts.jobs.records()
    }

    /// The job as schedulers and people see it.
    pub fn job(&self, record: &Record) -> Job {
        view::job(record, self.parts.scheduler.obstacle(record.id()))
    }

    pub fn last_number(&self) -> u32 {
        self.parts.jobs.last_number()
    }

    pub fn witnesses(&self) -> &Witnesses {
        &self.parts.witnesses
    }

    /// Whether any job with this number may still need the script that they share.
    pub fn needs_payload(&self, number: u32) -> bool {
        !self.parts.relations.summary(number.into()).is_over
    }

    pub fn usage(&self, node: &Name) -> Resources {
        self.parts.ledger.usage(node)
    }

    /// Whether the node's agent can be given a job now.
    pub fn is_ready(&self, node: &Name) -> bool {
        self.parts.links.ready(node).is_some()
    }

    /// `None` until the node's agent has sent a status on its present link.
    pub fn orders(
        &self,
        node: &Name,
        locate: impl Fn(&Name) -> Option<Endpoint>,
    ) -> Option<Orders> {
        orders::for_node(&self.parts, node, locate)
    }

    /// Refuses unless the secret is that of an attempt that has its nodes now.
    pub fn check_secret(&self, attempt: Attempt, secret: &str) -> Result<()> {
        steps::check_secret(self.record(attempt.job_id()).ok(), attempt, secret)
    }

    /// Whether the job has a script that should be running, and is not known to be.
    pub fn awaits_script(&self, id: JobId) -> bool {
        self.record(id).is_ok_and(steps::awaits_script)
    }

    pub fn plan_script(&self, id: JobId, payload: Payload) -> Result<Plan> {
        steps::plan_script(self.record(id)?, payload)
    }

    /// Refuses while an agent of the step is away. It may only be restarting, which must not cost
    /// the job its attempt.
    pub fn plan_ranks(&self, id: JobId, request: StepRequest) -> Result<Plan> {
        let plan = steps::plan_ranks(self.record(id)?, request)?;
        if let Some(node) = plan.nodes().find(|node| !self.parts.links.is_heard(node)) {
            return Err(Error::NotLinked(node.clone()));
        }
        Ok(plan)
    }

    /// Every reason for which [`Self::submit`] would refuse the job.
    pub fn refusals(&self, job: &NewJob, now: UnixSeconds) -> Vec<Error> {
        admission::refusals(&self.parts, job, now)
    }

    /// Returns the id of the job, or the bare number of the array.
    pub fn submit(&mut self, job: impl Into<NewJob>, now: UnixSeconds) -> Result<JobId> {
        let job = job.into();
        let has_script = job.record.has_script;
        let id = admission::admit(&mut self.parts, job, now)?;

        if !has_script {
            let deadline = self.parts.uptime + RUN_ASKS_WITHIN;
            self.run_deadlines.insert(id, deadline);
        }
        Ok(id)
    }

    fn tick(&mut self, awake: Duration, now: UnixSeconds) {
        let parts = &mut self.parts;
        let was_expecting_links = parts.uptime < LINKED_WITHIN;
        parts.uptime += awake;

        let mut changed = parts.links.take_overdue(parts.uptime);
        if was_expecting_links && parts.uptime >= LINKED_WITHIN {
            let absent = parts
                .ledger
                .names()
                .filter(|node| parts.links.ready(node).is_none());
            changed.extend(absent.cloned());
        }
        for node in changed {
            parts.note_link(&node);
        }

        statuses::seat_witnesses(parts);
        statuses::forget_unused_panels(parts);
        statuses::give_up_silent_nodes(parts, now);
        parts.evict_from_down_nodes(now);
        parts.channels.wake_all();

        // No job is forgotten before those that wait for it have seen its end.
        if parts.scheduler.next_to_review().is_none() {
            for id in parts.jobs.remove_expired(now) {
                parts.relate(id);
            }
        }
        self.cancel_abandoned_jobs(now);
    }

    fn cancel_abandoned_jobs(&mut self, now: UnixSeconds) {
        let parts = &mut self.parts;

        // A deadline stays until the job's end is stored, in case that is rolled back.
        self.run_deadlines.retain(|&id, deadline| {
            let is_live = parts
                .jobs
                .get(id)
                .is_ok_and(|record| !record.phase().is_over());
            is_live
                && (*deadline >= parts.uptime
                    || commands::cancel(parts, id, Outcome::Abandoned, now).is_ok())
        });
    }
}

impl Parts {
    /// Replaces a job's record, where the job holds the same nodes as before.
    pub fn put(&mut self, record: Record, now: UnixSeconds) {
        let id = record.id();
        self.jobs.put(record);
        self.relate(id);
        self.scheduler.reconsider(id);
        waiting::review(self, id, now);
        checkpoints::watch(self, id);
    }

    /// Has the jobs looked at that wait for this one, after it has come, started, ended or gone.
    pub fn relate(&mut self, id: JobId) {
        for affected in self.relations.follow(id, self.jobs.get(id).ok()) {
            self.scheduler.reconsider(affected);
        }
    }

    /// Tells the ledger whether a node's agent can be given jobs.
    pub fn note_link(&mut self, node: &Name) {
        let users = self.links.get(node).map(|link| &link.users);
        self.ledger
            .set_agent(node, users, self.links.is_available(node));
        self.effects.readiness.insert(node.clone());
    }

    /// Enters a job as it is stored in every part.
    fn index(&mut self, id: JobId) {
        self.relate(id);
        self.scheduler.reconsider(id);
        attempts::claim_nodes(self, id);
        checkpoints::watch(self, id);
    }

    /// Starts jobs in the order in which they came, up to the first that finds no room.
    fn start_in_order(&mut self, now: UnixSeconds) {
        for _ in 0..STARTS_PER_PASS {
            let Some(id) = self.scheduler.next_to_start() else {
                return;
            };
            match commands::start(self, id, &TaskList::default(), now) {
                Ok(()) => {}
                Err(Error::Held { .. }) => return self.scheduler.reconsider(id),
                Err(_) => return self.scheduler.note_no_room(id),
            }

            let nodes = self.jobs.run(id).map(|run| run.allocation.hostlist());
            self.effects.note(Event {
                action: "start-job",
                job: id,
                nodes: nodes.unwrap_or_default(),
                reason: None,
            });
        }
    }

    fn follow_inventory(&mut self, nodes: Arc<Snapshot>) {
        let before = std::mem::replace(&mut self.nodes, nodes.clone());
        let differences =
            Difference::between(&before, &nodes).filter(|node| !node.is_only_of_gauges());
        let changed = differences.filter_map(|node| Some(node.new.or(node.old)?.1.name.clone()));

        for name in changed {
            // A crash, an import or a resume may have left a node with another use than it has.
            if self
                .ledger
                .describe(&name, nodes.get(&name).map(|node| &node.info))
            {
                self.effects.usage.insert(name);
            }
        }
    }

    /// Stops the jobs on nodes that an operator has marked down or removed.
    fn evict_from_down_nodes(&mut self, now: UnixSeconds) {
        let down = self
            .ledger
            .occupied()
            .filter(|node| self.ledger.is_down(node));
        for node in Vec::from_iter(down.cloned()) {
            for id in self.ledger.jobs_on(&node) {
                attempts::stop(self, id, Outcome::NodeLost(node.clone()), now);
            }
        }
    }
}
