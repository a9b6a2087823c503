//! An ended attempt as a row of `job_attempts`.

use std::sync::{Arc, LazyLock};

use serde_json::Value;
use sqlx::{
    Any, Row,
    any::{AnyArguments, AnyRow},
    query::Query,
};
use wikigate_core::{
    hostlist::sorted_names,
    inventory::Gres,
    job::{Allocation, EndedAttempt, Job, JobId, JobOutcome, Phase, Request, Resources, Share},
    time::UnixSeconds,
};

use crate::store::{Result, queue::key};

/// In the order in which [`bind`] gives them.
pub(super) const COLUMNS: &str = "number, task, attempt, submitted_at, started_at, ended_at, \
    suspended_seconds, name, user_name, group_name, account, partition_name, qos, nodes, cpus, gpus, \
    memory_mb, limit_seconds, outcome, is_requeued, exit_code, reason, cpu_milliseconds, \
    peak_memory_mb, request";

type Statement<'q> = Query<'q, Any, AnyArguments>;

pub(super) fn bind<'q>(statement: Statement<'q>, attempt: &EndedAttempt) -> Result<Statement<'q>> {
    let job = &attempt.job;
    let (number, task) = key(job.id);
    let held = job.allocation.resources();
    let outcome = serde_json::to_value(job.outcome)?;

    // PostgreSQL takes no NUL in a text.
    let text = |text: &str| text.replace('\0', " ");
    let signed = |count: u64| i64::try_from(count).unwrap_or(i64::MAX);

    Ok(statement
        .bind(number)
        .bind(task)
        .bind(signed(job.restarts))
        .bind(job.submitted_at.0)
        .bind(job.started_at.map(|time| time.0))
        .bind(job.ended_at.unwrap_or(job.updated_at).0)
        .bind(signed(attempt.suspended_seconds))
        .bind(text(&job.name))
        .bind(text(&job.user))
        .bind(text(&job.group))
        .bind(text(&job.account))
        .bind(text(job.partition()))
        .bind(text(&job.qos))
        .bind(job.allocation.hostlist())
        .bind(signed(held.cpus))
        .bind(signed(held.gpus()))
        .bind(signed(held.memory_mb))
        .bind(job.limit_seconds.map(signed))
        .bind(text(outcome.as_str().unwrap_or_default()))
        .bind(i64::from(attempt.is_requeued))
        .bind(job.exit_code.map(signed))
        .bind(text(job.reason.as_deref().unwrap_or_default()))
        .bind(
            job.cpu_seconds
                .map(|seconds| (seconds * 1000.0).round() as i64),
        )
        .bind(job.peak_memory_mb.map(signed))
        .bind(without_defaults(&job.request)?))
}

pub(super) fn decode(row: &AnyRow) -> Result<EndedAttempt> {
    let count = |column| {
        Ok::<_, sqlx::Error>(
            row.try_get::<Option<i64>, _>(column)?
                .map(i64::unsigned_abs),
        )
    };
    let time =
        |column| Ok::<_, sqlx::Error>(row.try_get::<Option<i64>, _>(column)?.map(UnixSeconds));

    let outcome = serde_json::from_value(Value::String(row.try_get("outcome")?)).ok();
    let mut held = Resources {
        cpus: count("cpus")?.unwrap_or(0),
        memory_mb: count("memory_mb")?.unwrap_or(0),
        gres: Vec::new(),
    };
    let gpus = Gres {
        name: Gres::GPU.into(),
        kind: None,
        count: count("gpus")?.unwrap_or(0),
    };
    held.add_gres(&[gpus], 1);

    let job = Job {
        id: JobId {
            number: row
                .try_get::<i64, _>("number")?
                .try_into()
                .unwrap_or_default(),
            task: row.try_get::<i64, _>("task")?.try_into().ok(),
        },
        restarts: count("attempt")?.unwrap_or(0),
        name: row.try_get("name")?,
        user: row.try_get("user_name")?,
        group: row.try_get("group_name")?,
        account: row.try_get("account")?,
        qos: row.try_get("qos")?,
        request: Arc::new(serde_json::from_str(&row.try_get::<String, _>("request")?)?),
        limit_seconds: count("limit_seconds")?,
        allocation: allocation(&row.try_get::<String, _>("nodes")?, held),
        phase: match outcome {
            Some(JobOutcome::Succeeded | JobOutcome::Failed | JobOutcome::OutOfMemory) => {
                Phase::Completed
            }
            _ => Phase::Removed,
        },
        outcome,
        exit_code: count("exit_code")?,
        reason: Some(row.try_get::<String, _>("reason")?).filter(|reason| !reason.is_empty()),
        cpu_seconds: count("cpu_milliseconds")?.map(|milliseconds| milliseconds as f64 / 1000.0),
        peak_memory_mb: count("peak_memory_mb")?,
        submitted_at: time("submitted_at")?.unwrap_or_default(),
        started_at: time("started_at")?,
        ended_at: time("ended_at")?,
        ..Job::default()
    };

    Ok(EndedAttempt {
        job,
        is_requeued: count("is_requeued")? == Some(1),
        suspended_seconds: count("suspended_seconds")?.unwrap_or(0),
    })
}

/// A record has only the totals, so the first node is given all of them.
fn allocation(hostlist: &str, mut held: Resources) -> Allocation {
    let share = |node| Share {
        node,
        tasks: 0,
        resources: std::mem::take(&mut held),
    };
    Allocation::new(sorted_names(hostlist).into_iter().map(share).collect())
}

fn without_defaults(request: &Request) -> Result<String> {
    static DEFAULTS: LazyLock<Value> =
        LazyLock::new(|| serde_json::to_value(Request::default()).unwrap_or_default());

    let mut json = serde_json::to_value(request)?;
    if let Some(fields) = json.as_object_mut() {
        fields.retain(|name, value| DEFAULTS.get(name) != Some(value));
    }
    Ok(json.to_string())
}
