//! Reads of many nodes.

use std::convert::Infallible;

use axum::{
    body::Body,
    extract::State,
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header},
    response::Response,
};
use bytes::Bytes;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    App,
    access::Visitor,
    problem::{Problem, Result},
    query::{NodeFilter, Query},
};
use crate::{
    api::{self, FieldSet},
    service::inventory::{View, Whole},
};
use wikigate_core::{
    inventory::Fold,
    wiki::{
        Dialect,
        nodes::{Level, Style},
        records_head,
    },
};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(nodes))
        .routes(routes!(groups))
        .routes(routes!(partitions))
        .routes(routes!(wiki_text))
}

pub(super) const AGE: HeaderName = HeaderName::from_static("wikigate-age");
pub(super) const STALE: HeaderName = HeaderName::from_static("wikigate-stale");
pub(super) const JSON: &str = "application/json";
const TEXT: &str = "text/plain; charset=utf-8";

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Page {
    /// Only these fields, between commas. Names are always given.
    #[param(example = "state,reason")]
    fields: Option<String>,
    /// How many to pass over.
    offset: Option<usize>,
    /// How many to give at most.
    limit: Option<usize>,
}

impl Page {
    fn parse(self) -> Result<(FieldSet, (usize, usize))> {
        let fields = self
            .fields
            .map_or(Ok(FieldSet::ALL), |fields| fields.parse())
            .map_err(Problem::bad_request)?;
        Ok((
            fields,
            (self.offset.unwrap_or(0), self.limit.unwrap_or(usize::MAX)),
        ))
    }
}

/// List nodes
///
/// In natural order. With `fields`, each node has only its name and those fields.
#[utoipa::path(get, path = "/v1/nodes", tag = "nodes", operation_id = "list_nodes", params(NodeFilter, Page), security((), ("token" = [])),
    responses((status = 200, description = "The nodes", body = api::schemas::NodeList), (status = 304, description = "The ETag still holds")))]
async fn nodes(
    State(app): State<App>,
    _: Visitor,
    Query(filter, page): Query<NodeFilter, Page>,
    headers: HeaderMap,
) -> Result<Response> {
    let (filter, (fields, (offset, limit)), snapshot) = (
        filter.parse()?,
        page.parse()?,
        app.service.inventory.snapshot(),
    );
    let (revision, gauges) = (snapshot.revision, snapshot.gauge_digest());
    unless_cached(&app, &headers, (revision, gauges), JSON, async {
        let mut listing =
            app.service
                .inventory
                .replies
                .listing(snapshot, &filter, View::Json(fields));
        let head = format!(
            "{{\"revision\":{revision},\"total\":{},\"nodes\":[",
            listing.selection.count()
        );
        listing.selection.page(offset, limit);
        // Each node starts with a comma, which the first must lose.
        let nodes = listing
            .pieces()
            .enumerate()
            .map(|(index, piece)| piece.bytes.slice(usize::from(index == 0)..));
        Ok(streamed(head, nodes, "]}\n"))
    })
    .await
}

/// List groups of equal nodes
///
/// Nodes fold wherever they are. With `fields`, they fold when those fields are equal.
#[utoipa::path(get, path = "/v1/groups", tag = "nodes", operation_id = "list_groups", params(NodeFilter, Page), security((), ("token" = [])),
    responses((status = 200, description = "The groups", body = api::schemas::GroupList), (status = 304, description = "The ETag still holds")))]
async fn groups(
    State(app): State<App>,
    _: Visitor,
    Query(filter, page): Query<NodeFilter, Page>,
    headers: HeaderMap,
) -> Result<Response> {
    let (fields, page) = page.parse()?;
    match fields.only_of_nodes() {
        Some(field) => Err(Problem::bad_request(format!(
            "groups do not have {field}, which differs from node to node"
        ))),
        None => whole_json(&app, &headers, filter, Whole::Groups(fields, page)).await,
    }
}

/// Totals for the cluster and each partition
#[utoipa::path(get, path = "/v1/partitions", tag = "nodes", operation_id = "list_partitions", params(NodeFilter), security((), ("token" = [])),
    responses((status = 200, description = "The totals", body = api::Partitions), (status = 304, description = "The ETag still holds")))]
async fn partitions(
    State(app): State<App>,
    _: Visitor,
    Query(filter, _): Query<NodeFilter>,
    headers: HeaderMap,
) -> Result<Response> {
    whole_json(&app, &headers, filter, Whole::Partitions).await
}

