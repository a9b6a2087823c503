//! Drain, down and resume. Each has two routes: the nodes are in the path, or in the body, where more fit.

use axum::{
    Json,
    extract::{DefaultBodyLimit, Path, State},
};
use bytes::Bytes;
use utoipa_axum::{router::OpenApiRouter, routes};
use wikigate_core::inventory::{NodeCommand, Verb};

use super::{
    App,
    access::{Holder, Operator},
    problem::Result,
    query::{MAX_SELECTION_BYTES, Query, json_body},
};
use crate::api::{NodesAndReason, Outcome, Reason};

pub(super) fn routes() -> OpenApiRouter<App> {
    let by_body = OpenApiRouter::new()
        .routes(routes!(drain))
        .routes(routes!(down))
        .routes(routes!(resume));

    OpenApiRouter::new()
        .routes(routes!(drain_in_path))
        .routes(routes!(down_in_path))
        .routes(routes!(resume_in_path))
        .merge(by_body.layer(DefaultBodyLimit::max(MAX_SELECTION_BYTES)))
}

/// Writes the two handlers of one verb.
macro_rules! verb_routes {
    ($(#[doc = $doc:literal])+ $verb:ident: $in_body:ident $body_path:literal, $in_path:ident $path:literal $id:literal) => {
        $(#[doc = $doc])+
        #[utoipa::path(
            post,
            path = $body_path,
            tag = "nodes",
            request_body = NodesAndReason,
            security(("token" = ["operate"])),
            responses((status = 200, description = "What changed", body = Outcome)),
        )]
        async fn $in_body(State(app): State<App>, operator: Operator, _: Query, body: Bytes) -> Result<Json<Outcome>> {
            let body: NodesAndReason = json_body(&body)?;
            run(&app, operator, &body.nodes, body.command(Verb::$verb)?).await
        }

        $(#[doc = $doc])+
        #[utoipa::path(
            post,
            path = $path,
            tag = "nodes",
            operation_id = $id,
            params(("nodes" = String, Path, description = "A hostlist or a selection", example = "tux[001-004]")),
            request_body = Option<Reason>,
            security(("token" = ["operate"])),
            responses((status = 200, description = "What changed", body = Outcome)),
        )]
        async fn $in_path(
            State(app): State<App>,
            operator: Operator,
            Path(nodes): Path<String>,
            _: Query,
            body: Bytes,
        ) -> Result<Json<Outcome>> {
            run(&app, operator, &nodes, optional_reason(&body)?.command(Verb::$verb)?).await
        }
    };
}

verb_routes! {
    /// Drain nodes
    ///
    /// Their jobs finish, and no new ones start. A reason is needed. A node that is out of service
    /// already keeps its own reason, unless all the named nodes have the same one, or `only_reason` names it.
    Drain: drain "/v1/drain", drain_in_path "/v1/nodes/{nodes}/drain" "drain_nodes"
}

verb_routes! {
    /// Mark nodes down
    ///
    /// Slurm ends the jobs on a node that is down. Reasons are as for a drain.
    Down: down "/v1/down", down_in_path "/v1/nodes/{nodes}/down" "down_nodes"
}

verb_routes! {
    /// Put nodes into service
    ///
    /// `future` nodes are left alone unless only such nodes are named, as they are by a drain or a down.
    Resume: resume "/v1/resume", resume_in_path "/v1/nodes/{nodes}/resume" "resume_nodes"
}

fn optional_reason(body: &[u8]) -> Result<Reason> {
    match body {
        b"" | b"null" => Ok(Reason::default()),
        _ => json_body(body),
    }
}

async fn run(
    app: &App,
    Holder(actor): Operator,
    nodes: &str,
    command: NodeCommand,
) -> Result<Json<Outcome>> {
    Ok(Json(
        app.service.command_nodes(&actor, nodes, command).await?,
    ))
}
