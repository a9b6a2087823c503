use axum::{
    Json,
    extract::{DefaultBodyLimit, Path, State},
    http::StatusCode,
};
use bytes::Bytes;
use utoipa_axum::{router::OpenApiRouter, routes};
use wikigate_core::inventory::Filter;

use super::{
    App,
    access::{Admin, Holder, Reader},
    problem::{Problem, Result},
    query::{MAX_SELECTION_BYTES, NodeFilter, Query, json_body},
};
use crate::api::{AgentList, BroadcastFile, Invitation, Outcome, Permit, Revocation, Secret};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list))
        .routes(routes!(revoke))
        .routes(routes!(revoke_in_body))
        .routes(routes!(invite))
        .routes(routes!(permit))
        .layer(DefaultBodyLimit::max(MAX_SELECTION_BYTES))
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
    params(("nodes" = String, Path, description = "A hostlist or a selection", example = "tux004")),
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
    let nodes = app.service.select(&nodes)?;
    Ok(Json(app.service.fleet.revoke_agents(&actor, nodes).await?))
}

/// Revoke agents that are named in the body
#[utoipa::path(
    post,
    path = "/v1/revocations",
    tag = "agents",
    operation_id = "revoke_agents_in_body",
    security(("token" = ["admin"])),
    request_body = Revocation,
    responses(
        (status = 200, description = "Revoked; the nodes are not responding", body = Outcome),
    ),
)]
async fn revoke_in_body(
    app: State<App>,
    admin: Admin,
    query: Query,
    body: Bytes,
) -> Result<Json<Outcome>> {
    let Revocation { nodes } = json_body(&body)?;
    revoke(app, admin, Path(nodes), query).await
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
    let invitation: Invitation = json_body(&body)?;
    let nodes = app.service.select(&invitation.nodes)?;

    let fleet = &app.service.fleet;
    let token = fleet
        .invite(
            &actor,
            &nodes,
            invitation.expires_in_seconds,
            invitation.user.as_deref(),
        )
        .await?;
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
    let mut filter = filter.parse()?;
    let mut file: BroadcastFile = json_body(&body)?;

    if let Some(nodes) = file.nodes.take() {
        if filter.goes_by_name() {
            return Err(Problem::bad_request(
                "give `nodes` in the query or in the body, not in both",
            ));
        }

        let named = Filter::of_nodes(&nodes).map_err(Problem::bad_request)?;
        filter.nodes = named.nodes;
        filter.expression = named.expression;
    }

    let filter = app.service.with_jobs_nodes(filter)?;
    let permit = app.service.fleet.permit(&actor, &filter, file).await?;
    Ok((StatusCode::CREATED, Json(permit)))
}
