//! What keeps a pending job from starting: other jobs, its array's limit, or the nodes.

use std::sync::Arc;

use wikigate_core::{
    job::{JobId, PendingReason, Phase},
    time::UnixSeconds,
};

use crate::{
    Dependency, Event, Record, attempts, outcome::Outcome, parts::Parts, placement, record::State,
    scheduler::Verdict,
};

/// Works out whether a job could start, if it is pending.
pub(crate) fn review(parts: &mut Parts, id: JobId, now: UnixSeconds) {
    advance_dependency(parts, id, now);
    parts.relations.withdraw(id);

    let before = parts.scheduler.obstacle(id);
    let verdict = verdict(parts, id, now);
    match (parts.jobs.get(id), verdict) {
        (Ok(record), Some(verdict)) => parts.scheduler.set_verdict(record, verdict),
        _ => parts.scheduler.remove(id),
    }
    if parts.scheduler.obstacle(id) != before {
        parts.effects.views.insert(id);
    }

    if let Some(next) = parts.relations.next_to_offer(id.number) {
        parts.scheduler.reconsider(next);
    }
    cancel_if_hopeless(parts, id, now);
}

/// Why a pending job may not start now, whatever the nodes have free.
pub(crate) fn obstacle(parts: &Parts, record: &Record, now: UnixSeconds) -> Option<PendingReason> {
    let is_early = record.not_before > Some(now);
    let limit = record.array.and_then(|array| array.limit);
    let reached = limit.filter(|&limit| parts.relations.active_tasks(record.number) >= limit);

    record
        .hold()
        .or_else(|| unmet_dependency(parts, record))
        .or(is_early.then_some(PendingReason::BeginTime))
        .or(reached.map(|limit| PendingReason::ArrayLimit(limit.into())))
}

/// When a job started, or else `now`.
pub(crate) fn start_of(parts: &Parts, id: JobId, now: UnixSeconds) -> UnixSeconds {
    match parts.jobs.get(id).map(|record| &record.state) {
        Ok(State::Active(run)) => run.started_at,
        Ok(State::Over {
            started_at,
            ended_at,
            ..
        }) => started_at.unwrap_or(*ended_at),
        Ok(State::Pending) | Err(_) => now,
    }
}

/// Keeps what is left of a dependency.
pub(crate) fn set_dependency(record: &mut Record, left: Dependency, delay: Option<UnixSeconds>) {
    record.dependency = (!left.is_empty()).then(|| Arc::new(left));
    record.not_before = record.not_before.max(delay);
}

/// `None` for a job that is not pending, or that somebody holds.
fn verdict(parts: &mut Parts, id: JobId, now: UnixSeconds) -> Option<Verdict> {
    let record = pending(parts, id).filter(|record| record.held_by.is_none())?;
    if let Some(hold) = unmet_dependency(parts, record) {
        return Some(Verdict::Blocked(hold));
    }

    let verdict = placement::judge(record, &parts.ledger, now);
    let limit = record.array.and_then(|array| array.limit);
    match (&verdict, limit) {
        (Verdict::Runnable { .. }, Some(limit)) if !parts.relations.offer(id, limit) => {
            Some(Verdict::Blocked(PendingReason::ArrayLimit(limit.into())))
        }
        _ => Some(verdict),
    }
}

fn unmet_dependency(parts: &Parts, record: &Record) -> Option<PendingReason> {
    let dependency = record.dependency.as_ref()?;
    dependency.obstacle(parts.relations.is_first_of_its_name(record.id()))
}

/// It is done for a held job too, since the jobs that it waits for will be forgotten.
fn advance_dependency(parts: &mut Parts, id: JobId, now: UnixSeconds) {
    let Some(record) = pending(parts, id) else {
        return;
    };
    let Some(dependency) = &record.dependency else {
        return;
    };

    let (left, delay) = dependency.advanced(
        |job| parts.relations.summary(job),
        |job| start_of(parts, job, now),
    );
    if left != **dependency {
        let mut record = record.clone();
        set_dependency(&mut record, left, delay);
        parts.jobs.put(record);
        parts.relate(id);
    }
}

fn cancel_if_hopeless(parts: &mut Parts, id: JobId, now: UnixSeconds) {
    let is_hopeless = pending(parts, id).is_some_and(|record| {
        let cancels = record.dependency.iter().any(|it| it.cancels_if_broken);
        cancels && unmet_dependency(parts, record) == Some(PendingReason::DependencyNeverSatisfied)
    });

    if is_hopeless && attempts::end_pending(parts, id, Outcome::BrokenDependency, now).is_ok() {
        parts.effects.events.push(Event {
            action: "end-job",
            job: id,
            nodes: String::new(),
            reason: Outcome::BrokenDependency.reason(),
        });
    }
}

fn pending(parts: &Parts, id: JobId) -> Option<&Record> {
    let record = parts.jobs.get(id).ok();
    record.filter(|record| record.phase() == Phase::Pending)
}
