//! What the queue hears from agents, what it tells them, and when it gives them up.

use std::time::Duration;

use wikigate_core::{
    hostlist::Name,
    inventory::{Base, Snapshot},
    time::UnixSeconds,
};
use wikigate_wire::{
    Identity,
    launch::Incarnation,
    link::{Action, End, Hello, LEASE_INTERVALS, Order, Orders, Status, Users},
};

use crate::{
    Error, Queue, Record, Result,
    record::{Outcome, Run, Stage},
};

/// One interval more than the lease leaves an agent time to act, and allows for a slow clock.
const LOST_AFTER_INTERVALS: u32 = LEASE_INTERVALS + 1;
/// After this long without a word, an agent is given no new job.
const QUIET_INTERVALS: u32 = 3;

/// The most characters of an agent's reason that are kept.
const MAX_REASON: usize = 500;

pub(crate) struct Agent {
    pub identity: Identity,
    pub incarnation: Incarnation,
    pub users: Users,
    /// The agent's own time in the last status on its present link. `None` without a link.
    pub last_status: Option<Duration>,
    /// By the queue's uptime.
    pub heard_at: Duration,
}

impl Queue {
    /// An agent has opened a link. If it has restarted, the jobs that it had are gone.
    ///
    /// An agent of another enrolment knows nothing of the old one's processes, so it is refused
    /// until the leases of those jobs are over.
    pub fn link(&mut self, hello: Hello, identity: Identity, now: UnixSeconds) -> Result<()> {
        let runs = self.occupants_of(&hello.name).filter_map(Record::run);
        let mut hosts = runs.filter_map(|run| run.hosts.get(run.position(&hello.name)?));
        let is_replacement = hosts.any(|host| host.identity != identity);
        drop(hosts);
        if is_replacement {
            return Err(Error::EarlierAgent(hello.name));
        }

        for id in self.occupant_ids(&hello.name) {
            let Some((run, position)) = self.place_of(id, &hello.name) else {
                continue;
            };
            if run
                .hosts
                .get(position)
                .is_none_or(|host| host.incarnation != hello.incarnation)
            {
                self.lose(id, &hello.name, now);
            }
        }

        let agent = Agent {
            identity,
            incarnation: hello.incarnation,
            users: hello.users,
            last_status: None,
            heard_at: self.uptime,
        };
        self.agents.insert(hello.name, agent);
        Ok(())
    }

    /// The link has closed. The agent's jobs stay its own until its lease is over.
    pub fn unlink(&mut self, node: &Name) {
        if let Some(agent) = self.agents.get_mut(node) {
            agent.last_status = None;
        }
    }

    pub fn hear(&mut self, node: &Name, status: Status, now: UnixSeconds) {
        let Some(agent) = self.agents.get_mut(node) else {
            return;
        };
        agent.heard_at = self.uptime;
        let is_new_link = agent.last_status.replace(status.sent_at).is_none();
        self.changes.orders.insert(node.clone());

        // The last link may have ended before a script got through.
        if is_new_link {
            let mut first_here = self.occupant_ids(node);
            first_here.retain(|&id| {
                self.place_of(id, node)
                    .is_some_and(|(_, position)| position == 0)
            });
            self.changes.scripts.extend(first_here);
        }

        for progress in status.attempts {
            let id = progress.attempt.job;
            let is_current = self
                .records
                .get(&id)
                .is_some_and(|record| record.attempt() == progress.attempt);
            // An agent speaks only for the jobs that are on its own node.
            if !is_current || self.place_of(id, node).is_none() {
                continue;
            }

            if let Some(mut end) = progress.end {
                if let End::Failed(why) = &mut end {
                    *why = reason_from_agent(why);
                }
                self.stop(id, Outcome::Ended(end));
            }
            self.hear_channels(id, node, progress.channels, progress.is_near_limit);
            if progress.is_stopped && self.is_stopping(id) {
                self.vacate(id, node, now);
            }
        }
    }

    /// `None` until the node's agent has sent a status on its present link.
    pub fn orders(&self, node: &Name) -> Option<Orders> {
        let mut orders = Orders {
            heard: self.agents.get(node)?.last_status?,
            interval: self.interval,
            attempts: Vec::new(),
            checkpoints: self.checkpoints_on(node),
        };

        for record in self.occupants_of(node) {
            let run = record.run()?;
            orders.interval = orders.interval.min(run.interval);
            let time_limit = record.time_limit_seconds.map(Duration::from_secs);
            orders.attempts.push(Order {
                attempt: record.attempt(),
                action: action(record, &run.stage),
                time_limit: time_limit.filter(|_| !record.awaits_last_copies()),
                awaits_command: !record.has_script && run.position(node) == Some(0),
                channels: self.channel_orders(record, node),
            });
        }
        Some(orders)
    }

