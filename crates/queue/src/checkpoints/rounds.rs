//! Beginning, following and ending a job's rounds.

use std::{sync::Arc, time::Duration};

use wikigate_channel::{Part, Phase as RoundPhase, Rounds, Verdict};
use wikigate_core::{
    hostlist::Name,
    job::{self, Phase},
    time::UnixSeconds,
};

use super::{
    Checkpointer, Purpose,
    layout::{self, Obstacle},
    stored::{Checkpoint, CopyLayout, Latest, Member},
};
use crate::{Record, outcome::Outcome, statuses::reason_from_agent};

/// How long ranks that are starting have to open the channel, and nodes to count. Ranks wait in
/// `due` during the count, so this is short.
const ASKED_WITHIN: Duration = Duration::from_secs(10);
/// The copies may take this many times as long as the saves.
const COPY_TIMEOUTS: u32 = 12;

pub(super) fn follow(job: &mut Checkpointer<'_>) {
    let (Some(record), Some(attempt)) = (job.record(), job.attempt()) else {
        return;
    };

    match (record.phase(), attempt.purpose()) {
        (Phase::Running, Some(_)) if attempt.open_round().is_some() => follow_round(job),
        (Phase::Running, Some(purpose)) => try_to_begin(job, purpose),
        (Phase::Running, None) if is_interval_over(record, job.now) => {
            job.order(Purpose::Routine);
            try_to_begin(job, Purpose::Routine);
        }
        (Phase::Suspended, Some(_)) => give_up(job, "the job was suspended".into()),
        (_, Some(_)) => job.end_round(),
        (_, None) => {}
    }
}

fn try_to_begin(job: &mut Checkpointer<'_>, purpose: Purpose) {
    let obstacle = match layout::for_round(job.parts, job.id) {
        Ok((step, layout)) => return begin(job, purpose, step, layout),
        Err(obstacle) => obstacle,
    };

    let checkpoint_timeout = job.parts.timing.checkpoint_timeout;
    let timeout = match obstacle {
        Obstacle::Unheard(_) => checkpoint_timeout,
        _ => ASKED_WITHIN.min(checkpoint_timeout),
    };
    if job.has_waited(timeout) {
        give_up(job, obstacle.to_string());
    }
}

fn begin(job: &mut Checkpointer<'_>, purpose: Purpose, step: u64, layout: CopyLayout) {
    let mut number = 0;
    job.edit_job(|checkpoints| {
        checkpoints.last_round += 1;
        number = checkpoints.last_round;
    });

    job.edit_attempt(|attempt| {
        let earlier = attempt.latest.take().filter(|latest| latest.step == step);
        let mut rounds = earlier.map(|latest| latest.rounds).unwrap_or_default();
        rounds.begin(number, purpose.stops());

        attempt.order = None;
        attempt.first_round.get_or_insert(number);
        attempt.latest = Some(Latest {
            step,
            purpose,
            rounds,
            layout,
        });
    });
    job.announce_phase();
}

fn follow_round(job: &mut Checkpointer<'_>) {
    let latest = job.attempt().and_then(|attempt| attempt.open_round());
    let Some((latest, status)) = latest.zip(job.parts.channels.statuses.get(&job.id)) else {
        return;
    };
    let members = &latest.layout.members;
    let report_of = |member: &Member| {
        let reports = status.reports.get(&member.node)?;
        reports.iter().find(|report| report.step == latest.step)
    };

    let mut rounds = latest.rounds;
    let answers = members
        .iter()
        .map(|member| report_of(member)?.answer.as_ref());
    match rounds.hear(answers) {
        Verdict::Advanced => advance(job, rounds),
        Verdict::Committed(parts) => commit(job, rounds, parts),
        Verdict::Failed { node, why } => {
            let why = format!("{}: {}", members[node].node, reason_from_agent(&why));
            give_up(job, why);
        }
        Verdict::WaitingFor(node) => {
            let member = &members[node];
            let has_ended =
                status.reports.contains_key(&member.node) && report_of(member).is_none();
            let timeout = timeout_in(rounds.phase, job.parts.timing.checkpoint_timeout);
            let node = member.node.clone();

            if has_ended {
                give_up(job, "its ranks have ended".into());
            } else if job.has_waited(timeout) {
                give_up(job, too_late(&node, rounds.phase, timeout));
            }
        }
    }
}

