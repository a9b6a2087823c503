use std::io;

use axum::{
    Json,
    body::Body,
    extract::State,
    http::header,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, TryStreamExt};
use serde::Deserialize;
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};
use tracing::warn;
use utoipa::IntoParams;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    App,
    access::{Admin, Holder},
    problem::Result,
    query::Query,
};
use crate::{api::Status, service::RestoreMode};

/// This is room for one hostlist of 2,000,000 names that do not fold.
const MAX_LINE_BYTES: usize = 300 << 20;

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(back_up))
}

/// Back up
///
/// The inventory, history, tokens, agents and jobs at one moment, as JSON lines. Keep it secret.
#[utoipa::path(
    get, path = "/v1/backup", tag = "administration", operation_id = "back_up",
    security(("token" = ["admin"])),
    responses((
        status = 200, description = "The backup", body = String, content_type = "text/plain",
    )),
)]
async fn back_up(State(app): State<App>, _: Admin, _: Query) -> Result<Response> {
    let pieces = app.service.back_up().await?;
    let pieces = pieces.inspect_err(|error| warn!("a backup was cut short: {error}"));

    let headers = [
        (header::CONTENT_TYPE, "text/plain; charset=utf-8"),
        (header::CACHE_CONTROL, "no-store"),
    ];

    // The compression layer asks for more once after the end.
    Ok((headers, Body::from_stream(pieces.fuse())).into_response())
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Options {
    /// Needed unless the database is new.
    #[param(value_type = Option<bool>)]
    #[serde(default, deserialize_with = "super::query::switch")]
    replace: bool,
}

/// Restore a backup
///
/// Replaces all that the database holds, in one transaction. What was revoked stays revoked.
#[utoipa::path(
    post, path = "/v1/restore", tag = "administration", operation_id = "restore",
    params(Options),
    security(("token" = ["admin"])),
    request_body(content = String, content_type = "text/plain"),
    responses((status = 200, description = "Restored", body = Status)),
)]
pub(super) async fn restore(
    State(app): State<App>,
    Holder(actor): Admin,
    Query(options, _): Query<Options>,
    body: Body,
) -> Result<Json<Status>> {
    let bytes = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let lines = FramedRead::new(bytes, LinesCodec::new_with_max_length(MAX_LINE_BYTES));
    let mode = if options.replace {
        RestoreMode::Replace
    } else {
        RestoreMode::OnlyIfNew
    };

    app.service
        .restore(&actor, lines.map_err(io::Error::other), mode)
        .await?;
    Ok(Json(app.service.status()))
}
