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

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(stream))
}

const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// Follow changes
///
/// Server-sent events whose ids are revisions. `change` carries an `Event`. `sync` comes first on a new stream, and
/// whenever changes were missed: read the listings again.
#[utoipa::path(get, path = "/v1/events", tag = "nodes", operation_id = "follow_events", security((), ("token" = [])),
    params(("Last-Event-ID" = Option<i64>, Header, description = "Go on after this revision")),
    responses((status = 200, description = "A stream without an end", body = String, content_type = "text/event-stream")))]
async fn stream(
    State(app): State<App>,
    _: Visitor,
    revocation: Revocation,
    _: Query,
    headers: HeaderMap,
) -> Response {
    let seen = headers
        .get("last-event-id")
        .and_then(|id| id.to_str().ok()?.parse().ok());
    let stop = app.stop.clone().cancelled_owned();
    // The event's JSON is shared by every reader, so it is sent as it is, between a head and a tail.
    let events = stream::unfold(seen, move |seen| {
        let app = app.clone();
        async move {
            let (kind, id, data) =
                match tokio::time::timeout(KEEP_ALIVE, app.service.inventory.events.after(seen))
                    .await
                {
                    Ok(Next::Change(id, json)) => ("change", id, json),
                    Ok(Next::Sync(id)) => ("sync", id, format!("{{\"revision\":{id}}}").into()),
                    Err(_) => return Some((vec![Bytes::from(":\n\n")], seen)),
                };
            Some((
                vec![
                    format!("event: {kind}\nid: {id}\ndata: ").into(),
                    data,
                    "\n\n".into(),
                ],
                Some(id),
            ))
        }
    });
    let parts = stream::iter([Bytes::from("retry: 1000\n\n")]).chain(events.flat_map(stream::iter));
    let body = Body::from_stream(
        parts
            .take_until(stop)
            .take_until(revocation.wait())
            .map(Ok::<_, Infallible>),
    );
    (
        [
            (header::CONTENT_TYPE, "text/event-stream"),
            (header::CACHE_CONTROL, "no-store"),
        ],
        body,
    )
        .into_response()
}
