//! Who uses the cluster, and what is set aside.

use axum::{extract::State, response::Response};
use tokio::task::block_in_place;
use utoipa_axum::{router::OpenApiRouter, routes};
use wikigate_core::job::Job;

use super::dated_json;
use crate::{
    api::{LicenseList, ReservationList, Role, Usage},
    http::{
        App,
        access::{Known, Reader},
        problem::Result,
        query::Query,
    },
    service::job_reports,
};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(usage))
        .routes(routes!(reservations))
        .routes(routes!(licenses))
}

/// Use by user, account and QOS, and waiting jobs by reason
///
/// A user is shown only their own jobs.
#[utoipa::path(
    get,
    path = "/v1/usage",
    tag = "jobs",
    operation_id = "show_usage",
    security(("token" = ["read"]), ("token" = ["user"])),
    responses((status = 200, description = "The sums", body = Usage))
)]
async fn usage(State(app): State<App>, Known(caller): Known, _: Query) -> Result<Response> {
    let list = app.service.jobs.jobs()?;
    let is_shown = |job: &&Job| caller.role != Role::User || job.user == caller.name;

    let usage = block_in_place(|| job_reports::usage_of(list.jobs().filter(is_shown), &list));
    dated_json(&app, &usage)
}

/// List Slurm's reservations
#[utoipa::path(
    get,
    path = "/v1/reservations",
    tag = "jobs",
    operation_id = "list_reservations",
    security(("token" = ["read"])),
    responses((status = 200, description = "The reservations", body = ReservationList))
)]
async fn reservations(State(app): State<App>, _: Reader, _: Query) -> Result<Response> {
    let list = app.service.jobs.jobs()?;
    let reservations = list.reservations.iter().map(Into::into).collect();
    dated_json(&app, &ReservationList { reservations })
}

/// List Slurm's licences
#[utoipa::path(
    get,
    path = "/v1/licenses",
    tag = "jobs",
    operation_id = "list_licenses",
    security(("token" = ["read"])),
    responses((status = 200, description = "The licences", body = LicenseList))
)]
async fn licenses(State(app): State<App>, _: Reader, _: Query) -> Result<Response> {
    let list = app.service.jobs.jobs()?;
    let licenses = list.licences.iter().map(Into::into).collect();
    dated_json(&app, &LicenseList { licenses })
}
