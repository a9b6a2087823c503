//! Reads of many nodes.

use std::hash::BuildHasher;

use axum::{extract::State, http::HeaderMap, response::Response};
use serde::Deserialize;
use tokio::task::block_in_place;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};
use wikigate_core::{
    import::csv_header,
    inventory::{Filter, Fold, Snapshot},
    time::UnixSeconds,
    wiki::{
        Dialect,
        nodes::{Level, Style},
        records_head,
    },
};

use super::reply::JSON;
use super::{
    App,
    access::Visitor,
    problem::{Problem, Result},
    query::{NodeFilter, Query},
    reply::{Content, TEXT, Version, unless_cached},
};
use crate::{
    api::{self, FieldSet},
    service::inventory::{View, Whole, off_the_workers_if_large},
};

const CSV: &str = "text/csv; charset=utf-8";

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(nodes))
        .routes(routes!(csv))
        .routes(routes!(groups))
        .routes(routes!(partitions))
        .routes(routes!(wiki_text))
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Page {
    /// Only these fields, between commas. Names are always given.
    #[param(example = "state,reason")]
    fields: Option<String>,
    /// How many to pass over.
    offset: Option<usize>,
    /// How many to give at most.
    limit: Option<usize>,
}

impl Page {
    fn fields(&self) -> Result<FieldSet> {
        self.fields
            .as_deref()
            .map_or(Ok(FieldSet::ALL), str::parse)
            .map_err(Problem::bad_request)
    }

    fn offset(&self) -> usize {
        self.offset.unwrap_or(0)
    }

    fn limit(&self) -> usize {
        self.limit.unwrap_or(usize::MAX)
    }
}

/// List nodes
///
/// In natural order. With `fields`, each node has only its name and those fields.
#[utoipa::path(
    get,
    path = "/v1/nodes",
    tag = "nodes",
    operation_id = "list_nodes",
    params(NodeFilter, Page),
    security((), ("token" = [])),
    responses(
        (status = 200, description = "The nodes", body = api::schemas::NodeList),
        (status = 304, description = "The ETag still holds"),
    ),
)]
async fn nodes(
    State(app): State<App>,
    visitor: Visitor,
    Query(filter, page): Query<NodeFilter, Page>,
    headers: HeaderMap,
) -> Result<Response> {
    let filter = filter.resolve(&app, &visitor)?;
    let view = View::Json(page.fields()?);
    let snapshot = app.service.inventory.snapshot();

    let content = async {
        let mut listing = app
            .service
            .inventory
            .replies
            .listing(snapshot.clone(), &filter, view);
        let head = list_head(&snapshot, &filter, listing.selection.count(), "nodes");
        listing.selection.page(page.offset(), page.limit());
        Ok(Content::streamed(head, listing.pieces(), "]}\n").without_first_comma())
    };
    unless_cached(
        &app,
        &headers,
        version(&snapshot, &filter, snapshot.gauge_digest()),
        JSON,
        content,
    )
    .await
}

/// List nodes as CSV
///
/// With a header row and every field. An import reads it back, and a spreadsheet runs no cell of it.
#[utoipa::path(
    get,
    path = "/v1/nodes.csv",
    tag = "nodes",
    operation_id = "list_nodes_as_csv",
    params(NodeFilter),
    security((), ("token" = [])),
    responses(
        (status = 200, description = "The nodes", body = String, content_type = "text/csv"),
        (status = 304, description = "The ETag still holds"),
    ),
)]
async fn csv(
    State(app): State<App>,
    visitor: Visitor,
    Query(filter, _): Query<NodeFilter>,
    headers: HeaderMap,
) -> Result<Response> {
    let filter = filter.resolve(&app, &visitor)?;
    let snapshot = app.service.inventory.snapshot();

    let content = async {
        let replies = &app.service.inventory.replies;
        let listing = replies.listing(snapshot.clone(), &filter, View::Csv);
        Ok(Content::streamed(csv_header(), listing.pieces(), ""))
    };
    let version = version(&snapshot, &filter, snapshot.gauge_digest());
    unless_cached(&app, &headers, version, CSV, content).await
}

/// List groups of equal nodes
///
/// Nodes fold wherever they are. With `fields`, they fold when those fields are equal.
#[utoipa::path(
    get,
    path = "/v1/groups",
    tag = "nodes",
    operation_id = "list_groups",
    params(NodeFilter, Page),
    security((), ("token" = [])),
    responses(
        (status = 200, description = "The groups", body = api::schemas::GroupList),
        (status = 304, description = "The ETag still holds"),
    ),
)]
async fn groups(
    State(app): State<App>,
    visitor: Visitor,
    Query(filter, page): Query<NodeFilter, Page>,
    headers: HeaderMap,
) -> Result<Response> {
    let fields = page.fields()?;
    if let Some(field) = fields.only_of_nodes() {
        return Err(Problem::bad_request(format!(
            "groups do not have {field}, which differs from node to node"
        )));
    }

    let filter = filter.resolve(&app, &visitor)?;
    let snapshot = app.service.inventory.snapshot();

    let content = async {
        let groups = app
            .service
            .inventory
            .replies
            .whole(&snapshot, filter.clone(), Whole::Groups(fields))
            .await?;
        let head = list_head(&snapshot, &filter, groups.records, "groups");
        Ok(
            Content::whole(head, groups.page(page.offset(), page.limit()), "]}\n")
                .without_first_comma(),
        )
    };
    unless_cached(
        &app,
        &headers,
        version(&snapshot, &filter, 0),
        JSON,
        content,
    )
    .await
}

