//! What a scheduler, an operator or a job's owner can do to a job.

use std::sync::Arc;

use nix::sys::signal::Signal;
use wikigate_core::{
    inventory::Gres,
    job::{self, Command, Constraint, JobId, Modification, Phase, TaskList},
    time::UnixSeconds,
};
use wikigate_wire::link::{End, ToAgent};

use crate::{
    Error, HeldBy, Record, Result, admission, attempts,
    checkpoints::{self, Purpose},
    outcome::Outcome,
    parts::Parts,
    placement,
    record::{Run, Stage},
    waiting,
};

const UNFINISHED: &[Phase] = &[
    Phase::Pending,
    Phase::Starting,
    Phase::Running,
    Phase::Suspended,
];

/// `by` says whose hold a `Hold` is, and whose a `Release` may lift. A command on an array is
/// carried out on each task that takes it, and fails only if none does.
pub(crate) fn carry_out(
    parts: &mut Parts,
    id: JobId,
    command: &Command,
    by: HeldBy,
    now: UnixSeconds,
) -> Result<()> {
    let tasks: Vec<_> = match command {
        Command::Start { .. } => vec![id],
        _ => parts.jobs.tasks_of(id).map(Record::id).collect(),
    };

    let results = tasks
        .into_iter()
        .map(|task| carry_out_on_one(parts, task, command, by.clone(), now));
    let result = results.reduce(|earlier, later| later.or(earlier));
    result.unwrap_or(Err(Error::NoSuchJob(id)))
}

fn carry_out_on_one(
    parts: &mut Parts,
    id: JobId,
    command: &Command,
    by: HeldBy,
    now: UnixSeconds,
) -> Result<()> {
    let is_faulty = matches!(parts.jobs.get(id)?.held_by, Some(HeldBy::Gateway(_)));
    let runs_again = match command {
        Command::Requeue | Command::Checkpoint { stops: true } => true,
        Command::Hold | Command::Release => is_faulty,
        _ => false,
    };
    let is_owners = by == HeldBy::Owner;

    apply_command(parts, id, command, by, now)?;

    // With its old place, a job that its owner restarts could stay ahead of all others for ever.
    if runs_again && is_owners {
        let turn = parts.jobs.last_turn(now);
        parts.jobs.edit(id)?.turn = Some(turn);
        parts.scheduler.reconsider(id);
    }
    Ok(())
}

fn apply_command(
    parts: &mut Parts,
    id: JobId,
    command: &Command,
    by: HeldBy,
    now: UnixSeconds,
) -> Result<()> {
    let record = parts.jobs.get(id)?;
    let attempt = record.attempt();
    match command {
        Command::Start { tasks, .. } => start(parts, id, tasks, now),
        Command::Cancel {
            timed_out: true, ..
        } => cancel(parts, id, Outcome::Ended(End::TimedOut), now),
        Command::Cancel { .. } => cancel(parts, id, Outcome::Cancelled, now),
        Command::Hold => set_hold(parts, id, Some(by.clone()), &by, now),
        Command::Release => set_hold(parts, id, None, &by, now),
        Command::Preempt if record.restartable => requeue(parts, id, now),
        Command::Requeue => requeue(parts, id, now),
        Command::Suspend | Command::Preempt => {
            record.require(&[Phase::Running], "running")?;
            attempts::set_stage(parts, id, Stage::Suspended { since: now }, now);
            Ok(())
        }
        Command::Resume => resume(parts, id, now),
        Command::Checkpoint { stops } => {
            record.require(&[Phase::Running], "running")?;
            require_restartable(record)?;
            let purpose = if *stops {
                Purpose::SaveAndStop
            } else {
                Purpose::Save
            };
            checkpoints::order(parts, id, purpose, now);
            Ok(())
        }
        Command::Signal(signal) => {
            tell_nodes(parts, id, ToAgent::Signal(attempt, signal_name(signal)?))
        }
        Command::Notify(text) => tell_nodes(parts, id, ToAgent::Notice(attempt, text.clone())),
        Command::Modify(changes) => modify(parts, id, changes, &by, now),
    }
}

/// Starts a job on these tasks, or with none, where it fits.
pub(crate) fn start(
    parts: &mut Parts,
    id: JobId,
    tasks: &TaskList,
    now: UnixSeconds,
) -> Result<()> {
    let record = parts.jobs.get(id)?;
    record.require(&[Phase::Pending], "pending")?;
    if let Some(why) = waiting::obstacle(parts, record, now) {
        return Err(Error::Held { job: id, why });
    }

    let placed = match tasks.is_empty() {
        true => placement::choose(parts, record, now)?,
        false => placement::check(parts, record, tasks, now)?,
    };
    attempts::begin(parts, id, placed, now)
}

pub(crate) fn cancel(
    parts: &mut Parts,
    id: JobId,
    outcome: Outcome,
    now: UnixSeconds,
) -> Result<()> {
    let record = parts.jobs.get(id)?;
    match record.run().map(Run::outcome) {
        Some(Some(earlier)) if !earlier.requeues() => {}
        Some(_) => attempts::set_stage(parts, id, Stage::Stopping(outcome), now),
        None => {
            record.require(UNFINISHED, "pending, running or suspended")?;
            attempts::end_pending(parts, id, outcome, now)?;
        }
    }
    Ok(())
}

