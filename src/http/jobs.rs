use std::convert::Infallible;

use axum::{body::Body, extract::State, response::Response};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    App,
    access::Reader,
    listings::{JSON, dated},
    problem::{Problem, Result},
    query::{Query, words},
};
use crate::api;
use wikigate_core::{
    hostlist::Hostlist,
    job::{Job, JobList, JobState},
};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list))
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Options {
    /// Any of these states, between commas.
    #[param(example = "idle,hold")]
    state: Option<String>,
    /// Any of these users, between commas.
    user: Option<String>,
    /// Any of these partitions, between commas.
    partition: Option<String>,
    /// Only jobs on a node of this hostlist.
    nodes: Option<String>,
    /// Only these fields, between commas. The id is always given.
    #[param(example = "state,user")]
    fields: Option<String>,
    offset: Option<usize>,
    limit: Option<usize>,
}

/// List jobs
///
/// By id. Without Slurm behind the gateway there are none. A replica that stands by answers 503, and names the active one.
#[utoipa::path(get, path = "/v1/jobs", tag = "jobs", operation_id = "list_jobs", params(Options), security(("token" = ["read"])),
    responses((status = 200, description = "The jobs", body = api::JobList)))]
async fn list(
    State(app): State<App>,
    _: Reader,
    Query(options, _): Query<Options>,
) -> Result<Response> {
    let state = |word: String| {
        serde_json::from_value::<JobState>(word.to_lowercase().into()).map_err(Problem::bad_request)
    };
    let states = words("state", options.state)?
        .into_iter()
        .map(state)
        .collect::<Result<Vec<_>>>()?;
    let (users, partitions) = (
        words("user", options.user)?,
        words("partition", options.partition)?,
    );
    let nodes = options
        .nodes
        .map(|nodes| nodes.parse::<Hostlist>())
        .transpose()?;
    let nodes = nodes.map(|nodes| tokio::task::block_in_place(|| nodes.sorted()));
    let fields = words("fields", options.fields)?;
    let known = members(&Job::default(), &JobList::default(), &[]);
    if let Some(field) = fields.iter().find(|field| !known.contains_key(*field)) {
        let known: Vec<_> = known.keys().map(String::as_str).collect();
        return Err(Problem::bad_request(format!(
            "{field:?} is not a field; the fields are {}",
            known.join(", ")
        )));
    }
    let jobs = app.service.jobs.jobs()?;
    let matches = jobs.all.values().filter(|job| {
        (states.is_empty() || states.contains(&job.state()))
            && (users.is_empty() || users.contains(&job.user))
            && (partitions.is_empty()
                || job
                    .request
                    .partitions
                    .iter()
                    .any(|name| partitions.contains(name)))
            && nodes.as_ref().is_none_or(|nodes| {
                job.allocation
                    .iter()
                    .any(|share| nodes.binary_search(&share.node).is_ok())
            })
    });
    let head = format!("{{\"total\":{},\"jobs\":[", matches.clone().count());
    let page: Vec<_> = matches
        .skip(options.offset.unwrap_or(0))
        .take(options.limit.unwrap_or(usize::MAX))
        .cloned()
        .collect();
    let items = page.into_iter().enumerate().map(move |(index, job)| {
        format!(
            "{}{}",
            if index == 0 { "" } else { "," },
            serde_json::Value::from(members(&job, &jobs, &fields))
        )
    });
    let parts = [head].into_iter().chain(items).chain(["]}\n".into()]);
    Ok(dated(
        &app,
        JSON,
        Body::from_stream(futures_util::stream::iter(parts.map(Ok::<_, Infallible>))),
    ))
}

fn members(
    job: &Job,
    jobs: &JobList,
    fields: &[String],
) -> serde_json::Map<String, serde_json::Value> {
    let Ok(serde_json::Value::Object(mut members)) = serde_json::to_value(api::Job::new(job, jobs))
    else {
        return Default::default();
    };
    members.retain(|name, _| fields.is_empty() || name == "id" || fields.contains(name));
    members
}
