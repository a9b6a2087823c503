use axum::{Json, extract::State};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{App, access::Visitor, problem::Result, query::Query};
use crate::api::{Period, Trend};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(show))
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Options {
    /// `day` unless given.
    #[param(inline)]
    period: Option<Period>,
}

/// Use, and nodes out of service, over the last hour, day or week
#[utoipa::path(
    get,
    path = "/v1/trend",
    tag = "nodes",
    operation_id = "show_trend",
    params(Options),
    security((), ("token" = [])),
    responses((status = 200, description = "A sample for every five minutes, or for every minute of the last hour", body = Trend))
)]
async fn show(
    State(app): State<App>,
    _: Visitor,
    Query(options, _): Query<Options>,
) -> Result<Json<Trend>> {
    let period = options.period.unwrap_or_default();
    Ok(Json(app.service.trend(period).await?))
}
