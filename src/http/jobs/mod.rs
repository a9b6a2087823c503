//! The routes about jobs.

mod commands;
mod list;
mod report;
mod usage;
mod whole;

use std::time::Duration;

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
use wikigate_core::job::{EndedAttempt, JobId, JobList};
use wikigate_host::now;

use super::{
    App,
    access::Known,
    problem::{Problem, Result},
    query::Query,
    reply::{JSON, dated},
};
use crate::api::{Attempt, JobDetail, TimedJob};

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
    _: Known,
    Path(id): Path<String>,
    _: Query,
) -> Result<Response> {
    let id = parse_id(&id)?;
    let jobs = &app.service.jobs;
    let list = jobs.jobs()?;
    let shown = |attempts: Vec<EndedAttempt>| attempts.iter().map(Attempt::from).collect();

    let detail = match list.all.get(&id) {
        Some(job) if job.restarts == 0 && !job.phase.is_over() => JobDetail {
            job: TimedJob::new(job, &list, now()),
            attempts: Some(Vec::new()),
        },
        // A job that is listed is shown even while the database is away.
        Some(job) => {
            let attempts = timeout(RECORDS_WITHIN, jobs.records.attempts(id)).await;
            JobDetail {
                job: TimedJob::new(job, &list, now()),
                attempts: attempts.ok().and_then(|read| read.ok()).map(shown),
            }
        }
        None => {
            let attempts = jobs.records.attempts(id).await?;
            let last = attempts.last().ok_or_else(|| not_found(&list, id))?;
            JobDetail {
                job: TimedJob::new(&last.job, &list, now()),
                attempts: Some(shown(attempts)),
            }
        }
    };
    dated_json(&app, &detail)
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
