//! One node, and edits to the nodes of a selection.

use axum::{
    Json,
    extract::{Path, State},
    response::Response,
};
use bytes::Bytes;
use utoipa_axum::{router::OpenApiRouter, routes};
use wikigate_core::{
    hostlist::Name,
    inventory::{Edit, Gauges, NodeDocument},
};

use super::{
    App,
    access::{Admin, Holder, Visitor},
    problem::{Problem, Result},
    query::{Query, json_body},
    reply::{JSON, dated},
};
use crate::{
    api::{self, FieldSet, Outcome},
    service::{Error, inventory::InventoryError},
};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(show, put, patch, delete))
}

/// Show one node
#[utoipa::path(
    get,
    path = "/v1/nodes/{nodes}",
    tag = "nodes",
    operation_id = "show_node",
    params(("nodes" = String, Path, description = "One name", example = "tux001")),
    security((), ("token" = [])),
    responses((status = 200, description = "The node", body = api::schemas::Node)),
)]
async fn show(
    State(app): State<App>,
    _: Visitor,
    Path(name): Path<String>,
    _: Query,
) -> Result<Response> {
    let hint =
        |error| Problem::bad_request(format!("{error}; for a hostlist, use /v1/nodes?nodes="));
    let name: Name = name.parse().map_err(hint)?;

    let snapshot = app.service.inventory.snapshot();
    let node = snapshot
        .get(&name)
        .ok_or_else(|| Error::from(InventoryError::Unknown(format!("no such node: {name}"))))?;

    let mut json = api::nodes_json([node].into_iter(), FieldSet::ALL);
    json.push(b'\n');
    let without_comma = Bytes::from(json).slice(1..);
    Ok(dated(&app, JSON, without_comma.into()))
}

/// Create or replace nodes
///
/// Fields that are left out become unknown.
#[utoipa::path(
    put,
    path = "/v1/nodes/{nodes}",
    tag = "nodes",
    operation_id = "put_nodes",
    params(("nodes" = String, Path, description = "A hostlist or a selection", example = "tux[001-004]")),
    request_body = api::schemas::NodeFields,
    security(("token" = ["admin"])),
    responses((status = 200, description = "Stored", body = Outcome)),
)]
async fn put(
    State(app): State<App>,
    Holder(actor): Admin,
    Path(nodes): Path<String>,
    _: Query,
    body: Bytes,
) -> Result<Json<Outcome>> {
    let hostlist = app.service.select(&nodes)?;
    let (edit, gauges) = read_edit(&nodes, &body)?;
    Ok(Json(
        app.service
            .inventory
            .put(&actor, hostlist, edit, gauges)
            .await?,
    ))
}

/// Change some fields of nodes
#[utoipa::path(
    patch,
    path = "/v1/nodes/{nodes}",
    tag = "nodes",
    operation_id = "patch_nodes",
    params(("nodes" = String, Path, description = "A hostlist or a selection", example = "tux[001-004]")),
    request_body = api::schemas::NodeFields,
    security(("token" = ["admin"])),
    responses((status = 200, description = "Stored", body = Outcome)),
)]
async fn patch(
    State(app): State<App>,
    Holder(actor): Admin,
    Path(nodes): Path<String>,
    _: Query,
    body: Bytes,
) -> Result<Json<Outcome>> {
    let hostlist = app.service.select(&nodes)?;
    let (edit, gauges) = read_edit(&nodes, &body)?;
    Ok(Json(
        app.service
            .inventory
            .patch(&actor, hostlist, edit, gauges)
            .await?,
    ))
}

/// Remove nodes
#[utoipa::path(
    delete,
    path = "/v1/nodes/{nodes}",
    tag = "nodes",
    operation_id = "delete_nodes",
    params(("nodes" = String, Path, description = "A hostlist or a selection", example = "tux004")),
    security(("token" = ["admin"])),
    responses((status = 200, description = "Removed", body = Outcome)),
)]
async fn delete(
    State(app): State<App>,
    Holder(actor): Admin,
    Path(nodes): Path<String>,
    _: Query,
) -> Result<Json<Outcome>> {
    let hostlist = app.service.select(&nodes)?;
    Ok(Json(app.service.inventory.delete(&actor, hostlist).await?))
}

fn read_edit(nodes: &str, body: &[u8]) -> Result<(Edit, Option<Gauges>)> {
    let document: NodeDocument = json_body(body)?;
    if document.name.as_ref().is_some_and(|name| name != nodes) {
        return Err(Problem::bad_request(
            "the name in the body is not the one in the path, and a node cannot be renamed",
        ));
    }

    Ok(document.into_edit()?)
}
