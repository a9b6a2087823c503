//! What an operator or its owner can have done to a job.

use axum::{
    extract::{Path, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::{router::OpenApiRouter, routes};
use wikigate_core::job::Command;
use wikigate_host::now;

use super::{dated_json, parse_id};
use crate::{
    api::TimedJob,
    http::{App, problem::Result, query::Query, queue::OwnerOrOperator},
    service::Error,
};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(cancel))
        .routes(routes!(hold))
        .routes(routes!(release))
        .routes(routes!(requeue))
        .routes(routes!(checkpoint))
}

/// End a job for good
#[utoipa::path(
    post,
    path = "/v1/jobs/{id}/cancel",
    tag = "jobs",
    operation_id = "cancel_job",
    params(("id" = String, Path, example = "12_3")),
    security(("token" = ["operate"]), ("token" = ["user"])),
    responses(
        (status = 200, description = "The job afterwards", body = TimedJob),
        (status = 204, description = "Done, and this replica no longer has the job")
    )
)]
async fn cancel(
    State(app): State<App>,
    caller: OwnerOrOperator,
    Path(id): Path<String>,
    _: Query,
) -> Result<Response> {
    let command = Command::Cancel {
        timed_out: false,
        comment: None,
    };
    run(&app, caller, &id, command).await
}

/// Keep a waiting job from starting
#[utoipa::path(
    post,
    path = "/v1/jobs/{id}/hold",
    tag = "jobs",
    operation_id = "hold_job",
    params(("id" = String, Path, example = "12_3")),
    security(("token" = ["operate"]), ("token" = ["user"])),
    responses(
        (status = 200, description = "The job afterwards", body = TimedJob),
        (status = 204, description = "Done, and this replica no longer has the job")
    )
)]
async fn hold(
    State(app): State<App>,
    caller: OwnerOrOperator,
    Path(id): Path<String>,
    _: Query,
) -> Result<Response> {
    run(&app, caller, &id, Command::Hold).await
}

/// Lift a job's hold
#[utoipa::path(
    post,
    path = "/v1/jobs/{id}/release",
    tag = "jobs",
    operation_id = "release_job",
    params(("id" = String, Path, example = "12_3")),
    security(("token" = ["operate"]), ("token" = ["user"])),
    responses(
        (status = 200, description = "The job afterwards", body = TimedJob),
        (status = 204, description = "Done, and this replica no longer has the job")
    )
)]
async fn release(
    State(app): State<App>,
    caller: OwnerOrOperator,
    Path(id): Path<String>,
    _: Query,
) -> Result<Response> {
    run(&app, caller, &id, Command::Release).await
}

/// End a running job's processes, and put it back in the queue
///
/// A job that uses the rank channel is saved first, and runs until then.
#[utoipa::path(
    post,
    path = "/v1/jobs/{id}/requeue",
    tag = "jobs",
    operation_id = "requeue_job",
    params(("id" = String, Path, example = "12_3")),
    security(("token" = ["operate"]), ("token" = ["user"])),
    responses(
        (status = 200, description = "The job afterwards", body = TimedJob),
        (status = 204, description = "Done, and this replica no longer has the job")
    )
)]
async fn requeue(
    State(app): State<App>,
    caller: OwnerOrOperator,
    Path(id): Path<String>,
    _: Query,
) -> Result<Response> {
    run(&app, caller, &id, Command::Requeue).await
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct AfterSaving {
    /// Requeue the job once it is saved.
    stop: Option<bool>,
}

/// Order a checkpoint
///
/// The answer does not wait for it. The job shows `checkpoint_ordered` until it has a new
/// `checkpoint`, or a `checkpoint_failure`.
#[utoipa::path(
    post,
    path = "/v1/jobs/{id}/checkpoint",
    tag = "jobs",
    operation_id = "checkpoint_job",
    params(("id" = String, Path, example = "7"), AfterSaving),
    security(("token" = ["operate"]), ("token" = ["user"])),
    responses(
        (status = 200, description = "The job afterwards", body = TimedJob),
        (status = 204, description = "Done, and this replica no longer has the job")
    )
)]
async fn checkpoint(
    State(app): State<App>,
    caller: OwnerOrOperator,
    Path(id): Path<String>,
    Query(after, _): Query<AfterSaving>,
) -> Result<Response> {
    let stops = after.stop.unwrap_or(false);
    run(&app, caller, &id, Command::Checkpoint { stops }).await
}

async fn run(app: &App, caller: OwnerOrOperator, id: &str, command: Command) -> Result<Response> {
    let id = parse_id(id)?;
    let jobs = &app.service.jobs;
    jobs.command(caller.0, id, command)
        .await
        .map_err(Error::from)?;

    // The command has taken effect. An error now would invite a retry, and a second requeue would
    // end the job's next run.
    let afterwards = jobs
        .jobs()
        .ok()
        .and_then(|list| Some(TimedJob::new(list.all.get(&id)?, &list, now())));
    match afterwards {
        Some(job) => dated_json(app, &job),
        None => Ok(StatusCode::NO_CONTENT.into_response()),
    }
}
