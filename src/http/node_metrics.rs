//! Metrics for each node. They are apart from `/metrics`, whose size does not grow with the cluster.

use std::{convert::Infallible, sync::Arc};

use axum::{
    body::Body,
    extract::State,
    http::header,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use utoipa_axum::{router::OpenApiRouter, routes};
use wikigate_core::inventory::{Gres, Node, Selection, Snapshot};

use super::{
    App,
    access::Visitor,
    problem::Result,
    query::{NodeFilter, Query},
};
use crate::service::inventory::off_the_workers_if_large;

const MEGABYTE: f64 = 1_048_576.0;

/// The labels after `node`, and the value. A value that is unknown has no sample.
type Samples = Vec<(String, Option<f64>)>;

struct Family {
    name: &'static str,
    help: &'static str,
    samples: fn(&Node) -> Samples,
}

const FAMILIES: [Family; 6] = [
    Family {
        name: "wikigate_node_state",
        help: "1, with the node's state and the reason for it",
        samples: state,
    },
    Family {
        name: "wikigate_node_cpus",
        help: "The node's CPUs, and those that jobs hold",
        samples: cpus,
    },
    Family {
        name: "wikigate_node_memory_bytes",
        help: "The node's memory, and what jobs hold",
        samples: memory,
    },
    Family {
        name: "wikigate_node_gpus",
        help: "The node's GPUs, and those that jobs hold",
        samples: gpus,
    },
    Family {
        name: "wikigate_node_load",
        help: "The node's load average",
        samples: load,
    },
    Family {
        name: "wikigate_node_free_memory_bytes",
        help: "The memory that is not in use",
        samples: free_memory,
    },
];

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(node_metrics))
}

/// Metrics for each node, for Prometheus
#[utoipa::path(
    get,
    path = "/metrics/nodes",
    tag = "health",
    params(NodeFilter),
    security((), ("token" = [])),
    responses((status = 200, description = "The metrics", body = String, content_type = "text/plain")),
)]
async fn node_metrics(
    State(app): State<App>,
    visitor: Visitor,
    Query(filter, _): Query<NodeFilter>,
) -> Result<Response> {
    let filter = filter.resolve(&app, &visitor)?;
    let snapshot = app.service.inventory.snapshot();
    let selection = Arc::new(off_the_workers_if_large(&filter, || {
        Selection::new(&snapshot, &filter)
    }));

    // A registry would hold every sample at once, so the text is written a chunk of nodes at a time.
    let parts = FAMILIES
        .iter()
        .flat_map(move |family| family.text(snapshot.clone(), selection.clone()));
    let taking_turns = stream::iter(parts).then(async |part| {
        tokio::task::yield_now().await;
        Ok::<_, Infallible>(part)
    });

    let content_type = (
        header::CONTENT_TYPE,
        "text/plain; version=0.0.4; charset=utf-8",
    );
    Ok(([content_type], Body::from_stream(taking_turns)).into_response())
}

impl Family {
    fn text(
        &'static self,
        snapshot: Arc<Snapshot>,
        selection: Arc<Selection>,
    ) -> impl Iterator<Item = String> {
        let Self { name, help, .. } = self;
        let head = format!("# HELP {name} {help}.\n# TYPE {name} gauge\n");

        let chunks = (0..snapshot.chunks().len()).map(move |index| {
            let mut text = String::new();
            for node in selection.masks()[index].nodes(&snapshot.chunks()[index]) {
                self.write(node, &mut text);
            }
            text
        });
        [head]
            .into_iter()
            .chain(chunks.filter(|text| !text.is_empty()))
    }

    fn write(&self, node: &Node, out: &mut String) {
        for (labels, value) in (self.samples)(node) {
            if let Some(value) = value {
                out.extend([
                    self.name,
                    "{node=\"",
                    &node.name,
                    "\"",
                    &labels,
                    "} ",
                    &value.to_string(),
                    "\n",
                ]);
            }
        }
    }
}

fn state(node: &Node) -> Samples {
    let reason = node.info.reason.as_deref().unwrap_or_default();
    let escaped = reason
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace(char::is_control, " ");
    vec![(
        format!(",state=\"{}\",reason=\"{escaped}\"", node.info.state()),
        Some(1.0),
    )]
}

fn cpus(node: &Node) -> Samples {
    total_and_allocated(node, node.info.cpus, node.info.cpus_allocated, 1.0)
}

fn memory(node: &Node) -> Samples {
    total_and_allocated(
        node,
        node.info.memory_mb,
        node.info.memory_allocated_mb,
        MEGABYTE,
    )
}

fn gpus(node: &Node) -> Samples {
    let total = Gres::total(&node.info.gres, Gres::GPU, None);
    if total == 0 {
        return Vec::new();
    }

    let allocated = node
        .info
        .gres_allocated
        .as_ref()
        .map(|_| total - node.info.free_gres(Gres::GPU, None));
    total_and_allocated(node, Some(total), allocated, 1.0)
}

fn load(node: &Node) -> Samples {
    vec![(
        String::new(),
        node.gauges
            .load
            .map(|hundredths| f64::from(hundredths) / 100.0),
    )]
}

fn free_memory(node: &Node) -> Samples {
    vec![(
        String::new(),
        node.gauges
            .free_memory_mb
            .map(|free| f64::from(free) * MEGABYTE),
    )]
}

fn total_and_allocated(
    node: &Node,
    total: Option<u64>,
    allocated: Option<u64>,
    unit: f64,
) -> Samples {
    let allocated = if node.info.has_jobs() {
        allocated
    } else {
        allocated.or(total.map(|_| 0))
    };
    let sample = |status: &str, amount: Option<u64>| {
        (
            format!(",status=\"{status}\""),
            amount.map(|amount| amount as f64 * unit),
        )
    };
    vec![sample("total", total), sample("allocated", allocated)]
}
