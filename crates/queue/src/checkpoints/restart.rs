//! What the ranks of a restarted job resume from.

use wikigate_core::{hostlist::Name, job::Phase};
use wikigate_wire::{
    checkpoint::{ChannelReport, Origin, Restore, Source},
    link::ToAgent,
};

use super::{Checkpointer, Purpose, stored::Checkpoint};
use crate::{HeldBy, Record, outcome::Outcome, parts::Parts, statuses::reason_from_agent};

/// The answer to a node that asks. A job that is being stopped may just have lost its checkpoint,
/// and its remaining ranks must not start afresh beside those that have resumed.
pub(super) fn origin(
    parts: &Parts,
    record: &Record,
    node: &Name,
    report: &ChannelReport,
) -> Option<Origin> {
    if report.restore != Restore::Asking || record.phase() == Phase::Completing {
        return None;
    }
    let Some(checkpoint) = checkpoint_for(record, report) else {
        return Some(Origin::Beginning);
    };

    let source = |rank| {
        let member = checkpoint.layout.member_with(rank)?;
        let mut holders = [member.node.clone(), member.partner.clone()];
        holders.sort_by_key(|holder| (holder != node, !parts.links.is_heard(holder)));

        let part = checkpoint.parts.get(rank as usize)?.clone();
        Some(Source {
            rank,
            part,
            holders,
        })
    };
    Some(Origin::Checkpoint {
        access: checkpoint.layout.access(record.id(), checkpoint.number),
        sources: report.ranks.clone().map_while(source).collect(),
        timeout: parts.timing.checkpoint_timeout,
    })
}

pub(super) fn follow(job: &mut Checkpointer<'_>, report: &ChannelReport) {
    let Some(record) = job
        .record()
        .filter(|record| record.phase() != Phase::Completing)
    else {
        return;
    };
    let number = checkpoint_for(record, report).map(|checkpoint| checkpoint.number);
    let has_run_before = record.restarts > record.setbacks.failed_launches;

    match (&report.restore, number) {
        (Restore::Asking, _) if !job.status().announced.insert(report.step) => {}
        (Restore::Asking, Some(number)) => resume_from(job, number),
        (Restore::Asking, None) if has_run_before => {
            let text = format!(
                "this command has no checkpoint of {} ranks, so it starts from the beginning",
                report.size
            );
            announce(job, "start-afresh", text);
        }
        (Restore::Lost(why), Some(number)) => {
            job.edit_job(|checkpoints| {
                checkpoints
                    .complete
                    .retain(|checkpoint| checkpoint.number != number);
                checkpoints.last.take_if(|last| last.number == number);
            });
            super::watch(job.parts, job.id);
            restart_again(
                job,
                format!("checkpoint {number} is lost: {}", reason_from_agent(why)),
            );
        }
        (Restore::OutOfReach(why), Some(number)) => {
            let why = format!(
                "checkpoint {number} is out of reach: {}",
                reason_from_agent(why)
            );
            if let Ok(record) = job.parts.jobs.edit(job.id) {
                record.held_by = Some(HeldBy::Gateway(why.clone()));
            }
            restart_again(job, why);
        }
        _ => {}
    }
}

fn resume_from(job: &mut Checkpointer<'_>, number: u64) {
    announce(
        job,
        "restore-checkpoint",
        format!("restoring checkpoint {number}"),
    );
    job.edit_attempt(|attempt| attempt.has_resumed = true);
    job.edit_job(|checkpoints| checkpoints.failure = None);

    // What made the job restart may have cost a copy, or its node may be about to go.
    job.order(Purpose::Routine);
}

/// Some ranks may have resumed already, so all must start again.
fn restart_again(job: &mut Checkpointer<'_>, why: String) {
    job.edit_job(|checkpoints| checkpoints.failure = Some(why.clone()));
    job.note("fail-restore", why.clone());
    job.stop(Outcome::NotRestored(why));
}

/// Puts a line in the history, and in the job's standard error.
fn announce(job: &mut Checkpointer<'_>, action: &'static str, text: String) {
    let Some(record) = job.record() else {
        return;
    };

    let notice = ToAgent::Notice(record.attempt(), format!("job {}: {text}", job.id));
    let first_node = record.run().and_then(|run| run.allocation.nodes().next());
    let message = first_node.map(|node| (node.clone(), notice));
    job.parts.effects.messages.extend(message);
    job.note(action, text);
}

fn checkpoint_for<'a>(record: &'a Record, report: &ChannelReport) -> Option<&'a Checkpoint> {
    record.checkpoints.complete.iter().find(|checkpoint| {
        Some(checkpoint.layout.name) == report.name
            && checkpoint.parts.len() == report.size as usize
    })
}
