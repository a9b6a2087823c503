use axum::{
    Json,
    extract::State,
    http::header,
    response::{IntoResponse, Response},
};

use super::{App, access::Visitor, problem::Result, query::Query};
use crate::api::Status;

/// How this replica is doing
#[utoipa::path(get, path = "/v1/status", tag = "health", operation_id = "status", security((), ("token" = [])),
    responses((status = 200, description = "The status", body = Status)))]
pub(super) async fn status(State(app): State<App>, Visitor(caller): Visitor, _: Query) -> Json<Status> {
    Json(Status { caller, ..app.service.status() })
}

/// Whether the process answers
#[utoipa::path(get, path = "/healthz", tag = "health", operation_id = "live",
    responses((status = 200, description = "It does", body = String, content_type = "text/plain")))]
pub(super) async fn live() -> &'static str {
    "ok\n"
}

/// Whether it is ready
///
/// 503, with the cause, while the database is away or Slurm's state is too old for a scheduler.
#[utoipa::path(get, path = "/readyz", tag = "health", operation_id = "ready",
    responses((status = 200, description = "It is", body = String, content_type = "text/plain")))]
pub(super) async fn ready(State(app): State<App>) -> Result<&'static str> {
    app.service.require_database()?;
    app.service.require_fresh_slurm()?;
    Ok("ready\n")
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", tag = "health", operation_id = "metrics", security((), ("token" = [])),
    responses((status = 200, description = "The metrics", body = String, content_type = "text/plain")))]
pub(super) async fn metrics(State(app): State<App>, _: Visitor) -> Response {
    let text = tokio::task::block_in_place(|| app.service.metrics_text());
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response()
}
