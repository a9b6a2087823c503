//! One node, and changes to the nodes of a hostlist.

use axum::{
    Json,
    extract::{Path, State},
    response::Response,
};
use bytes::Bytes;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    App,
    access::{Admin, Holder, Operator, Visitor},
    listings::{JSON, dated},
    problem::{Problem, Result},
    query::{Query, json_body},
};
use crate::{
    api::{self, FieldSet, Outcome},
    service::Error,
};
use wikigate_core::{
    hostlist::{Hostlist, Name},
    inventory::{Edit, Gauges, NodeCommand, NodeDocument, Verb},
};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(show, put, patch, delete))
        .routes(routes!(drain))
        .routes(routes!(down))
        .routes(routes!(resume))
}

/// Show one node
#[utoipa::path(get, path = "/v1/nodes/{nodes}", tag = "nodes", operation_id = "show_node", security((), ("token" = [])),
    params(("nodes" = String, Path, description = "One name", example = "tux001")),
    responses((status = 200, description = "The node", body = api::schemas::Node)))]
async fn show(
    State(app): State<App>,
    _: Visitor,
    Path(name): Path<String>,
    _: Query,
) -> Result<Response> {
    let name: Name = name.parse().map_err(|error| {
        Problem::bad_request(format!("{error}; for a hostlist, use /v1/nodes?nodes="))
    })?;
    let snapshot = app.service.inventory.snapshot();
    let node = snapshot
        .get(&name)
        .ok_or_else(|| Error::NotFound(format!("no such node: {name}")))?;
    let json = api::nodes_json([node].into_iter(), FieldSet::ALL);
    let json = String::from_utf8_lossy(&json);
    Ok(dated(
        &app,
        JSON,
        format!("{}\n", json.trim_start_matches(',')).into(),
    ))
}

/// Create or replace nodes
///
/// Fields that are left out become unknown.
#[utoipa::path(put, path = "/v1/nodes/{nodes}", tag = "nodes", operation_id = "put_nodes", security(("token" = ["admin"])),
    params(("nodes" = String, Path, description = "A hostlist", example = "tux[001-004]")), request_body = api::schemas::NodeFields,
    responses((status = 200, description = "Stored", body = Outcome)))]
async fn put(
    State(app): State<App>,
    Holder(actor): Admin,
    Path(nodes): Path<String>,
    _: Query,
    body: Bytes,
) -> Result<Json<Outcome>> {
    let (nodes, (edit, gauges)) = edit_of(&nodes, &body)?;
    Ok(Json(
        app.service
            .inventory
            .put(&actor, nodes, edit, gauges)
            .await?,
    ))
}

/// Change some fields of nodes
#[utoipa::path(patch, path = "/v1/nodes/{nodes}", tag = "nodes", operation_id = "patch_nodes", security(("token" = ["admin"])),
    params(("nodes" = String, Path, description = "A hostlist", example = "tux[001-004]")), request_body = api::schemas::NodeFields,
    responses((status = 200, description = "Stored", body = Outcome)))]
async fn patch(
    State(app): State<App>,
    Holder(actor): Admin,
    Path(nodes): Path<String>,
    _: Query,
    body: Bytes,
) -> Result<Json<Outcome>> {
    let (nodes, (edit, gauges)) = edit_of(&nodes, &body)?;
    Ok(Json(
        app.service
            .inventory
            .patch(&actor, nodes, edit, gauges)
            .await?,
    ))
}

fn edit_of(nodes: &str, body: &[u8]) -> Result<(Hostlist, (Edit, Option<Gauges>))> {
    let (hostlist, fields) = (nodes.parse()?, json_body::<NodeDocument>(body)?);
    if fields.name.as_ref().is_some_and(|name| name != nodes) {
        return Err(Problem::bad_request(
            "the name in the body is not the one in the path, and a node cannot be renamed",
        ));
    }
    Ok((hostlist, fields.into_edit()?))
}

/// Remove nodes
#[utoipa::path(delete, path = "/v1/nodes/{nodes}", tag = "nodes", operation_id = "delete_nodes", security(("token" = ["admin"])),
    params(("nodes" = String, Path, description = "A hostlist", example = "tux004")),
    responses((status = 200, description = "Removed", body = Outcome)))]
async fn delete(
    State(app): State<App>,
    Holder(actor): Admin,
    Path(nodes): Path<String>,
    _: Query,
) -> Result<Json<Outcome>> {
    Ok(Json(
        app.service.inventory.delete(&actor, nodes.parse()?).await?,
    ))
}

/// Drain nodes
///
/// Their jobs finish, and no new ones start. A reason is needed.
#[utoipa::path(post, path = "/v1/nodes/{nodes}/drain", tag = "nodes", operation_id = "drain_nodes", security(("token" = ["operate"])),
    params(("nodes" = String, Path, description = "A hostlist", example = "tux[001-004]")), request_body = api::Reason,
    responses((status = 200, description = "Drained", body = Outcome)))]
async fn drain(
    State(app): State<App>,
    actor: Operator,
    Path(nodes): Path<String>,
    _: Query,
    body: Bytes,
) -> Result<Json<Outcome>> {
    act(&app, actor, &nodes, Verb::Drain, &body).await
}

/// Mark nodes down
///
/// Slurm ends the jobs on a node that is down. A reason is needed.
#[utoipa::path(post, path = "/v1/nodes/{nodes}/down", tag = "nodes", operation_id = "down_nodes", security(("token" = ["operate"])),
    params(("nodes" = String, Path, description = "A hostlist", example = "tux[001-004]")), request_body = api::Reason,
    responses((status = 200, description = "Down", body = Outcome)))]
async fn down(
    State(app): State<App>,
    actor: Operator,
    Path(nodes): Path<String>,
    _: Query,
    body: Bytes,
) -> Result<Json<Outcome>> {
    act(&app, actor, &nodes, Verb::Down, &body).await
}

/// Put nodes into service
#[utoipa::path(post, path = "/v1/nodes/{nodes}/resume", tag = "nodes", operation_id = "resume_nodes", security(("token" = ["operate"])),
    params(("nodes" = String, Path, description = "A hostlist", example = "tux[001-004]")), request_body = Option<api::Reason>,
    responses((status = 200, description = "Resumed", body = Outcome)))]
async fn resume(
    State(app): State<App>,
    actor: Operator,
    Path(nodes): Path<String>,
    _: Query,
    body: Bytes,
) -> Result<Json<Outcome>> {
    act(&app, actor, &nodes, Verb::Resume, &body).await
}

async fn act(
    app: &App,
    Holder(actor): Operator,
    nodes: &str,
    verb: Verb,
    body: &[u8],
) -> Result<Json<Outcome>> {
    let reason = if matches!(body, b"" | b"null") {
        api::Reason::default()
    } else {
        json_body(body)?
    };
    let command = NodeCommand::new(verb, &reason.reason.unwrap_or_default(), reason.only_reason)?;
    Ok(Json(
        app.service
            .command_nodes(&actor, nodes.parse()?, command)
            .await?,
    ))
}
