//! The method QUERY: a GET whose parameters are in the body, for a hostlist that no URL can hold.

use axum::{
    Router,
    body::Body,
    extract::{FromRequestParts, Request, State},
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

/// Lets every GET route of the router be asked with QUERY too. Other requests pay nothing for it.
pub(super) fn accept(router: Router<App>, app: &App) -> Router<App> {
    let by_get = router.clone().with_state(app.clone());
    router.method_not_allowed_fallback(async move |State(app): State<App>, request: Request| {
        let has_body = request
            .headers()
            .get(header::CONTENT_LENGTH)
            .is_some_and(|length| length != "0");
        if request.method() != "QUERY" || !has_body || request.uri().query().is_some() {
            return Ok(StatusCode::METHOD_NOT_ALLOWED.into_response());
        }
        answer_as_get(by_get, &app, request).await
    })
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
