use axum::{
    Json,
    extract::State,
    http::header,
    response::{IntoResponse, Response},
};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{App, access::Visitor, problem::Result, query::Query};
use crate::api::Status;

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(status))
        .routes(routes!(live))
        .routes(routes!(ready))
        .routes(routes!(active))
        .routes(routes!(metrics))
}

/// How this replica is doing
#[utoipa::path(
    get, path = "/v1/status", tag = "health", operation_id = "status",
    security((), ("token" = [])),
    responses((status = 200, description = "The status", body = Status)),
)]
async fn status(State(app): State<App>, Visitor(caller): Visitor, _: Query) -> Json<Status> {
    Json(Status {
        caller,
        started_at: Some(app.started_at),
        demo: app.is_demo,
        ..app.service.status()
    })
}

/// Whether the process answers
#[utoipa::path(
    get, path = "/healthz", tag = "health", operation_id = "live",
    responses((status = 200, description = "It does", body = String, content_type = "text/plain")),
)]
async fn live() -> &'static str {
    "ok\n"
}

/// Whether it is ready
///
/// 503, with the cause, while this replica is behind its database or cannot write to it, while
/// Slurm's state is too old for a scheduler, and until the queue has been read.
#[utoipa::path(
    get, path = "/readyz", tag = "health", operation_id = "ready",
    responses((status = 200, description = "It is", body = String, content_type = "text/plain")),
)]
async fn ready(State(app): State<App>) -> Result<&'static str> {
    app.service.database.require_ready()?;
    app.service.jobs.require_ready()?;
    Ok("ready\n")
}

/// Whether it has the jobs
///
/// As `/readyz`, and also 503 on a replica that stands by. A proxy that checks this route sends
/// everything to the active replica, with Slurm or with the queue.
#[utoipa::path(
    get, path = "/activez", tag = "health", operation_id = "active",
    responses((status = 200, description = "It has", body = String, content_type = "text/plain")),
)]
async fn active(State(app): State<App>) -> Result<&'static str> {
    app.service.database.require_ready()?;
    app.service.jobs.require_active()?;
    Ok("active\n")
}

/// Metrics for Prometheus
#[utoipa::path(
    get, path = "/metrics", tag = "health", operation_id = "metrics",
    security((), ("token" = [])),
    responses((
        status = 200, description = "The metrics", body = String, content_type = "text/plain",
    )),
)]
async fn metrics(State(app): State<App>, Visitor(caller): Visitor) -> Response {
    let text = tokio::task::block_in_place(|| app.service.metrics_text(caller.as_ref()));
    let content_type = "text/plain; version=0.0.4; charset=utf-8";
    ([(header::CONTENT_TYPE, content_type)], text).into_response()
}
