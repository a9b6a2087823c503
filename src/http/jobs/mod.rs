//! The routes about jobs.

mod commands;
mod list;
mod report;
mod usage;
mod whole;

use std::{sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{Path, State},
    http::StatusCode,
    response::Response,
};
use serde::Serialize;
use tokio::time::timeout;
use utoipa_axum::{router::OpenApiRouter, routes};
pub(super) use whole::WholeList;
use wikigate_core::job::{Job, JobId, JobList, Phase};
use wikigate_host::now;

use super::{
    App,
    access::Known,
    problem::{Problem, Result},
    query::Query,
    reply::{JSON, dated},
};
use crate::api::{Attempt, Caller, HeldBy, JobDetail, Role, TimedJob};

const RECORDS_WITHIN: Duration = Duration::from_secs(2);

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list::list))
        .routes(routes!(show))
        .routes(routes!(report::report))
        .merge(commands::routes())
        .merge(usage::routes())
}

/// Show one job
///
/// A job that waits always has a `reason`. One that has ended is kept for as long as the history.
#[utoipa::path(
    get,
    path = "/v1/jobs/{id}",
    tag = "jobs",
    operation_id = "show_job",
    params(("id" = String, Path, example = "12_3")),
    security(("token" = ["read"]), ("token" = ["user"])),
    responses((status = 200, description = "The job", body = JobDetail))
)]
async fn show(
    State(app): State<App>,
    Known(caller): Known,
    Path(id): Path<String>,
    _: Query,
) -> Result<Response> {
    let id = parse_id(&id)?;
    let jobs = &app.service.jobs;
    let list = jobs.jobs()?;

    let (job, attempts) = match list.all.get(&id) {
        Some(job) if job.restarts == 0 && !job.phase.is_over() => (job.clone(), Some(Vec::new())),
        // A job that is listed is shown even while the database is away.
        Some(job) => {
            let attempts = timeout(RECORDS_WITHIN, jobs.records.attempts(id)).await;
            (job.clone(), attempts.ok().and_then(|read| read.ok()))
        }
        None => {
            let attempts = jobs.records.attempts(id).await?;
            let last = attempts.last().ok_or_else(|| not_found(&list, id))?;
            (Arc::new(last.job.clone()), Some(attempts))
        }
    };

    let timed = TimedJob::new(&job, &list, now());
    let detail = JobDetail {
        commands: possible_commands(&app, &caller, &job, timed.job.held_by),
        job: timed,
        attempts: attempts.map(|attempts| attempts.iter().map(Attempt::from).collect()),
    };
    dated_json(&app, &detail)
}

fn possible_commands(
    app: &App,
    caller: &Caller,
    job: &Job,
    held_by: Option<HeldBy>,
) -> Vec<String> {
    let is_operator = caller.role >= Role::Operate;
    let is_owner = caller.role == Role::User
        && caller.name == job.user
        && app.service.jobs.takes_submissions();
    if job.phase.is_over() || !(is_operator || is_owner) {
        return Vec::new();
    }

    // An operator's hold goes over any other, since the job's owner cannot lift it.
    let is_operators_hold = held_by == Some(HeldBy::Administrator);
    let would_hold = held_by.is_none() || (is_operator && !is_operators_hold);
    let would_release = held_by.is_some() && (is_operator || !is_operators_hold);
    let is_running = job.phase.is_active() && job.phase != Phase::Completing;

    let commands = [
        ("hold", job.phase == Phase::Pending && would_hold),
        ("release", would_release),
        ("requeue", is_running && job.restartable && !job.interactive),
        ("cancel", true),
    ];
    let possible = commands.into_iter().filter(|(_, is_possible)| *is_possible);
    possible.map(|(name, _)| name.to_owned()).collect()
}

fn parse_id(text: &str) -> Result<JobId> {
    text.parse().map_err(Problem::bad_request)
}

fn not_found(list: &JobList, id: JobId) -> Problem {
    // An array's tasks come right after its bare number.
    let next = list.all.values_from(id).next().map(|next| next.id);
    let detail = match next.filter(|next| id.task.is_none() && next.number == id.number) {
        Some(task) => format!("{id} is an array; name one of its tasks, such as {task}"),
        None => format!("there is no job {id}, and no record of one"),
    };
    Problem::new(StatusCode::NOT_FOUND, detail)
}

/// A reply that says how old its data is.
fn dated_json(app: &App, value: &impl Serialize) -> Result<Response> {
    let text = serde_json::to_string(value)
        .map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(dated(app, JSON, Body::from(text + "\n")))
}
