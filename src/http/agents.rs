use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use bytes::Bytes;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    App,
    access::{Admin, Holder, Reader},
    problem::Result,
    query::{NodeFilter, Query, json_body},
};
use crate::api::{AgentList, BroadcastFile, Invitation, Outcome, Permit, Secret};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list))
        .routes(routes!(revoke))
        .routes(routes!(invite))
        .routes(routes!(permit))
}

/// List enrolled agents
#[utoipa::path(
    get,
    path = "/v1/agents",
    tag = "agents",
    operation_id = "list_agents",
    security(("token" = ["read"])),
    responses((status = 200, description = "The agents", body = AgentList)),
)]
async fn list(State(app): State<App>, _: Reader, _: Query) -> Result<Json<AgentList>> {
    let agents = app.service.fleet.enrolled_agents().await?;
    Ok(Json(AgentList { agents }))
}

/// Revoke agents
#[utoipa::path(
    delete,
    path = "/v1/agents/{nodes}",
    tag = "agents",
    operation_id = "revoke_agents",
    security(("token" = ["admin"])),
    params(("nodes" = String, Path, description = "A hostlist", example = "tux004")),
    responses(
        (status = 200, description = "Revoked; the nodes are not responding", body = Outcome),
    ),
)]
async fn revoke(
    State(app): State<App>,
    Holder(actor): Admin,
    Path(nodes): Path<String>,
    _: Query,
) -> Result<Json<Outcome>> {
    let nodes = nodes.parse()?;
    Ok(Json(app.service.fleet.revoke_agents(&actor, nodes).await?))
}

/// Make an enrolment token
#[utoipa::path(
    post,
    path = "/v1/invitations",
    tag = "agents",
    operation_id = "invite_agents",
    security(("token" = ["admin"])),
    request_body = Invitation,
    responses((status = 201, description = "The token, which is shown this once", body = Secret)),
)]
async fn invite(
    State(app): State<App>,
    Holder(actor): Admin,
    _: Query,
    body: Bytes,
) -> Result<(StatusCode, Json<Secret>)> {
    let token = app.service.fleet.invite(&actor, json_body(&body)?).await?;
    Ok((StatusCode::CREATED, Json(Secret { token })))
}

/// Allow a broadcast
///
/// `wikigate bcast` calls this, and then sends the file to the agents itself.
#[utoipa::path(
    post,
    path = "/v1/broadcasts",
    tag = "agents",
    operation_id = "permit_broadcast",
    params(NodeFilter),
    security(("token" = ["admin"])),
    request_body = BroadcastFile,
    responses((status = 201, description = "The tickets", body = Permit)),
)]
async fn permit(
    State(app): State<App>,
    Holder(actor): Admin,
    Query(filter, _): Query<NodeFilter>,
    body: Bytes,
) -> Result<(StatusCode, Json<Permit>)> {
    let filter = filter.parse()?;
    let file = json_body(&body)?;

    let permit = app.service.fleet.permit(&actor, &filter, file).await?;
    Ok((StatusCode::CREATED, Json(permit)))
}
