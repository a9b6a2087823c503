//! What a scheduler, an operator or a job's owner can do to a job.

use std::sync::Arc;

use nix::sys::signal::Signal;
use wikigate_core::{
    inventory::{Gres, Snapshot},
    job::{self, Command, Constraint, Modification, Phase},
    time::UnixSeconds,
};
use wikigate_wire::link::{End, ToAgent};

use crate::{
    Error, Holder, Queue, Record, Result,
    record::{Outcome, Stage},
};

const ON_NODES: &[Phase] = &[Phase::Running, Phase::Suspended];

impl Queue {
    /// `by` says whose hold a `Hold` is, and whose a `Release` may lift.
    pub fn command(
        &mut self,
        id: u32,
        command: &Command,
        by: Holder,
        nodes: &Snapshot,
        now: UnixSeconds,
    ) -> Result<()> {
        let record = self.record(id)?;
        let attempt = record.attempt();
        match command {
            Command::Start { tasks, .. } => self.start(id, tasks, nodes, now).map(drop),
            Command::Cancel {
                timed_out: true, ..
            } => self.cancel(id, Outcome::Ended(End::TimedOut), now),
            Command::Cancel { .. } => self.cancel(id, Outcome::Cancelled, now),
            Command::Hold => self.set_holder(id, Some(by), by),
            Command::Release => {
                // A job's obstacle is not reviewed while it is held.
                let obstacle = self.obstacle(record, nodes, now);
                self.set_holder(id, None, by)?;
                self.edit(id)?.obstacle = obstacle;
                Ok(())
            }
            Command::Preempt if record.restartable => {
                record.require(&[Phase::Running], "running")?;
                self.requeue(id);
                Ok(())
            }
            Command::Suspend | Command::Preempt => {
                record.require(&[Phase::Running], "running")?;
                self.set_stage(id, Stage::Suspended { since: now });
                Ok(())
            }
            Command::Resume => self.resume(id, nodes),
            Command::Requeue => {
                record.require(ON_NODES, "running or suspended")?;
                if !record.restartable {
                    return Err(Error::NotRestartable(id));
                }
                self.requeue(id);
                Ok(())
            }
            Command::Checkpoint { stops } => self.order_checkpoint(id, *stops),
            Command::Signal(signal) => {
                self.tell_nodes(id, ToAgent::Signal(attempt, signal_name(signal)?))
            }
            Command::Notify(text) => self.tell_nodes(id, ToAgent::Notice(attempt, text.clone())),
            Command::Modify(changes) => self.modify(id, changes, nodes, now),
        }
    }

    fn cancel(&mut self, id: u32, outcome: Outcome, now: UnixSeconds) -> Result<()> {
        let record = self.record(id)?;
        let stage = record.run().map(|run| &run.stage);
        let may_start_again = matches!(
            stage,
            Some(Stage::Stopping(outcome)) if outcome.requeues()
        );

        match record.phase() {
            Phase::Pending => self.finish(id, outcome, now),
            // Its failure may yet turn out to come from a lost node, which would requeue it.
            Phase::Completing if !may_start_again => self.edit(id)?.restartable = false,
            Phase::Completing | Phase::Running | Phase::Suspended => {
                self.set_stage(id, Stage::Stopping(outcome))
            }
            phase => {
                return Err(Error::WrongPhase {
                    job: id,
                    phase,
                    wanted: "pending, running or suspended",
                });
            }
        }
        Ok(())
    }

    fn set_holder(&mut self, id: u32, holder: Option<Holder>, by: Holder) -> Result<()> {
        let record = self.record(id)?;
        record.require(&[Phase::Pending], "pending")?;
        if by == Holder::Owner && record.holder == Some(Holder::Administrator) {
            return Err(Error::Invalid(format!(
                "job {id} is held by an administrator"
            )));
        }

        self.edit(id)?.holder = holder;
        Ok(())
    }

