//! CPU and GPU hours.

use axum::{Json, extract::State};
use jiff::Timestamp;
use serde::Deserialize;
use utoipa::IntoParams;
use wikigate_host::now;

use crate::{
    api::{GroupBy, Report, Role},
    http::{
        App,
        access::Known,
        problem::{Problem, Result},
        query::Query,
    },
    service::jobs::ReportQuery,
};

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Options {
    /// `user` unless given.
    #[param(inline)]
    by: Option<GroupBy>,
    /// From the oldest record, unless given.
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<Timestamp>,
    /// Up to now, unless given.
    #[param(value_type = Option<String>, format = DateTime)]
    until: Option<Timestamp>,
}

/// CPU and GPU hours
///
/// Of every attempt, as far as it lies within the span, and of the jobs that run now. A user is
/// shown only their own jobs.
#[utoipa::path(
    get,
    path = "/v1/report",
    tag = "jobs",
    operation_id = "show_report",
    params(Options),
    security(("token" = ["read"]), ("token" = ["user"])),
    responses((status = 200, description = "The hours", body = Report))
)]
pub(super) async fn report(
    State(app): State<App>,
    Known(caller): Known,
    Query(options, _): Query<Options>,
) -> Result<Json<Report>> {
    if options.until.is_some() && options.until < options.since {
        return Err(Problem::bad_request("until is before since"));
    }
    let query = ReportQuery {
        by: options.by.unwrap_or_default(),
        since: options.since.map(Into::into),
        until: options.until.map(Into::into),
        user: (caller.role == Role::User).then_some(caller.name),
    };

    let jobs = &app.service.jobs;
    let live = jobs.jobs()?;
    Ok(Json(jobs.records.report(&query, &live, now()).await?))
}