/// Totals for the cluster and each partition
#[utoipa::path(
    get,
    path = "/v1/partitions",
    tag = "nodes",
    operation_id = "list_partitions",
    params(NodeFilter),
    security((), ("token" = [])),
    responses(
        (status = 200, description = "The totals", body = api::Partitions),
        (status = 304, description = "The ETag still holds"),
    ),
)]
async fn partitions(
    State(app): State<App>,
    visitor: Visitor,
    Query(filter, _): Query<NodeFilter>,
    headers: HeaderMap,
) -> Result<Response> {
    let filter = filter.resolve(&app, &visitor)?;
    let snapshot = app.service.inventory.snapshot();

    let content = async {
        let totals = app
            .service
            .inventory
            .replies
            .whole(&snapshot, filter.clone(), Whole::Partitions)
            .await?;
        Ok(Content::whole(
            object_head(&snapshot, &filter),
            totals.pieces(),
            "}\n",
        ))
    };
    unless_cached(
        &app,
        &headers,
        version(&snapshot, &filter, 0),
        JSON,
        content,
    )
    .await
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct TextOptions {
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
#[utoipa::path(
    get,
    path = "/v1/wiki/nodes",
    tag = "nodes",
    operation_id = "wiki_nodes",
    params(NodeFilter, TextOptions),
    security((), ("token" = [])),
    responses(
        (status = 200, description = "The reply's data, or native lines", body = String, content_type = "text/plain"),
        (status = 304, description = "The ETag still holds"),
    ),
)]
async fn wiki_text(
    State(app): State<App>,
    visitor: Visitor,
    Query(filter, options): Query<NodeFilter, TextOptions>,
    headers: HeaderMap,
) -> Result<Response> {
    let is_native = options.format == Some(TextFormat::Native);
    let mut filter = filter.resolve(&app, &visitor)?;
    if is_native {
        // Moab acts on native lines as it does on the socket's.
        filter = app.service.jobs.for_scheduler(filter)?;
    }

    let published = app.service.inventory.published();
    let snapshot = &published.snapshot;
    let since = UnixSeconds(options.since.unwrap_or(0));
    let level = Level::since(since, published.changed_at, published.resized_at);

    let replies = &app.service.inventory.replies;
    let listing = |style| replies.listing(snapshot.clone(), &filter, View::Text(style, level));
    let content = async {
        if is_native {
            return Ok(Content::streamed("", listing(Style::Native).pieces(), ""));
        }

        let style = Style::Wiki(Dialect::Moab);
        match options.fold.unwrap_or_default() {
            Fold::None => {
                let listing = listing(style);
                let count =
                    block_in_place(|| listing.clone().pieces().map(|piece| piece.records).sum());
                Ok(Content::streamed(
                    records_head(count),
                    listing.pieces(),
                    "\n",
                ))
            }
            fold => {
                let records = replies
                    .whole(snapshot, filter.clone(), Whole::Folded(style, level, fold))
                    .await?;
                Ok(Content::whole(
                    records_head(records.records),
                    records.pieces(),
                    "\n",
                ))
            }
        }
    };
    unless_cached(
        &app,
        &headers,
        version(snapshot, &filter, snapshot.gauge_digest()),
        TEXT,
        content,
    )
    .await
}

/// A job's nodes change without a revision, so a selection is part of the version.
fn version(snapshot: &Snapshot, filter: &Filter, gauge_digest: u64) -> Version {
    let hasher = foldhash::quality::FixedState::default();
    let selection = filter
        .expression
        .as_ref()
        .map_or(0, |expression| hasher.hash_one(expression));
    Version {
        revision: snapshot.revision,
        digest: gauge_digest ^ selection,
    }
}

/// A reply's JSON, up to the first item of its list.
fn list_head(snapshot: &Snapshot, filter: &Filter, total: usize, list: &str) -> String {
    format!(
        "{},\"total\":{total},\"{list}\":[",
        object_head(snapshot, filter)
    )
}

/// The members that every listing starts with.
fn object_head(snapshot: &Snapshot, filter: &Filter) -> String {
    let unknown = off_the_workers_if_large(filter, || filter.unknown(snapshot));
    format!(
        "{{\"revision\":{},{}",
        snapshot.revision,
        api::members_json(&unknown)
    )
}