    fn resume(&mut self, id: u32, nodes: &Snapshot) -> Result<()> {
        let record = self.record(id)?;
        record.require(&[Phase::Suspended], "suspended")?;

        for share in record.run().iter().flat_map(|run| run.allocation.iter()) {
            let cpus = nodes.get(&share.node).and_then(|node| node.info.cpus);
            if Some(self.usage(&share.node).cpus + share.resources.cpus) > cpus {
                return Err(Error::Invalid(format!(
                    "other jobs have job {id}'s CPUs on {}",
                    share.node
                )));
            }
        }
        self.set_stage(id, Stage::Running);
        Ok(())
    }

    /// Unlike orders, these are not repeated, so they are refused unless every node can be told.
    fn tell_nodes(&mut self, id: u32, message: ToAgent) -> Result<()> {
        let record = self.record(id)?;
        record.require(&[Phase::Running], "running")?;

        let nodes: Vec<_> = record
            .run()
            .iter()
            .flat_map(|run| run.allocation.nodes().cloned())
            .collect();
        if let Some(node) = nodes.iter().find(|node| !self.is_ready(node)) {
            return Err(Error::NotLinked(node.clone()));
        }
        self.changes
            .messages
            .extend(nodes.into_iter().map(|node| (node, message.clone())));
        Ok(())
    }

    fn modify(
        &mut self,
        id: u32,
        changes: &[Modification],
        nodes: &Snapshot,
        now: UnixSeconds,
    ) -> Result<()> {
        let mut record = self.record(id)?.clone();
        record.require(
            &[Phase::Pending, Phase::Running, Phase::Suspended],
            "pending, running or suspended",
        )?;
        let request_before = record.request.clone();
        for change in changes {
            apply(&mut record, change)?;
        }

        if record.request != request_before {
            record.require(&[Phase::Pending], "pending")?;
            self.check_possible(&record, nodes, now)?;
        }
        match record.run() {
            Some(run) => self.changes.orders.extend(run.allocation.nodes().cloned()),
            None => record.obstacle = self.obstacle(&record, nodes, now),
        }
        *self.edit(id)? = record;
        Ok(())
    }
}

fn apply(record: &mut Record, change: &Modification) -> Result<()> {
    let request = Arc::make_mut(&mut record.request);
    match change.clone() {
        Modification::Account(account) => record.account = account,
        Modification::Comment(comment) => record.comment = comment,
        Modification::Name(name) => record.name = name,
        Modification::Wckey(wckey) => record.wckey = wckey,
        Modification::NotBefore(time) => record.not_before = Some(time).filter(|time| time.0 > 0),
        Modification::TimeLimit { minutes } => {
            record.time_limit_seconds =
                Some(minutes.saturating_mul(60)).filter(|&seconds| seconds > 0);
        }
        Modification::Partition(partition) => request.partitions = vec![partition],
        Modification::Features(features) => request.constraint = Constraint(features),
        Modification::RequiredNodes(nodes) => request.required_nodes = nodes,
        Modification::Gres(list) => {
            let gres = Gres::parse_list(&list);
            request.gres_per_node = gres.map_err(|error| Error::Invalid(error.to_string()))?;
        }
        Modification::Nodes(count) => {
            request.min_nodes = count.max(1);
            request.max_nodes = Some(request.min_nodes);
            if request.tasks_follow_nodes {
                request.tasks = request.min_nodes;
            }
        }
        Modification::Dependency(jobs) if matches!(jobs.as_str(), "" | "0") => {}
        Modification::Dependency(_) => {
            return Err(Error::Invalid(
                "this queue keeps no dependencies between jobs".into(),
            ));
        }
    }
    Ok(())
}

fn signal_name(signal: &job::Signal) -> Result<String> {
    let text = signal.to_string();
    let known = match text.parse::<i32>() {
        Ok(number) => Signal::try_from(number),
        Err(_) => format!("SIG{text}").parse(),
    };
    let known =
        known.map_err(|_| Error::Invalid(format!("agents cannot send the signal {text}")))?;
    Ok(known.as_str().to_owned())
}
