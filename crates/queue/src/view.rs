//! A job as schedulers and people see it.

use std::sync::Arc;

use wikigate_core::job::{self, Job, PendingReason, Request};

use crate::{
    Record,
    checkpoints::Purpose,
    record::{Run, Stage, State},
};

/// `obstacle` is why a pending job cannot start, apart from any hold.
pub(crate) fn job(record: &Record, obstacle: Option<PendingReason>) -> Job {
    let mut job = Job {
        id: record.id(),
        name: record.name.clone(),
        user: record.user.clone(),
        group: record.group.clone(),
        account: record.account.clone(),
        qos: record.qos.clone(),
        submit_host: record.submit_host.clone(),
        comment: record.comment.clone(),
        wckey: record.wckey.clone(),
        directory: record.directory.clone(),
        interactive: !record.has_script,
        restartable: record.restartable,
        restarts: record.restarts.into(),
        checkpoints: checkpoints(record),
        limit_seconds: record.time_limit_seconds,
        request: record.request.clone(),
        phase: record.phase(),
        submitted_at: record.submitted_at,
        not_before: record.not_before,
        ..Job::default()
    };

    match &record.state {
        State::Pending => {
            job.hold = record.hold().or(obstacle);
            job.dependency = record.dependency.iter().map(ToString::to_string).collect();
        }
        State::Active(run) => show_run(&mut job, run),
        State::Over {
            outcome,
            allocation,
            started_at,
            ended_at,
            usage,
            ..
        } => {
            job.allocation = allocation.clone();
            job.started_at = *started_at;
            job.ended_at = Some(*ended_at);
            job.reason = outcome.reason();
            job.exit_code = outcome.exit_code();
            job.outcome = Some(outcome.shown());
            job.cpu_seconds = usage.map(|usage| usage.cpu_time.as_millis() as f64 / 1000.0);
            job.peak_memory_mb = usage.map(|usage| usage.peak_memory_mb);
        }
    }
    job
}

/// Makes this the one partition that a job shows.
pub(crate) fn in_partition(request: &mut Arc<Request>, partition: &str) {
    if !partition.is_empty() && request.partitions != [partition] {
        Arc::make_mut(request).partitions = vec![partition.to_owned()];
    }
}

fn show_run(job: &mut Job, run: &Run) {
    job.allocation = run.allocation.clone();
    job.started_at = Some(run.started_at);
    job.suspended_seconds = run.suspended_seconds;
    if job.request.partitions.len() > 1 {
        in_partition(&mut job.request, &run.partition);
    }

    match &run.stage {
        Stage::Running if run.checkpoints.purpose().is_some_and(Purpose::stops) => {
            job.reason = Some("it is being saved, to be requeued".into());
        }
        Stage::Starting { .. } | Stage::Running => {}
        Stage::Suspended { since } => job.suspended_at = Some(*since),
        Stage::Stopping(outcome) => {
            let waits = "it ends once each of its nodes has answered or is lost";
            job.reason = Some(match outcome.reason() {
                Some(reason) => format!("{reason}, and {waits}"),
                None => waits.into(),
            });
        }
    }
}

fn checkpoints(record: &Record) -> Option<Box<job::Checkpoints>> {
    let purpose = record.run().and_then(|run| run.checkpoints.purpose());
    let shown = job::Checkpoints {
        last: record.checkpoints.last,
        is_ordered: purpose > Some(Purpose::Routine),
        failure: record.checkpoints.failure.clone(),
    };
    (shown != job::Checkpoints::default()).then(|| Box::new(shown))
}
