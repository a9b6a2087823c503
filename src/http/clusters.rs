//! Other clusters' reads, served under this gateway's access rules.

use axum::{
    Json,
    body::{Body, Bytes},
    extract::{Path, RawQuery, State},
    http::{HeaderMap, HeaderName, Method, StatusCode, header},
    response::{IntoResponse, Response},
    routing::any,
};
use futures_util::StreamExt;
use serde_json::value::to_raw_value;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    App,
    access::{Reader, Revocation, Visitor},
    problem::{Problem, Result},
    query::Query,
    reply::{AGE, STALE},
};
use crate::{
    api::{Caller, ClusterList},
    service::clusters::{OtherGateway, Parameters, ReadError},
};

/// The caller's token is not among these.
const REQUEST_HEADERS: [HeaderName; 2] = [
    header::IF_NONE_MATCH,
    HeaderName::from_static("last-event-id"),
];
const REPLY_HEADERS: [HeaderName; 6] = [
    header::CONTENT_TYPE,
    header::CACHE_CONTROL,
    header::ETAG,
    header::RETRY_AFTER,
    AGE,
    STALE,
];

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list))
        .route("/v1/clusters/{name}/{*route}", any(read_through))
}

/// List the other clusters
///
/// As the last check found each one, so the answer never waits for a cluster.
///
/// `GET /v1/clusters/NAME/nodes` gives what that cluster answers to `GET /v1/nodes`, and so on for
/// the other reads. Writes, tokens and backups are refused: they go to the cluster's own gateway.
#[utoipa::path(
    get,
    path = "/v1/clusters",
    tag = "clusters",
    operation_id = "list_clusters",
    security((), ("token" = [])),
    responses((status = 200, description = "The clusters", body = ClusterList))
)]
async fn list(State(app): State<App>, _: Visitor, _: Query) -> Json<ClusterList> {
    Json(app.service.clusters.list())
}

#[expect(clippy::too_many_arguments, reason = "each is one part of the request")]
async fn read_through(
    State(app): State<App>,
    Visitor(caller): Visitor,
    reader: Result<Reader>,
    method: Method,
    Path((name, route)): Path<(String, String)>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    revocation: Revocation,
    body: Bytes,
) -> Result<Response> {
    let gateway = app.service.clusters.get(&name)?;
    let elsewhere = |status, what| {
        Problem::new(
            status,
            format!(
                "{what}; use the gateway of {name} itself, at {}",
                gateway.url()
            ),
        )
    };

    let parameters = match method.as_str() {
        "GET" | "HEAD" => Parameters::InUrl(query),
        "QUERY" => Parameters::InBody(body),
        _ => {
            let why = "another cluster can only be read";
            return Err(elsewhere(StatusCode::METHOD_NOT_ALLOWED, why));
        }
    };
    let Some(read) = Read::of(&route) else {
        return Err(elsewhere(
            StatusCode::NOT_FOUND,
            "this route is not served for another cluster",
        ));
    };
    if read.needs_token || selects_by_job(&route, &parameters) {
        reader?;
    }

    let failed = |error| failure(&name, &error);
    let reply = gateway.read(&read.path, parameters, only(&headers, &REQUEST_HEADERS));
    let reply = reply.await.map_err(failed)?;

    if read.path == ["v1", "status"] && reply.status().is_success() {
        return status_for(caller, reply).await.map_err(failed);
    }

    let status = reply.status();
    let headers = only(reply.headers(), &REPLY_HEADERS);
    let mut body = reply.bytes_stream().boxed();
    if read.path == ["v1", "events"] {
        // This stream has no end of its own.
        let stop = app.stop.clone().cancelled_owned();
        body = body.take_until(stop).take_until(revocation.wait()).boxed();
    }
    Ok((status, headers, Body::from_stream(body.fuse())).into_response())
}

/// `@job:7` tells where a job runs, which is not for a caller without a token.
fn selects_by_job(route: &str, parameters: &Parameters) -> bool {
    let names_a_job = |text: &str| text.to_ascii_lowercase().contains("@job");
    let mut pairs = form_urlencoded::parse(parameters.as_bytes());
    names_a_job(route) || pairs.any(|(_, value)| names_a_job(&value))
}

/// The other gateway would name this gateway's token as the caller.
async fn status_for(
    caller: Option<Caller>,
    reply: reqwest::Response,
) -> Result<Response, ReadError> {
    let mut status = OtherGateway::status(reply).await?;
    status.insert("caller".into(), to_raw_value(&caller).unwrap_or_default());
    Ok(Json(status).into_response())
}

fn only(headers: &HeaderMap, names: &[HeaderName]) -> HeaderMap {
    let wanted = headers.iter().filter(|(name, _)| names.contains(name));
    wanted
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

/// Never 401 or 403, which would tell the caller that its own token is at fault.
fn failure(name: &str, error: &ReadError) -> Problem {
    match error {
        ReadError::Denied(_) | ReadError::Foreign(_) => Problem::new(
            StatusCode::BAD_GATEWAY,
            format!("the cluster {name} cannot be read: {error}"),
        ),
        ReadError::Away(_) | ReadError::NoAnswer(_) | ReadError::TimedOut => Problem::new(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("the cluster {name} is away: {error}"),
        ),
    }
}

/// A route of another gateway that may be read through this one.
#[derive(Debug, PartialEq)]
struct Read<'a> {
    path: Vec<&'a str>,
    needs_token: bool,
}

impl<'a> Read<'a> {
    /// Only listed routes pass, since this gateway's token may be allowed more than its callers.
    /// `v1/` in front is optional, so that a client can take `/v1/clusters/NAME` as its base URL.
    fn of(route: &'a str) -> Option<Self> {
        let mut path: Vec<_> = route
            .strip_prefix("v1/")
            .unwrap_or(route)
            .split('/')
            .collect();
        if path
            .iter()
            .any(|segment| matches!(*segment, "" | "." | ".."))
        {
            return None;
        }

        let needs_token = match path[..] {
            ["nodes" | "nodes.csv"] | ["nodes", _] | ["wiki", "nodes"] | ["metrics", "nodes"] => {
                false
            }
            ["groups" | "partitions" | "topology" | "trend" | "events"] => false,
            ["status" | "healthz" | "readyz"] => false,
            ["jobs"] | ["jobs", _] | ["usage" | "report" | "reservations" | "licenses"] => true,
            // With a token, the metrics name users.
            ["history" | "agents" | "metrics"] => true,
            _ => return None,
        };

        if !matches!(path[..], ["metrics" | "healthz" | "readyz", ..]) {
            path.insert(0, "v1");
        }
        Some(Self { path, needs_token })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_is_found_with_or_without_its_version() {
        let job = Read {
            path: vec!["v1", "jobs", "7"],
            needs_token: true,
        };
        assert_eq!(Read::of("jobs/7").as_ref(), Some(&job));
        assert_eq!(Read::of("v1/jobs/7").as_ref(), Some(&job));
        assert_eq!(Read::of("readyz").unwrap().path, ["readyz"]);
    }

    #[test]
    fn no_path_leads_to_a_route_that_is_not_listed() {
        for route in [
            "tokens",
            "v1/backup",
            "nodes/..",
            "nodes/../tokens",
            "nodes/",
            "clusters/a/nodes",
            "",
        ] {
            assert_eq!(Read::of(route), None, "{route}");
        }
    }
}
