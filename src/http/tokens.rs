use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use bytes::Bytes;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    App,
    access::{Admin, Holder},
    problem::Result,
    query::{Query, json_body},
};
use crate::api::{Caller, Secret, TokenList};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list, create))
        .routes(routes!(revoke))
}

/// List named tokens
#[utoipa::path(
    get, path = "/v1/tokens", tag = "administration", operation_id = "list_tokens",
    security(("token" = ["admin"])),
    responses((status = 200, description = "The tokens, without their secrets", body = TokenList)),
)]
async fn list(State(app): State<App>, _: Admin, _: Query) -> Json<TokenList> {
    Json(TokenList {
        tokens: app.service.access.tokens(),
    })
}

/// Create a token
#[utoipa::path(
    post, path = "/v1/tokens", tag = "administration", operation_id = "create_token",
    security(("token" = ["admin"])),
    request_body = Caller,
    responses((status = 201, description = "The secret, which is shown this once", body = Secret)),
)]
async fn create(
    State(app): State<App>,
    Holder(actor): Admin,
    _: Query,
    body: Bytes,
) -> Result<(StatusCode, Json<Secret>)> {
    let token = app
        .service
        .access
        .create_token(&actor, json_body(&body)?)
        .await?;
    Ok((StatusCode::CREATED, Json(Secret { token })))
}

/// Revoke a token
#[utoipa::path(
    delete, path = "/v1/tokens/{name}", tag = "administration", operation_id = "revoke_token",
    security(("token" = ["admin"])),
    params(("name" = String, Path, example = "grafana")),
    responses((status = 204, description = "Revoked")),
)]
async fn revoke(
    State(app): State<App>,
    Holder(actor): Admin,
    Path(name): Path<String>,
    _: Query,
) -> Result<StatusCode> {
    app.service.access.revoke_token(&actor, name).await?;
    Ok(StatusCode::NO_CONTENT)
}
