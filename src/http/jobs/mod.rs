//! The routes about jobs.

mod commands;
mod list;
mod usage;

use axum::{
    body::Body,
    extract::{Path, State},
    http::StatusCode,
    response::Response,
};
use serde::Serialize;
use utoipa_axum::{router::OpenApiRouter, routes};
use wikigate_core::job::{JobId, JobList};
use wikigate_host::now;

use super::{
    App,
    access::Known,
    problem::{Problem, Result},
    query::Query,
    reply::{JSON, dated},
};
use crate::api::TimedJob;

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list::list))
        .routes(routes!(show))
        .merge(commands::routes())
        .merge(usage::routes())
}

/// Show one job
///
/// A job that waits always has a `reason`.
#[utoipa::path(
    get,
    path = "/v1/jobs/{id}",
    tag = "jobs",
    operation_id = "show_job",
    params(("id" = String, Path, example = "12_3")),
    security(("token" = ["read"]), ("token" = ["user"])),
    responses((status = 200, description = "The job", body = TimedJob))
)]
async fn show(
    State(app): State<App>,
    _: Known,
    Path(id): Path<String>,
    _: Query,
) -> Result<Response> {
    let list = app.service.jobs.jobs()?;
    dated_json(&app, &find(&list, parse_id(&id)?)?)
}

fn parse_id(text: &str) -> Result<JobId> {
    text.parse().map_err(Problem::bad_request)
}

fn find(list: &JobList, id: JobId) -> Result<TimedJob> {
    if let Some(job) = list.all.get(&id) {
        return Ok(TimedJob::new(job, list, now()));
    }

    // An array's tasks come right after its bare number.
    let next = list.all.values_from(id).next().map(|next| next.id);
    let detail = match next.filter(|next| id.task.is_none() && next.number == id.number) {
        Some(task) => format!("{id} is an array; name one of its tasks, such as {task}"),
        None => format!("there is no job {id}; if it has ended, the history may still have it"),
    };
    Err(Problem::new(StatusCode::NOT_FOUND, detail))
}

/// A reply that says how old its data is.
fn dated_json(app: &App, value: &impl Serialize) -> Result<Response> {
    let text = serde_json::to_string(value)
        .map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(dated(app, JSON, Body::from(text + "\n")))
}
