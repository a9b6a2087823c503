//! The limit on requests in progress, which no one caller can use up.

use axum::{
    body::HttpBody,
    extract::{Request, State},
    http::StatusCode,
    middleware::Next,
    response::{IntoResponse, Response},
};
use wikigate_host::quota::Quota;

use super::{
    App, access,
    connection::{Peer, Source},
    problem::Problem,
};

/// One caller gets half of them.
const PLACES: u64 = 2048;
/// A request takes one more place for so much of its body.
const BYTES_PER_PLACE: u64 = 32 << 10;
/// They cost nothing, and must not make a busy gateway look dead.
const PROBES: [&str; 3] = ["/healthz", "/readyz", "/activez"];

#[derive(Clone)]
pub(super) struct InFlight {
    app: App,
    places: Quota<Requester>,
    /// No more than this of any body is held in memory while other requests are read.
    max_body_bytes: u64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Requester {
    Token(String),
    Other(Option<Source>),
}

impl InFlight {
    pub fn new(app: App, max_body_bytes: usize) -> Self {
        Self {
            app,
            places: Quota::new(PLACES),
            max_body_bytes: max_body_bytes as u64,
        }
    }
}

pub(super) async fn limit(State(limit): State<InFlight>, request: Request, next: Next) -> Response {
    if PROBES.contains(&request.uri().path()) {
        return next.run(request).await;
    }

    let requester = match access::token_name(request.headers(), &limit.app) {
        Some(name) => Requester::Token(name),
        None => Requester::Other(request.extensions().get::<Peer>().map(|peer| peer.source)),
    };
    let declared_bytes = request.body().size_hint().upper().unwrap_or(u64::MAX);
    let places = 1 + declared_bytes.min(limit.max_body_bytes) / BYTES_PER_PLACE;

    let Some(_places) = limit.places.take(&requester, places) else {
        let detail =
            "this caller has more requests in progress than its share, which is at most 1,024";
        return Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail).into_response();
    };
    next.run(request).await
}
