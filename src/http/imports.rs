//! `POST /v1/import`.

use axum::{
    Json,
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode, header},
};
use futures_util::StreamExt;
use jiff::tz::TimeZone;
use serde::Deserialize;
use utoipa::IntoParams;
use wikigate_core::import::{self, Format, MAX_IMPORT_BYTES};

use super::{
    App,
    access::{Admin, Holder},
    problem::{Problem, Result},
    query::Query,
};
use crate::{api::Outcome, service::inventory::ImportOptions};

const MAX_FILE_NAME_CHARACTERS: usize = 255;

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Options {
    /// Say what would change, and change nothing.
    #[param(value_type = Option<bool>)]
    #[serde(default, deserialize_with = "super::query::switch")]
    dry_run: bool,
    /// Also remove the nodes that the file lacks.
    #[param(value_type = Option<bool>)]
    #[serde(default, deserialize_with = "super::query::switch")]
    prune: bool,
    /// Recognised from the content unless given.
    #[param(inline)]
    format: Option<Format>,
    /// What to call the file in errors and in the history. Nothing is opened.
    name: Option<String>,
}

/// Import a file
///
/// Adds and updates nodes in one transaction: an error names the line, and changes nothing.
#[utoipa::path(post, path = "/v1/import", tag = "nodes", operation_id = "import", params(Options), security(("token" = ["admin"])),
    request_body(content = String, content_type = "text/plain", example = "NodeName=tux[001-004] CPUs=8 State=IDLE"),
    responses((status = 200, description = "What changed", body = Outcome)))]
pub(super) async fn import(
    State(app): State<App>,
    Holder(actor): Admin,
    Query(options, _): Query<Options>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Outcome>> {
    if announced_length(&headers) > Some(MAX_IMPORT_BYTES as u64) {
        return Err(too_large());
    }
    let name: Option<String> = options
        .name
        .map(|name| name.chars().take(MAX_FILE_NAME_CHARACTERS).collect());

    // A file is held in memory whole, so imports take turns.
    let _turn = app.imports.acquire().await;
    let bytes = receive(body).await?;

    // The closure owns the bytes, so that they are freed before the import is planned.
    let read = move || import::read(&bytes, options.format, &TimeZone::system());
    let import = tokio::task::block_in_place(read).map_err(|error| match &name {
        Some(name) => Problem::bad_request(error.in_file(name)),
        None => Problem::bad_request(error),
    })?;

    let options = ImportOptions {
        name,
        dry_run: options.dry_run,
        prune: options.prune,
    };
    let outcome = app
        .service
        .inventory
        .import(&actor, import, options)
        .await?;
    Ok(Json(outcome))
}

fn announced_length(headers: &HeaderMap) -> Option<u64> {
    headers
        .get(header::CONTENT_LENGTH)?
        .to_str()
        .ok()?
        .parse()
        .ok()
}

async fn receive(body: Body) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut chunks = body.into_data_stream();

    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|error| {
            Problem::bad_request(format!("the file did not arrive whole: {error}"))
        })?;
        if bytes.len() + chunk.len() > MAX_IMPORT_BYTES {
            return Err(too_large());
        }

        // Doubling would take twice the limit just before it is reached.
        if bytes.capacity() - bytes.len() < chunk.len() {
            bytes.reserve_exact(chunk.len().max(bytes.len() / 8));
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

fn too_large() -> Problem {
    Problem::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        "the file is over the limit of 512 MiB",
    )
}
