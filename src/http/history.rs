use axum::{Json, extract::State};
use jiff::Timestamp;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    App,
    access::Reader,
    problem::{Problem, Result},
    query::Query,
};
use crate::{api::History, service::history::HistoryQuery, store::HistoryFilter};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list))
}

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Options {
    /// Only what concerns a node of this hostlist.
    nodes: Option<String>,
    actor: Option<String>,
    #[param(example = "drain")]
    action: Option<String>,
    job: Option<String>,
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<Timestamp>,
    #[param(value_type = Option<String>, format = DateTime)]
    until: Option<Timestamp>,
    /// Only entries with a lower id: the `next` of the page before.
    before: Option<i64>,
    /// 100 unless given.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
}

/// Who changed what, when and why
#[utoipa::path(get, path = "/v1/history", tag = "history", operation_id = "list_history", params(Options), security(("token" = ["read"])),
    responses((status = 200, description = "The entries, newest first", body = History)))]
async fn list(
    State(app): State<App>,
    _: Reader,
    Query(options, _): Query<Options>,
) -> Result<Json<History>> {
    let limit = options.limit.unwrap_or(DEFAULT_LIMIT);
    if !(1..=MAX_LIMIT).contains(&limit) {
        return Err(Problem::bad_request(format!(
            "limit must be from 1 to {MAX_LIMIT}"
        )));
    }
    let filter = HistoryFilter {
        before: options.before.unwrap_or(i64::MAX),
        since: options.since.map_or(i64::MIN, Timestamp::as_second),
        until: options.until.map_or(i64::MAX, Timestamp::as_second),
        actor: options.actor.unwrap_or_default(),
        action: options.action.unwrap_or_default(),
        job: options.job.unwrap_or_default(),
    };
    let nodes = options.nodes.map(|nodes| nodes.parse()).transpose()?;
    Ok(Json(
        app.service
            .history
            .page(HistoryQuery {
                filter,
                nodes,
                limit,
            })
            .await?,
    ))
}
