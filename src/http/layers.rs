//! The limits on requests, and what else every route shares.

use std::{net::IpAddr, num::NonZeroU32, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{
    Router,
    error_handling::HandleErrorLayer,
    extract::{DefaultBodyLimit, Request, State},
    http::{HeaderName, HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use governor::{DefaultKeyedRateLimiter, Quota};
use tower::{ServiceBuilder, limit::GlobalConcurrencyLimitLayer};
use tower_http::{
    CompressionLevel,
    compression::CompressionLayer,
    cors::{AllowMethods, CorsLayer},
    timeout::{RequestBodyTimeoutLayer, TimeoutLayer},
};

use super::{App, connection::Peer, problem};
use crate::config::Settings;

const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_IN_FLIGHT: usize = 1024;
const ANSWER_WITHIN: Duration = Duration::from_secs(60);
const UPLOAD_WITHIN: Duration = Duration::from_secs(1800);
const UPLOAD_STALL: Duration = Duration::from_secs(30);
/// Requests a second from one address, on a listener beyond loopback.
const DEFAULT_RATE: u32 = 500;
const MAX_TRACKED_PEERS: usize = 100_000;

pub(super) fn wrap(small: Router<App>, uploads: Router<App>, app: App) -> anyhow::Result<Router> {
    let within = |time| TimeoutLayer::with_status_code(StatusCode::REQUEST_TIMEOUT, time);
    let small = small.layer((DefaultBodyLimit::max(MAX_BODY_BYTES), within(ANSWER_WITHIN)));
    let uploads = uploads.layer((
        within(UPLOAD_WITHIN),
        RequestBodyTimeoutLayer::new(UPLOAD_STALL),
    ));
    let overloaded = async |_| {
        problem::Problem::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "more requests are in progress than the limit of 1,024",
        )
    };
    let in_flight = ServiceBuilder::new()
        .layer(HandleErrorLayer::new(overloaded))
        .load_shed()
        .layer(GlobalConcurrencyLimitLayer::new(MAX_IN_FLIGHT));
    let settings = &app.service.settings;
    let rate = settings
        .rate_limit
        .unwrap_or(if settings.http.ip().is_loopback() {
            0
        } else {
            DEFAULT_RATE
        });
    let rate = NonZeroU32::new(rate).map(|rate| {
        let limiter = Arc::new(DefaultKeyedRateLimiter::keyed(Quota::per_second(rate)));
        middleware::from_fn_with_state((limiter, rate), limit_rate)
    });
    // Each call of `layer` boxes every request once more, so these go on together.
    let mut router = small.merge(uploads).layer((
        CompressionLayer::new().quality(CompressionLevel::Fastest),
        middleware::map_response_with_state(app.clone(), finish),
        tower::util::option_layer(rate),
        in_flight,
    ));
    if !settings.cors_origins.is_empty() {
        router = router.layer(cors(settings)?);
    }
    Ok(router.with_state(app))
}

async fn limit_rate(
    State((limiter, rate)): State<(Arc<DefaultKeyedRateLimiter<IpAddr>>, NonZeroU32)>,
    request: Request,
    next: Next,
) -> Response {
    if limiter.len() > MAX_TRACKED_PEERS {
        limiter.retain_recent();
    }
    if request
        .extensions()
        .get::<Peer>()
        .is_some_and(|peer| limiter.check_key(&peer.address).is_err())
    {
        let detail = format!("this address is over the limit of {rate} requests a second");
        return problem::Problem::new(StatusCode::TOO_MANY_REQUESTS, detail).into_response();
    }
    next.run(request).await
}

async fn finish(State(app): State<App>, mut response: Response) -> Response {
    let metrics = &app.service.metrics;
    metrics.http_requests.inc();
    if response.status().as_u16() >= 400 {
        metrics.refused("http", response.status().as_u16().into());
        response = problem::ensure(response).await;
    }
    response.headers_mut().insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    response
}

fn cors(settings: &Settings) -> anyhow::Result<CorsLayer> {
    let origin = |origin: &String| {
        let is_origin = origin
            .split_once("://")
            .is_some_and(|(_, host)| !host.contains(['/', '*']));
        origin.parse().ok().filter(|_| is_origin).with_context(|| {
            format!("cors_origins: {origin:?} is not an origin such as https://grafana.example.org")
        })
    };
    Ok(CorsLayer::new()
        .allow_origin(
            settings
                .cors_origins
                .iter()
                .map(origin)
                .collect::<anyhow::Result<Vec<HeaderValue>>>()?,
        )
        .allow_methods(AllowMethods::mirror_request())
        .allow_headers([
            header::AUTHORIZATION,
            header::CONTENT_TYPE,
            header::IF_NONE_MATCH,
            HeaderName::from_static("last-event-id"),
        ])
        .expose_headers([header::ETAG, super::listings::AGE, super::listings::STALE]))
}