    /// The agent of a node, if it can be given a job now.
    pub(crate) fn ready_agent(&self, node: &Name) -> Option<&Agent> {
        let is_ready = |agent: &&Agent| agent.last_status.is_some() && !self.is_quiet(agent);
        self.agents.get(node).filter(is_ready)
    }

    pub fn is_ready(&self, node: &Name) -> bool {
        self.ready_agent(node).is_some()
    }

    pub(crate) fn give_up_silent_nodes(&mut self, now: UnixSeconds) {
        // When all of several nodes fall silent, it is more likely the gateway that is cut off.
        // Their jobs could start nowhere else, so they are left to go on when the network is back.
        let has_several = self.agents.len().max(self.occupants.len()) > 1;
        if has_several && self.agents.values().all(|agent| self.is_quiet(agent)) {
            self.isolated_at = self.uptime;
        }

        let mut lost = Vec::new();
        for node in self.occupants.keys() {
            let heard_at = self
                .agents
                .get(node)
                .map_or(Duration::ZERO, |agent| agent.heard_at);
            for record in self.occupants_of(node) {
                let silent_since = match self.is_stopping(record.id) {
                    true => heard_at,
                    false => heard_at.max(self.isolated_at),
                };
                let patience = record
                    .run()
                    .map(|run| run.interval.saturating_mul(LOST_AFTER_INTERVALS));
                if Some(self.uptime - silent_since) > patience {
                    lost.push((record.id, node.clone()));
                }
            }
        }

        for (id, node) in lost {
            self.lose(id, &node, now);
        }
    }

    /// Stops the jobs on nodes that an operator has marked down or removed.
    pub(crate) fn evict_from_down_nodes(&mut self, nodes: &Snapshot) {
        let is_down = |name: &&Name| {
            nodes
                .get(name)
                .is_none_or(|node| node.info.base == Base::Down)
        };
        let down: Vec<_> = self.occupants.keys().filter(is_down).cloned().collect();

        for node in down {
            for id in self.occupant_ids(&node) {
                self.stop(id, Outcome::NodeLost(node.clone()));
            }
        }
    }

    /// Begins to stop an active job, unless it is stopping for another reason already.
    pub(crate) fn stop(&mut self, id: u32, outcome: Outcome) {
        if !self.is_stopping(id) {
            self.set_stage(id, Stage::Stopping(outcome));
        }
    }

    fn lose(&mut self, id: u32, node: &Name, now: UnixSeconds) {
        // A script usually ends of a lost node before the gateway knows of the loss. Its status says
        // nothing then, since it may have gone on after `run` failed.
        let stage = self
            .records
            .get(&id)
            .and_then(Record::run)
            .map(|run| &run.stage);
        let is_the_cause = match stage {
            Some(Stage::Stopping(Outcome::Ended(End::Exited(_) | End::Failed(_)))) => true,
            Some(Stage::Stopping(_)) | None => false,
            Some(Stage::Running | Stage::Suspended { .. }) => true,
        };

        if is_the_cause {
            self.set_stage(id, Stage::Stopping(Outcome::NodeLost(node.clone())));
        }
        self.vacate(id, node, now);
    }

    pub(crate) fn occupants_of(&self, node: &Name) -> impl Iterator<Item = &Record> {
        let ids = self.occupants.get(node).into_iter().flatten();
        ids.filter_map(|id| self.records.get(id))
    }

    fn occupant_ids(&self, node: &Name) -> Vec<u32> {
        self.occupants_of(node).map(|record| record.id).collect()
    }

    fn place_of(&self, id: u32, node: &Name) -> Option<(&Run, usize)> {
        let run = self.records.get(&id)?.run()?;
        Some((run, run.position(node)?))
    }

    pub(crate) fn is_stopping(&self, id: u32) -> bool {
        let run = self.records.get(&id).and_then(Record::run);
        run.is_some_and(|run| matches!(run.stage, Stage::Stopping(_)))
    }

    fn is_quiet(&self, agent: &Agent) -> bool {
        self.uptime - agent.heard_at > self.interval.saturating_mul(QUIET_INTERVALS)
    }
}

pub(crate) fn reason_from_agent(text: &str) -> String {
    let printable = text.chars().filter(|character| !character.is_control());
    printable.take(MAX_REASON).collect()
}

fn action(record: &Record, stage: &Stage) -> Action {
    if let (Stage::Stopping(Outcome::Requeued), Some(last)) = (stage, record.checkpoints.last) {
        let why = format!(
            "it was requeued, and will resume from checkpoint {}",
            last.number
        );
        return Action::Stop(Some(why));
    }

    match stage {
        Stage::Running => Action::Run,
        Stage::Suspended { .. } => Action::Suspend,
        Stage::Stopping(Outcome::Ended(End::Exited(_))) => Action::Stop(None),
        Stage::Stopping(outcome) => Action::Stop(outcome.reason()),
    }
}
