//! The limits on requests, and what else every route shares.

use std::{num::NonZeroU32, pin::pin, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{
    Router,
    extract::{DefaultBodyLimit, Request, State},
    http::{HeaderName, HeaderValue, Method, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use governor::{DefaultKeyedRateLimiter, Quota};
use tokio::time::timeout;
use tower::util::option_layer;
use tower_http::{
    CompressionLevel,
    compression::CompressionLayer,
    cors::{AllowMethods, CorsLayer},
    timeout::RequestBodyTimeoutLayer,
};
use tracing::{Instrument, Span, debug, debug_span, field::display, info_span};
use wikigate_core::hostlist::excerpt;

use super::{
    App,
    connection::{Peer, Source},
    in_flight::{self, InFlight},
    problem::{self, Problem},
    reply,
};
use crate::{config::Settings, store::CommitGate};

const MAX_BODY_BYTES: usize = 1 << 20;
const ANSWER_WITHIN: Duration = Duration::from_secs(60);
const UPLOAD_WITHIN: Duration = Duration::from_secs(1800);
const UPLOAD_STALL: Duration = Duration::from_secs(30);
/// Requests a second from one address or local user, on a listener beyond loopback.
const DEFAULT_RATE: u32 = 500;
const MAX_TRACKED_PEERS: usize = 100_000;

pub(super) fn wrap(small: Router<App>, uploads: Router<App>, app: App) -> anyhow::Result<Router> {
    let small = small.layer((
        DefaultBodyLimit::max(MAX_BODY_BYTES),
        middleware::from_fn_with_state(ANSWER_WITHIN, run_request),
    ));
    let uploads = uploads.layer((
        middleware::from_fn_with_state(UPLOAD_WITHIN, run_request),
        RequestBodyTimeoutLayer::new(UPLOAD_STALL),
    ));

    let settings = &app.service.settings;
    let rate_limit = RateLimit::new(settings)
        .map(|limit| middleware::from_fn_with_state(Arc::new(limit), limit_rate));
    let in_flight_limit = middleware::from_fn_with_state(
        InFlight::new(app.clone(), MAX_BODY_BYTES),
        in_flight::limit,
    );

    // Each call of `layer` boxes every request once more, so these go on together.
    let mut router = small.merge(uploads).layer((
        CompressionLayer::new().quality(CompressionLevel::Fastest),
        middleware::map_response_with_state(app.clone(), finish),
        option_layer(rate_limit),
        in_flight_limit,
    ));
    if !settings.cors_origins.is_empty() {
        router = router.layer(cors(settings)?);
    }
    Ok(router.with_state(app))
}

/// Runs a request in its span and within its time.
async fn run_request(State(limit): State<Duration>, request: Request, next: Next) -> Response {
    let span = span_of(&request);
    let response = within(limit, next.run(request))
        .instrument(span.clone())
        .await;
    debug!(parent: &span, status = response.status().as_u16(), "answered");
    response
}

/// Reads are many and quick, so their spans are made only when the log is at the debug level.
fn span_of(request: &Request) -> Span {
    let method = request.method();
    let path = || excerpt(request.uri().path());
    let peer = || {
        request
            .extensions()
            .get::<Peer>()
            .map(|peer| display(peer.address))
    };

    if method == Method::GET {
        debug_span!("request", %method, path = path(), peer = peer())
    } else {
        info_span!("request", %method, path = path(), peer = peer())
    }
}

/// Once the time is up, or the client has gone, `work` can no longer commit anything. Work that has
/// begun to commit by then is waited for.
async fn within(limit: Duration, work: impl Future<Output = Response>) -> Response {
    let gate = CloseOnDrop(CommitGate::default());
    let mut work = pin!(gate.0.clone().scope(work));
    if let Ok(response) = timeout(limit, &mut work).await {
        return response;
    }

    let is_closed = gate.0.close();
    if !is_closed {
        return work.await;
    }

    let detail = "the request took longer than its time limit; nothing was changed";
    Problem::new(StatusCode::REQUEST_TIMEOUT, detail).into_response()
}

struct CloseOnDrop(CommitGate);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}

struct RateLimit {
    per_second: NonZeroU32,
    peers: DefaultKeyedRateLimiter<Source>,
}

impl RateLimit {
    fn new(settings: &Settings) -> Option<Self> {
        let default = if settings.http.ip().is_loopback() {
            0
        } else {
            DEFAULT_RATE
        };
        let per_second = NonZeroU32::new(settings.rate_limit.unwrap_or(default))?;
        Some(Self {
            per_second,
            peers: DefaultKeyedRateLimiter::keyed(Quota::per_second(per_second)),
        })
    }
}

async fn limit_rate(State(limit): State<Arc<RateLimit>>, request: Request, next: Next) -> Response {
    if limit.peers.len() > MAX_TRACKED_PEERS {
        limit.peers.retain_recent();
    }

    let peer = request.extensions().get::<Peer>();
    let verdict = peer.map(|peer| limit.peers.check_key(&peer.source));
    if let Some(Err(_)) = verdict {
        let detail = format!(
            "this address or user is over the limit of {} requests a second",
            limit.per_second
        );
        return Problem::new(StatusCode::TOO_MANY_REQUESTS, detail).into_response();
    }
    next.run(request).await
}

/// Counts the response, and gives a refusal the form of a problem.
async fn finish(State(app): State<App>, mut response: Response) -> Response {
    let metrics = &app.service.metrics;
    metrics.http_requests.inc();

    let status = response.status().as_u16();
    if status >= 400 {
        metrics.refused("http", status.into());
        response = problem::ensure(response).await;
    }

    let no_sniffing = HeaderValue::from_static("nosniff");
    response
        .headers_mut()
        .insert(header::X_CONTENT_TYPE_OPTIONS, no_sniffing);
    response
}

fn cors(settings: &Settings) -> anyhow::Result<CorsLayer> {
    let origins: anyhow::Result<Vec<_>> = settings
        .cors_origins
        .iter()
        .map(|origin| parse_origin(origin))
        .collect();

    Ok(CorsLayer::new()
        .allow_origin(origins?)
        .allow_methods(AllowMethods::mirror_request())
        .allow_headers([
            header::AUTHORIZATION,
            header::CONTENT_TYPE,
            header::IF_NONE_MATCH,
            HeaderName::from_static("last-event-id"),
        ])
        .expose_headers([header::ETAG, reply::AGE, reply::STALE]))
}

fn parse_origin(text: &str) -> anyhow::Result<HeaderValue> {
    let is_origin = text
        .split_once("://")
        .is_some_and(|(_, host)| !host.contains(['/', '*']));
    text.parse().ok().filter(|_| is_origin).with_context(|| {
        format!("cors_origins: {text:?} is not an origin such as https://grafana.example.org")
    })
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;
    use crate::service::database::detached;

    #[tokio::test]
    async fn a_write_cannot_commit_after_its_time_out_was_answered() {
        let (give_turn, turn) = oneshot::channel();
        let (report, passed) = oneshot::channel();
        let write = async {
            let outcome = detached(async {
                turn.await.unwrap();
                report.send(CommitGate::current().pass().is_ok()).unwrap();
                Ok(())
            });
            outcome.await.unwrap();
            StatusCode::OK.into_response()
        };

        let response = within(Duration::ZERO, write).await;
        assert_eq!(response.status(), StatusCode::REQUEST_TIMEOUT);

        give_turn.send(()).unwrap();
        assert!(!passed.await.unwrap());
    }

    #[tokio::test]
    async fn a_write_that_is_committing_gets_its_real_answer() {
        let write = async {
            CommitGate::current().pass().unwrap();
            tokio::time::sleep(Duration::from_millis(20)).await;
            StatusCode::CREATED.into_response()
        };
        assert_eq!(
            within(Duration::ZERO, write).await.status(),
            StatusCode::CREATED
        );
    }
}
