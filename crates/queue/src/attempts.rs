//! The life of an attempt: it begins, is stopped, leaves its nodes one by one, and ends.
//!
//! An attempt ends only once each of its nodes has said that nothing of it is left, or is known to
//! have paused it for good. So no job ever runs twice at once.

use std::sync::Arc;

use wikigate_core::{
    hostlist::{Name, fold, sorted_names},
    job::{EndedAttempt, JobId, Share},
    time::UnixSeconds,
};
use wikigate_wire::{
    Blame, Fault,
    link::{End, Usage},
};

use crate::{
    Event, HeldBy, Record, Result,
    checkpoints::{self, AttemptCheckpoints},
    ledger::Grant,
    outcome::Outcome,
    parts::Parts,
    placement::{self, Placed},
    record::{Host, LaunchState, Run, Stage, State, random_secret},
    scheduler::Verdict,
    view,
};

/// A fault of unclear cause that follows a job to so many nodes is the job's own.
const MAX_AVOIDED_NODES: u32 = 16;
/// A job that is interrupted so often without getting anywhere may be the cause, and is held.
const MAX_INTERRUPTIONS: u32 = 10;

pub(crate) fn begin(parts: &mut Parts, id: JobId, placed: Placed, now: UnixSeconds) -> Result<()> {
    let run = Run {
        stage: match placed.after.is_empty() {
            true => Stage::Running,
            false => Stage::Starting {
                after: placed.after,
            },
        },
        allocation: placed.allocation,
        hosts: placed.hosts,
        started_at: now,
        interval: parts.timing.interval,
        secret: random_secret()?,
        checkpoints: AttemptCheckpoints::default(),
        partition: placed.partition,
        panel: parts.witnesses.number(),
        launch: LaunchState::Unknown,
        suspended_seconds: 0,
        ended_at: None,
    };

    let record = parts.jobs.edit(id)?;
    record.state = State::Active(Box::new(run));
    record.setbacks.unconfirmed = None;

    parts.relate(id);
    parts.scheduler.remove(id);
    parts.effects.scripts.insert(id);
    claim_nodes(parts, id);
    checkpoints::watch(parts, id);
    Ok(())
}

/// Enters what the attempt holds in the ledger, and has its nodes told.
pub(crate) fn claim_nodes(parts: &mut Parts, id: JobId) {
    let Some(run) = parts.jobs.run(id) else {
        return;
    };

    for (share, host) in run.places() {
        parts
            .ledger
            .allocate(id, &share.node, grant(&run.stage, share, host));
        parts.effects.usage.insert(share.node.clone());
        parts.effects.orders.insert(share.node.clone());
    }
}

/// A suspended job gives up its CPUs, and keeps its memory and GPUs.
fn grant(stage: &Stage, share: &Share, host: &Host) -> Grant {
    let mut grant = Grant {
        resources: share.resources.clone(),
        cpus: host.cpus.clone(),
        gpus: host.gpus.clone(),
    };
    if matches!(stage, Stage::Suspended { .. }) {
        grant.resources.cpus = 0;
        grant.cpus.clear();
    }
    grant
}

pub(crate) fn set_stage(parts: &mut Parts, id: JobId, stage: Stage, now: UnixSeconds) {
    let Some(run) = parts.jobs.edit_run(id) else {
        return;
    };

    match std::mem::replace(&mut run.stage, stage) {
        Stage::Suspended { since } => {
            run.suspended_seconds += now.seconds_since(since).max(0).unsigned_abs();
        }
        Stage::Starting { .. } => {
            run.started_at = now;
            if run.outcome().is_some() {
                run.launch = LaunchState::NeverStarted;
            }
        }
        Stage::Running | Stage::Stopping(_) => {}
    }
    claim_nodes(parts, id);
    parts.channels.wake(id);
}

/// Begins to stop an active job, unless it is stopping for a weightier cause already.
pub(crate) fn stop(parts: &mut Parts, id: JobId, outcome: Outcome, now: UnixSeconds) {
    let earlier = parts.jobs.run(id).and_then(Run::outcome);
    if earlier.is_none_or(|earlier| outcome.overrides(earlier)) {
        set_stage(parts, id, Stage::Stopping(outcome), now);
    }
}

/// Gives up a node on which the attempt cannot be running any more.
pub(crate) fn lose(parts: &mut Parts, id: JobId, node: &Name, now: UnixSeconds) {
    stop(parts, id, Outcome::NodeLost(node.clone()), now);
    vacate(parts, id, node, None, now);
}

/// Notes that nothing of a stopping job can run on this node any more.
pub(crate) fn vacate(
    parts: &mut Parts,
    id: JobId,
    node: &Name,
    usage: Option<Usage>,
    now: UnixSeconds,
) {
    let Some(run) = parts.jobs.edit_run(id) else {
        return;
    };
    let Some(host) = run
        .position(node)
        .and_then(|position| run.hosts.get_mut(position))
    else {
        return;
    };
    host.is_vacated = true;
    host.usage = usage.or(host.usage);
    let is_last = run.places().next().is_none();

    parts.ledger.free(id, node);
    parts.effects.usage.insert(node.clone());
    parts.effects.orders.insert(node.clone());
    if is_last {
        end(parts, id, now);
    }

    for successor in parts.ledger.jobs_on(node) {
        start_if_clear(parts, successor, now);
    }
}

