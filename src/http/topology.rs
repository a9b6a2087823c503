//! Where nodes are in the network.

use axum::{Json, extract::State};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{App, access::Visitor, query::Query};
use crate::api::{Switch, Switches};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(topology))
}

/// The nodes under each switch
///
/// From the file that the `topology` setting names. Without one, the list is empty.
#[utoipa::path(
    get,
    path = "/v1/topology",
    tag = "nodes",
    security((), ("token" = [])),
    responses((status = 200, description = "The switches that have nodes", body = Switches)),
)]
async fn topology(State(app): State<App>, _: Visitor, _: Query) -> Json<Switches> {
    let leaves = app.service.fleet.topology().leaves.iter().cloned();
    let switches = leaves.map(|(name, nodes)| Switch { name, nodes }).collect();
    Json(Switches { switches })
}
