//! The method QUERY: a GET whose parameters are in the body, for a hostlist that no URL can hold.

use axum::{
    Router,
    body::Body,
    extract::{FromRequestParts, MatchedPath, Request, State},
    http::{Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use tokio::sync::Semaphore;
use tower::ServiceExt;

use super::{
    App,
    access::Visitor,
    problem::{Problem, Result},
    query::{BodyParameters, MAX_SELECTION_BYTES},
};

const FORM: &[u8] = b"application/x-www-form-urlencoded";

/// Lets the listings of the router be asked with QUERY too. Other requests pay nothing for it.
pub(super) fn accept(router: Router<App>, app: &App) -> Router<App> {
    let by_get = router.clone().with_state(app.clone());
    router.method_not_allowed_fallback(async move |State(app): State<App>, request: Request| {
        if !is_long_query(&request) {
            return Ok(StatusCode::METHOD_NOT_ALLOWED.into_response());
        }
        answer_as_get(by_get, &app, request).await
    })
}

/// A route with a name in its path is about one thing, and takes no hostlist.
fn is_long_query(request: &Request) -> bool {
    let route = request.extensions().get::<MatchedPath>();
    let is_listing = route.is_some_and(|route| !route.as_str().contains('{'));

    let headers = request.headers();
    let has_body = headers
        .get(header::CONTENT_LENGTH)
        .is_some_and(|length| length != "0");
    let is_form = headers
        .get(header::CONTENT_TYPE)
        .is_none_or(|kind| kind.as_bytes().starts_with(FORM));

    request.method() == Method::QUERY
        && is_listing
        && has_body
        && is_form
        && request.uri().query().is_none()
}

async fn answer_as_get(router: Router, app: &App, request: Request) -> Result<Response> {
    /// How many such bodies are in memory at once.
    static TURNS: Semaphore = Semaphore::const_new(4);

    let (mut parts, body) = request.into_parts();
    Visitor::from_request_parts(&mut parts, app).await?;

    let _turn = TURNS.acquire().await;
    let unread = |error| {
        Problem::bad_request(format!(
            "the parameters are cut short, or over 16 MiB: {error}"
        ))
    };
    let parameters = axum::body::to_bytes(body, MAX_SELECTION_BYTES)
        .await
        .map_err(unread)?;

    parts.method = Method::GET;
    parts.extensions.insert(BodyParameters(parameters));
    let Ok(response) = router
        .oneshot(Request::from_parts(parts, Body::empty()))
        .await;
    Ok(response)
}