fn timeout_in(phase: RoundPhase, checkpoint_timeout: Duration) -> Duration {
    match phase {
        RoundPhase::Counting => ASKED_WITHIN,
        RoundPhase::Copying => checkpoint_timeout.saturating_mul(COPY_TIMEOUTS),
        _ => checkpoint_timeout,
    }
}

fn advance(job: &mut Checkpointer<'_>, rounds: Rounds) {
    job.edit_attempt(|attempt| {
        if let Some(latest) = &mut attempt.latest {
            latest.rounds = rounds;
        }
    });
    job.announce_phase();
}

fn commit(job: &mut Checkpointer<'_>, rounds: Rounds, parts: Vec<Part>) {
    let Some(latest) = job.attempt().and_then(|attempt| attempt.latest.clone()) else {
        return;
    };
    let first_round = job.attempt().and_then(|attempt| attempt.first_round);
    let Ok(record) = job.parts.jobs.edit(job.id) else {
        return;
    };
    keep_task_count(record);
    record.setbacks.interruptions = 0;

    let now = job.now;
    let number = rounds.number;
    let bytes = parts
        .iter()
        .map(|part| part.bytes)
        .fold(0, u64::saturating_add);
    let checkpoint = Checkpoint {
        number,
        layout: latest.layout,
        parts,
    };
    record
        .checkpoints
        .keep(checkpoint, first_round.unwrap_or(number));
    record.checkpoints.last = Some(job::Checkpoint {
        number,
        saved_at: now,
        bytes,
    });
    record.checkpoints.failure = None;

    job.edit_attempt(|attempt| attempt.idle_since = Some(now));
    advance(job, rounds);
    job.note(
        "save-checkpoint",
        format!("checkpoint {number} has {bytes} bytes"),
    );
    if rounds.stops {
        job.stop(Outcome::Requeued);
        job.end_round();
    }
}

/// The job is now treated as one without checkpoints. An order that waits behind a failed round
/// fails with it, so that nobody waits for two time-outs.
fn give_up(job: &mut Checkpointer<'_>, why: String) {
    let purpose = job.attempt().and_then(|attempt| attempt.purpose());
    job.end_round();
    job.edit_attempt(|attempt| attempt.failures = attempt.failures.wrapping_add(1));

    let mut earlier = None;
    job.edit_job(|checkpoints| earlier = checkpoints.failure.replace(why.clone()));
    let is_repeat = purpose == Some(Purpose::Routine) && earlier.as_ref() == Some(&why);
    if !is_repeat {
        job.note("fail-checkpoint", why);
    }
    if purpose == Some(Purpose::Requeue) {
        job.stop(Outcome::Requeued);
    }
}

fn is_interval_over(record: &Record, now: UnixSeconds) -> bool {
    let since = record
        .run()
        .map(|run| run.checkpoints.idle_since.unwrap_or(run.started_at));
    let waited = since.and_then(|since| u64::try_from(now.seconds_since(since)).ok());
    record
        .checkpoints
        .interval_seconds
        .is_some_and(|interval| waited >= Some(interval))
}

fn too_late(node: &Name, phase: RoundPhase, timeout: Duration) -> String {
    let seconds = timeout.as_secs();
    match phase {
        RoundPhase::Counting => format!("the agent of {node} did not answer within {seconds} s"),
        RoundPhase::Copying => format!("the copies from {node} were not made within {seconds} s"),
        _ => {
            format!("the ranks on {node} did not save within the checkpoint_timeout of {seconds} s")
        }
    }
}

/// A checkpoint fits only as many ranks as it has parts. A job that asked for a range of nodes, with a
/// task on each, must get the same number again.
fn keep_task_count(record: &mut Record) {
    let nodes = record.run().map(|run| run.allocation.len() as u64);
    if let Some(nodes) = nodes.filter(|_| record.request.tasks_follow_nodes) {
        let request = Arc::make_mut(&mut record.request);
        request.tasks = request.tasks_on(nodes);
        request.min_nodes = nodes;
        request.max_nodes = Some(nodes);
    }
}