/// Lets a job run once those whose place it takes have left its nodes.
fn start_if_clear(parts: &mut Parts, id: JobId, now: UnixSeconds) {
    let Some(run) = parts.jobs.run(id) else {
        return;
    };
    let Stage::Starting { after } = &run.stage else {
        return;
    };

    let is_in_the_way = after.iter().any(|attempt| {
        let record = parts.jobs.get(attempt.job_id()).ok();
        let other = record
            .filter(|record| record.attempt() == *attempt)
            .and_then(Record::run);
        let mut places = other.into_iter().flat_map(Run::places);
        places.any(|(share, _)| run.allocation.has(&share.node))
    });
    if !is_in_the_way {
        set_stage(parts, id, Stage::Running, now);
        parts.effects.scripts.insert(id);
    }
}

/// Records an attempt that has left all its nodes, and ends or requeues its job.
pub(crate) fn end(parts: &mut Parts, id: JobId, now: UnixSeconds) {
    let Ok(mut record) = parts.jobs.get(id).cloned() else {
        return;
    };
    let State::Active(run) = std::mem::take(&mut record.state) else {
        return;
    };
    let Some(mut outcome) = run.outcome().cloned() else {
        return;
    };

    // A script that was never started can be started elsewhere, even with --no-requeue.
    let never_started = run.launch == LaunchState::NeverStarted;
    let may_restart = record.restartable || (record.has_script && never_started);
    let mut is_requeued = may_restart && outcome.requeues();
    if let Outcome::Fault(fault) = outcome.clone() {
        is_requeued = is_requeued && survives(parts, &mut record, &fault, now);
        if !is_requeued && matches!(fault.blame, Blame::Account | Blame::Unclear) {
            outcome = Outcome::Ended(End::Failed(fault.to_string()));
        }
    }

    parts.effects.note(Event {
        action: if is_requeued { "return-job" } else { "end-job" },
        job: id,
        nodes: run.allocation.hostlist(),
        reason: outcome.reason(),
    });

    let is_unconfirmed = matches!(outcome, Outcome::NodeLost(_));
    record.state = State::Over {
        outcome,
        allocation: run.allocation.clone(),
        started_at: Some(run.started_at),
        ended_at: run.ended_at.unwrap_or(now).max(run.started_at),
        usage: run.usage(),
        is_recorded: true,
    };
    let mut job = view::job(&record, None);
    view::in_partition(&mut job.request, &run.partition);
    let request = job.request.clone();
    parts.effects.ended_attempts.push(EndedAttempt {
        job,
        is_requeued,
        suspended_seconds: run.suspended_seconds,
    });

    if is_requeued {
        record.state = State::Pending;
        record.restarts = record.restarts.saturating_add(1);
        record.setbacks.failed_launches += u32::from(never_started);
        // With its old place, a job that is saved at each time limit would stay ahead for ever.
        if !run.checkpoints.steps_near_limit.is_empty() {
            record.turn = Some(parts.jobs.last_turn(now));
        }
        record.setbacks.unconfirmed = is_unconfirmed.then_some(run);
    } else {
        record.request = request;
        record.checkpoints.complete.clear();
    }
    parts.put(record, now);
}

/// Notes a fault against the job, and says whether the job goes back into the queue.
fn survives(parts: &Parts, record: &mut Record, fault: &Fault, now: UnixSeconds) -> bool {
    match fault.blame {
        Blame::Node => true,
        Blame::Interruption => {
            record.setbacks.interruptions += 1;
            if record.setbacks.interruptions >= MAX_INTERRUPTIONS {
                let why = format!("it was interrupted {MAX_INTERRUPTIONS} times, last on {fault}");
                record.held_by = Some(HeldBy::Gateway(why));
            }
            true
        }
        Blame::Account | Blame::Unclear => {
            let mut elsewhere = record.clone();
            let mut excluded = sorted_names(&record.request.excluded_nodes);
            if let Err(at) = excluded.binary_search(&fault.node) {
                excluded.insert(at, fault.node.clone());
            }
            Arc::make_mut(&mut elsewhere.request).excluded_nodes = fold(&excluded);
            elsewhere.setbacks.avoided_nodes += 1;

            let verdict = placement::judge(&elsewhere, &parts.ledger, now);
            let has_other_nodes = !matches!(verdict, Verdict::NoNodes { .. });
            if has_other_nodes && elsewhere.setbacks.avoided_nodes <= MAX_AVOIDED_NODES {
                *record = elsewhere;
                return true;
            }

            // To end the job would throw away what it has saved.
            let has_checkpoint = !record.checkpoints.complete.is_empty();
            if has_checkpoint {
                record.held_by = Some(HeldBy::Gateway(fault.to_string()));
            }
            has_checkpoint
        }
    }
}

/// Ends a job that has no nodes.
pub(crate) fn end_pending(
    parts: &mut Parts,
    id: JobId,
    outcome: Outcome,
    now: UnixSeconds,
) -> Result<()> {
    let mut record = parts.jobs.get(id)?.clone();
    record.state = State::Over {
        outcome,
        allocation: Default::default(),
        started_at: None,
        ended_at: now,
        usage: None,
        is_recorded: true,
    };
    record.checkpoints.complete.clear();
    record.setbacks.unconfirmed = None;

    record_end(parts, &record);
    parts.put(record, now);
    Ok(())
}

pub(crate) fn record_end(parts: &mut Parts, record: &Record) {
    parts.effects.ended_attempts.push(EndedAttempt {
        job: view::job(record, None),
        is_requeued: false,
        suspended_seconds: 0,
    });
}