/// Saves the job first, if it may be able to answer.
fn requeue(parts: &mut Parts, id: JobId, now: UnixSeconds) -> Result<()> {
    let record = parts.jobs.get(id)?;
    record.require(
        &[Phase::Starting, Phase::Running, Phase::Suspended],
        "running or suspended",
    )?;
    require_restartable(record)?;

    let can_save = |run: &Run| run.stage == Stage::Running && run.checkpoints.has_used_channel;
    match record.run().is_some_and(can_save) {
        true => checkpoints::order(parts, id, Purpose::Requeue, now),
        false => attempts::stop(parts, id, Outcome::Requeued, now),
    }
    Ok(())
}

fn require_restartable(record: &Record) -> Result<()> {
    match record.restartable {
        true => Ok(()),
        false => Err(Error::NotRestartable(record.id())),
    }
}

fn set_hold(
    parts: &mut Parts,
    id: JobId,
    held_by: Option<HeldBy>,
    by: &HeldBy,
    now: UnixSeconds,
) -> Result<()> {
    let mut record = parts.jobs.get(id)?.clone();
    record.require(&[Phase::Pending], "pending")?;
    if *by == HeldBy::Owner && record.held_by == Some(HeldBy::Administrator) {
        return Err(Error::Invalid(format!(
            "job {id} is held by an administrator"
        )));
    }

    record.held_by = held_by;
    record.setbacks.interruptions = 0;
    parts.put(record, now);
    Ok(())
}

/// Other jobs may have the CPUs that the job had, so it is given free ones.
fn resume(parts: &mut Parts, id: JobId, now: UnixSeconds) -> Result<()> {
    let record = parts.jobs.get(id)?;
    record.require(&[Phase::Suspended], "suspended")?;

    let mut chosen = Vec::new();
    for share in record.run().iter().flat_map(|run| run.allocation.iter()) {
        let wanted = share.resources.cpus;
        let account = parts.ledger.account(&share.node);
        let Some(account) = account.filter(|account| account.free_cpus() >= wanted) else {
            let node = &share.node;
            return Err(Error::Invalid(format!(
                "other jobs have job {id}'s CPUs on {node}"
            )));
        };
        chosen.push(account.choose_cpus(wanted));
    }

    let hosts = parts
        .jobs
        .edit_run(id)
        .into_iter()
        .flat_map(|run| &mut run.hosts);
    for (host, cpus) in hosts.zip(chosen) {
        host.cpus = cpus;
    }
    attempts::set_stage(parts, id, Stage::Running, now);
    Ok(())
}

/// Unlike orders, these are not repeated, so they are refused unless every node can be told.
fn tell_nodes(parts: &mut Parts, id: JobId, message: ToAgent) -> Result<()> {
    let record = parts.jobs.get(id)?;
    record.require(&[Phase::Running], "running")?;

    let nodes = || {
        record
            .run()
            .into_iter()
            .flat_map(|run| run.allocation.nodes())
    };
    if let Some(node) = nodes().find(|node| !parts.links.is_heard(node)) {
        return Err(Error::NotLinked(node.clone()));
    }

    let messages = nodes().map(|node| (node.clone(), message.clone()));
    parts.effects.messages.extend(messages);
    Ok(())
}

fn modify(
    parts: &mut Parts,
    id: JobId,
    changes: &[Modification],
    by: &HeldBy,
    now: UnixSeconds,
) -> Result<()> {
    let mut record = parts.jobs.get(id)?.clone();
    record.require(UNFINISHED, "pending, running or suspended")?;

    let request_before = record.request.clone();
    let limit_before = record.time_limit_seconds.unwrap_or(u64::MAX);
    for change in changes {
        apply(parts, &mut record, change, now)?;
    }

    if *by == HeldBy::Owner && record.time_limit_seconds.unwrap_or(u64::MAX) > limit_before {
        return Err(Error::Invalid(format!(
            "only an operator may give job {id} more time"
        )));
    }
    if record.request != request_before {
        record.require(&[Phase::Pending], "pending")?;
        placement::check_possible(&record, &parts.ledger, now)?;
    }

    let nodes = record
        .run()
        .into_iter()
        .flat_map(|run| run.allocation.nodes());
    parts.effects.orders.extend(nodes.cloned());
    parts.put(record, now);
    Ok(())
}

fn apply(
    parts: &Parts,
    record: &mut Record,
    change: &Modification,
    now: UnixSeconds,
) -> Result<()> {
    let request = Arc::make_mut(&mut record.request);
    match change.clone() {
        Modification::Account(account) => record.account = account,
        Modification::Comment(comment) => record.comment = comment,
        Modification::Name(name) => record.name = name,
        Modification::Wckey(wckey) => record.wckey = wckey,
        Modification::NotBefore(time) => record.not_before = Some(time).filter(|time| time.0 > 0),
        Modification::TimeLimit { seconds } => {
            record.time_limit_seconds = (seconds > 0).then_some(seconds)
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
            request.max_nodes = request.max_nodes.map(|most| most.max(count));
            if request.tasks_follow_nodes {
                request.tasks = request
                    .min_nodes
                    .saturating_mul(request.tasks_per_node.unwrap_or(1));
            }
        }
        Modification::Dependency(text) => admission::change_dependency(parts, record, &text, now)?,
    }
    Ok(())
}

/// The name by which agents know a signal.
pub fn signal_name(signal: &job::Signal) -> Result<String> {
    let text = signal.to_string();
    let known = match text.parse::<i32>() {
        Ok(number) => Signal::try_from(number),
        Err(_) => format!("SIG{text}").parse(),
    };
    let known =
        known.map_err(|_| Error::Invalid(format!("agents cannot send the signal {text}")))?;
    Ok(known.as_str().to_owned())
}