async fn whole_json(
    app: &App,
    headers: &HeaderMap,
    filter: NodeFilter,
    whole: Whole,
) -> Result<Response> {
    let (filter, snapshot) = (filter.parse()?, app.service.inventory.snapshot());
    let body = async {
        Ok(app
            .service
            .inventory
            .replies
            .whole(&snapshot, filter, whole)
            .await?
            .bytes
            .into())
    };
    unless_cached(app, headers, (snapshot.revision, 0), JSON, body).await
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Text {
    /// The time of GETNODES, in seconds since 1970. It decides how much is said, not which nodes are listed.
    since: Option<i64>,
    /// `global` unless given. Native lines are never folded.
    #[param(inline)]
    fold: Option<Fold>,
    #[param(inline)]
    format: Option<TextFormat>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum TextFormat {
    Wiki,
    Native,
}

/// The GETNODES reply as text
#[utoipa::path(get, path = "/v1/wiki/nodes", tag = "nodes", operation_id = "wiki_nodes", params(NodeFilter, Text), security((), ("token" = [])),
    responses((status = 200, description = "The reply's data, or native lines", body = String, content_type = "text/plain"),
        (status = 304, description = "The ETag still holds")))]
async fn wiki_text(
    State(app): State<App>,
    _: Visitor,
    Query(filter, text): Query<NodeFilter, Text>,
    headers: HeaderMap,
) -> Result<Response> {
    let (filter, published, replies) = (
        filter.parse()?,
        app.service.inventory.published(),
        &app.service.inventory.replies,
    );
    let (snapshot, level) = (
        &published.snapshot,
        Level::since(
            text.since.unwrap_or(0),
            published.changed_at.0,
            published.resized_at.0,
        ),
    );
    let is_native = text.format == Some(TextFormat::Native);
    // Moab acts on native lines as it does on the socket's.
    let filter = if is_native {
        app.service.jobs.for_scheduler(filter)?
    } else {
        filter
    };
    let listing = |style| replies.listing(snapshot.clone(), &filter, View::Text(style, level));
    unless_cached(
        &app,
        &headers,
        (snapshot.revision, snapshot.gauge_digest()),
        TEXT,
        async {
            let moab = Style::Wiki(Dialect::Moab);
            Ok(match text.fold.unwrap_or_default() {
                _ if is_native => streamed(
                    String::new(),
                    listing(Style::Native).pieces().map(|piece| piece.bytes),
                    "",
                ),
                Fold::None => {
                    let listing = listing(moab);
                    let count = tokio::task::block_in_place(|| {
                        listing.clone().pieces().map(|piece| piece.records).sum()
                    });
                    streamed(
                        records_head(count),
                        listing.pieces().map(|piece| piece.bytes),
                        "\n",
                    )
                }
                fold => {
                    let piece = replies
                        .whole(snapshot, filter.clone(), Whole::Folded(moab, level, fold))
                        .await?;
                    streamed(records_head(piece.records), [piece.bytes].into_iter(), "\n")
                }
            })
        },
    )
    .await
}

fn streamed(
    head: String,
    middle: impl Iterator<Item = Bytes> + Send + 'static,
    tail: &'static str,
) -> Body {
    let parts = [head.into()]
        .into_iter()
        .chain(middle)
        .chain([tail.into()])
        .filter(|part| !part.is_empty());
    Body::from_stream(futures_util::stream::iter(parts.map(Ok::<_, Infallible>)))
}

/// The tag is weak, since the same content is sent plain or compressed.
async fn unless_cached(
    app: &App,
    request: &HeaderMap,
    (revision, gauges): (i64, u64),
    content_type: &'static str,
    body: impl Future<Output = Result<Body>>,
) -> Result<Response> {
    let tag = format!(
        "W/\"{}-{revision}-{gauges:x}\"",
        app.service.database.instance
    );
    let mut known = request
        .get_all(header::IF_NONE_MATCH)
        .iter()
        .flat_map(|tags| tags.to_str().unwrap_or_default().split(','));
    let is_cached = known
        .any(|known| known.trim() == "*" || known.trim().trim_start_matches("W/") == &tag[2..]);
    let mut response = dated(
        app,
        content_type,
        if is_cached {
            Body::empty()
        } else {
            body.await?
        },
    );
    if is_cached {
        *response.status_mut() = StatusCode::NOT_MODIFIED;
    }
    response
        .headers_mut()
        .extend(HeaderValue::try_from(tag).map(|tag| (header::ETAG, tag)));
    Ok(response)
}

/// A response that says how old the snapshot is.
pub(super) fn dated(app: &App, content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    let (headers, (age, stale)) = (response.headers_mut(), app.service.freshness());
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(
        header::CACHE_CONTROL,
        HeaderValue::from_static("private, no-cache"),
    );
    headers.insert(AGE, age.as_secs().into());
    let printable = stale.map(|why| why.replace(|c: char| !c.is_ascii_graphic(), " "));
    headers.extend(
        printable
            .and_then(|why| why.try_into().ok())
            .map(|why| (STALE, why)),
    );
    response
}
