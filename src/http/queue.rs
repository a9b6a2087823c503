//! Submitting jobs, and whose jobs a caller may act on.

use axum::{
    Extension, Json,
    body::Bytes,
    extract::{FromRequestParts, Path, State},
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use utoipa_axum::{router::OpenApiRouter, routes};
use wikigate_core::{
    actor::Actor,
    job::{Command, JobId, Modification},
};
use wikigate_wire::Encoded;

use super::{
    App,
    access::Known,
    peer::CallingJob,
    problem::{Problem, Result},
    query::{Query, json_body},
};
use crate::{
    api::{Caller, JobEnd, NewTimeLimit, Role, Submission, Submitted},
    service::{Error, jobs::JobError},
};

const MESSAGE_PACK: &str = "application/vnd.msgpack";

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(submit))
        .routes(routes!(set_time_limit))
        .routes(routes!(end))
        .routes(routes!(permit_step))
}

/// Submit a job
///
/// The gateway must run with `--queue`. The job runs as the user whose token this is. The `admin`
/// role may name any user. A job that no node could ever run is refused.
#[utoipa::path(post, path = "/v1/jobs", tag = "jobs", operation_id = "submit_job",
    request_body = Submission,
    security(("token" = ["user"]), ("token" = ["admin"])),
    responses((status = 201, description = "The job is stored", body = Submitted),
        (status = 204, description = "The job was only to be checked, and would be accepted")))]
async fn submit(
    State(app): State<App>,
    Known(caller): Known,
    calling_job: Option<Extension<CallingJob>>,
    _: Query,
    body: Bytes,
) -> Result<Response> {
    let mut submission: Submission = json_body(&body)?;
    submission.parent_job = calling_job.map(|Extension(CallingJob(id))| id);
    let user = user_to_run_as(&caller, &submission)?;

    let jobs = &app.service.jobs;
    let Some(id) = jobs.submit(&caller.actor(), user, submission).await? else {
        return Ok(StatusCode::NO_CONTENT.into_response());
    };
    let submitted = Submitted { id: id.to_string() };
    Ok((StatusCode::CREATED, Json(submitted)).into_response())
}

/// Change a job's time limit
///
/// Its owner may only lower it. The bare number of an array stands for its unfinished tasks.
#[utoipa::path(post, path = "/v1/jobs/{id}/time-limit", tag = "jobs", operation_id = "set_time_limit",
    params(("id" = String, Path, example = "7")),
    request_body = NewTimeLimit,
    security(("token" = ["operate"]), ("token" = ["user"])),
    responses((status = 204, description = "The job has the new limit")))]
async fn set_time_limit(
    State(app): State<App>,
    OwnerOrOperator(actor): OwnerOrOperator,
    Path(id): Path<String>,
    _: Query,
    body: Bytes,
) -> Result<StatusCode> {
    let id = id.parse().map_err(Problem::bad_request)?;
    let limit: NewTimeLimit = json_body(&body)?;
    let seconds = limit.seconds.into();

    let command = Command::Modify(vec![Modification::TimeLimit { seconds }]);
    let changing = app.service.jobs.command(actor, id, command);
    changing.await.map_err(Error::from)?;
    Ok(StatusCode::NO_CONTENT)
}

/// Ask whether a job or a whole array is over
#[utoipa::path(get, path = "/v1/jobs/{id}/end", tag = "jobs", operation_id = "job_end",
    params(("id" = String, Path, example = "7")),
    security(("token" = ["read"]), ("token" = ["user"])),
    responses((status = 200, description = "Its status, once it has one", body = JobEnd)))]
async fn end(
    State(app): State<App>,
    _: Known,
    Path(id): Path<String>,
    _: Query,
) -> Result<Json<JobEnd>> {
    let id = id.parse().map_err(Problem::bad_request)?;
    let status = app.service.jobs.exit_status(id).await?;
    Ok(Json(JobEnd { status }))
}

/// Allow a step
///
/// This is how `wikigate run` gets the tickets for its ranks. Both bodies are messages of the
/// agents' protocol, and are not for other programs.
#[utoipa::path(post, path = "/v1/jobs/{id}/steps", tag = "jobs", operation_id = "permit_step",
    params(("id" = String, Path, example = "7")),
    request_body(content = Vec<u8>, content_type = MESSAGE_PACK),
    security(("token" = ["user"]), ("token" = ["admin"])),
    responses(
        (status = 200, description = "The tickets", body = Vec<u8>, content_type = MESSAGE_PACK),
        (status = 202, description = "The job has not started yet: ask again")))]
async fn permit_step(
    State(app): State<App>,
    Known(caller): Known,
    Path(id): Path<String>,
    body: Bytes,
) -> Result<Response> {
    let id = id.parse().map_err(Problem::bad_request)?;
    require_owner_or(Role::Admin, &app, &caller, id)?;
    let request = Encoded::from_bytes(body)
        .decode()
        .map_err(Problem::bad_request)?;

    let Some(permit) = app.service.jobs.permit_step(id, request).await? else {
        return Ok(StatusCode::ACCEPTED.into_response());
    };
    let permit = Encoded::new(&permit).map_err(Problem::bad_request)?;
    Ok((
        [(header::CONTENT_TYPE, MESSAGE_PACK)],
        permit.bytes().to_vec(),
    )
        .into_response())
}

/// An operator, or the user whose job the path names.
pub(super) struct OwnerOrOperator(pub Actor);

impl FromRequestParts<App> for OwnerOrOperator {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let Known(caller) = Known::from_request_parts(parts, app).await?;
        let Path(id) = Path::<String>::from_request_parts(parts, app)
            .await
            .map_err(Problem::bad_request)?;

        require_owner_or(
            Role::Operate,
            app,
            &caller,
            id.parse().map_err(Problem::bad_request)?,
        )?;
        Ok(Self(caller.actor()))
    }
}

/// Slurm has its own idea of what a user may do, so only the queue's jobs have owners here.
fn require_owner_or(role: Role, app: &App, caller: &Caller, id: JobId) -> Result<()> {
    if caller.role != Role::User || !app.service.jobs.takes_submissions() {
        return super::access::require(role, caller);
    }

    let jobs = app.service.jobs.jobs()?;
    let job = jobs
        .all
        .covered_by(id)
        .next()
        .ok_or(Error::from(JobError::NoSuchJob(id)))?;
    if job.user != caller.name {
        return Err(forbidden(format!("job {id} is not {}'s", caller.name)));
    }
    Ok(())
}

fn user_to_run_as(caller: &Caller, submission: &Submission) -> Result<String> {
    let named = submission.user.as_ref();
    match caller.role {
        Role::Admin => {
            let user = named.or(submission.login.as_ref()).cloned();
            user.ok_or_else(|| Problem::bad_request("name the user that the job runs as"))
        }
        Role::User if named.is_none_or(|user| *user == caller.name) => Ok(caller.name.clone()),
        Role::User => Err(forbidden(
            "only the admin role may submit as another user".into(),
        )),
        Role::Read | Role::Operate => Err(forbidden(format!(
            "this needs the role user or admin, and the token {} has {}",
            caller.name,
            caller.role.name()
        ))),
    }
}

fn forbidden(detail: String) -> Problem {
    Problem::new(StatusCode::FORBIDDEN, detail)
}
