//! The HTTP front end: decode, call the service, encode.

mod access;
mod agents;
mod backup;
mod clusters;
mod connection;
mod dashboard;
mod events;
mod from_jobs;
mod health;
mod history;
mod imports;
mod in_flight;
mod jobs;
mod layers;
mod listings;
mod long_query;
mod node_commands;
mod node_metrics;
mod nodes;
mod peer;
mod problem;
mod query;
mod queue;
mod reply;
mod tokens;
mod topology;
mod trend;

use std::{ops::Deref, sync::Arc};

pub use connection::serve;
use jiff::Timestamp;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use utoipa::{
    OpenApi as _,
    openapi::{
        OpenApi,
        security::{HttpAuthScheme, HttpBuilder, SecurityScheme},
    },
};
use utoipa_axum::{router::OpenApiRouter, routes};
use utoipa_swagger_ui::SwaggerUi;

use crate::{api, service::Services};

/// What handlers share.
#[derive(Clone)]
struct App(Arc<Shared>);

struct Shared {
    service: Services,
    stop: CancellationToken,
    started_at: Timestamp,
    is_demo: bool,
    /// One file at a time is held in memory.
    imports: Semaphore,
    all_jobs: jobs::WholeList,
}

impl Deref for App {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

#[derive(utoipa::OpenApi)]
#[openapi(
    info(
        title = "wikigate",
        description = "A cluster's nodes, folded into hostlists, as JSON and as Wiki text."
    ),
    components(schemas(api::Problem, api::schemas::Event))
)]
struct Document;

/// The routes whose bodies are small.
fn small_routes() -> OpenApiRouter<App> {
    OpenApiRouter::with_openapi(Document::openapi())
        .merge(listings::routes())
        .merge(nodes::routes())
        .merge(node_commands::routes())
        .merge(node_metrics::routes())
        .merge(topology::routes())
        .merge(jobs::routes())
        .merge(queue::routes())
        .merge(trend::routes())
        .merge(clusters::routes())
        .merge(history::routes())
        .merge(events::routes())
        .merge(tokens::routes())
        .merge(agents::routes())
        .merge(backup::routes())
        .merge(health::routes())
}

/// The routes that take a file.
fn upload_routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(imports::import))
        .routes(routes!(backup::restore))
}

pub fn openapi() -> OpenApi {
    let mut document = small_routes().merge(upload_routes()).into_openapi();

    let bearer = HttpBuilder::new().scheme(HttpAuthScheme::Bearer).build();
    let components = document.components.get_or_insert_default();
    components.add_security_scheme("token", SecurityScheme::Http(bearer));

    for item in document.paths.paths.values_mut() {
        let operations = [
            &mut item.get,
            &mut item.put,
            &mut item.patch,
            &mut item.post,
            &mut item.delete,
        ];
        for operation in operations.into_iter().flatten() {
            let failures =
                ["4XX", "503"].map(|status| (status.to_owned(), problem::schema().into()));
            operation.responses.responses.extend(failures);
        }
    }
    document
}

fn router(
    service: Services,
    is_demo: bool,
    stop: CancellationToken,
) -> anyhow::Result<axum::Router> {
    let app = App(Arc::new(Shared {
        service,
        stop,
        started_at: Timestamp::now(),
        is_demo,
        imports: Semaphore::new(1),
        all_jobs: jobs::WholeList::default(),
    }));

    // Swagger UI would otherwise send the document's address to an outside validator.
    let config = utoipa_swagger_ui::Config::new(["/openapi.json"]).validator_url("none");
    let docs = SwaggerUi::new("/docs")
        .url("/openapi.json", openapi())
        .config(config);

    let small = long_query::accept(small_routes().into(), &app);
    let small = small.merge(dashboard::routes()).merge(docs);
    layers::wrap(small, upload_routes().into(), app)
}
