//! The stream of changes.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::Body,
    extract::State,
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    App,
    access::{Revocation, Visitor},
    query::Query,
};
use crate::service::inventory::Next;

/// A quiet stream gets a comment this often, so that its reader can tell it from a server that hangs.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(follow))
}

/// Follow changes
///
/// Server-sent events whose ids are revisions. `change` carries an `Event`. `sync` comes first on a new stream, and
/// whenever changes were missed: read the listings again. A stream ends when its token is revoked.
#[utoipa::path(
    get,
    path = "/v1/events",
    tag = "nodes",
    operation_id = "follow_events",
    params(("Last-Event-ID" = Option<i64>, Header, description = "Go on after this revision")),
    security((), ("token" = [])),
    responses((status = 200, description = "A stream without an end", body = String, content_type = "text/event-stream")),
)]
async fn follow(
    State(app): State<App>,
    _: Visitor,
    revocation: Revocation,
    _: Query,
    headers: HeaderMap,
) -> Response {
    let header = headers.get("last-event-id");
    let last_seen = header.and_then(|id| id.to_str().ok()?.parse().ok());
    let stop = app.stop.clone().cancelled_owned();

    let events = stream::unfold((app, last_seen), async |(app, last_seen)| {
        let (parts, last_seen) = next_event(&app, last_seen).await;
        Some((stream::iter(parts), (app, last_seen)))
    });
    let parts = stream::iter([Bytes::from("retry: 1000\n\n")]).chain(events.flatten());
    let parts = parts.take_until(stop).take_until(revocation.wait());

    let headers = [
        (header::CONTENT_TYPE, "text/event-stream"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (headers, Body::from_stream(parts.map(Ok::<_, Infallible>))).into_response()
}

/// The parts of the next event or comment, and the last id that the reader then has.
async fn next_event(app: &App, last_seen: Option<i64>) -> (Vec<Bytes>, Option<i64>) {
    let next = app.service.inventory.events.after(last_seen);

    match tokio::time::timeout(KEEP_ALIVE, next).await {
        Ok(Next::Change(id, json)) => (event("change", id, json), Some(id)),
        Ok(Next::Sync(id)) => {
            let json = format!("{{\"revision\":{id}}}");
            (event("sync", id, json.into()), Some(id))
        }
        Err(_quiet) => (vec![Bytes::from(":\n\n")], last_seen),
    }
}

/// The data is shared by every reader, so it is sent as it is, between a head and a tail.
fn event(kind: &str, id: i64, data: Bytes) -> Vec<Bytes> {
    vec![
        format!("event: {kind}\nid: {id}\ndata: ").into(),
        data,
        "\n\n".into(),
    ]
}
