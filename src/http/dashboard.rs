//! The dashboard's files, which are compiled in. They hold no data, so they need no token.

use axum::{
    Router,
    http::header,
    routing::{MethodRouter, get},
};

use super::App;

const POLICY: &str =
    "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// Pairs each name with the text of that file in `ui/`.
macro_rules! embed {
    ($($name:literal,)+) => {
        &[$(($name, include_str!(concat!("ui/", $name)))),+]
    };
}

/// What the page loads. `types.js` is read only by the type checker.
const FILES: &[(&str, &str)] = embed![
    "address.js",
    "api.js",
    "base.css",
    "chart.js",
    "clusters-view.js",
    "detail.js",
    "dialog.js",
    "dom.js",
    "filters.js",
    "format.js",
    "freshness.js",
    "history.js",
    "hostlist.js",
    "icon.svg",
    "job-dialog.js",
    "job-table.js",
    "jobs-view.js",
    "main.js",
    "map-colours.js",
    "map-layout.js",
    "map-panel.js",
    "map.js",
    "node-actions.js",
    "node-dialog.js",
    "node-tables.js",
    "nodes-view.js",
    "session.js",
    "states.js",
    "table.js",
    "tables.css",
    "theme.js",
    "totals.js",
    "use-view.js",
    "views.css",
];

pub(super) fn routes() -> Router<App> {
    let mut router = Router::new().route("/", serve("index.html", include_str!("ui/index.html")));
    for (name, text) in FILES {
        router = router.route(&format!("/ui/{name}"), serve(name, text));
    }
    router
}

fn serve(name: &str, text: &'static str) -> MethodRouter<App> {
    let content_type = match name.rsplit_once('.') {
        Some((_, "html")) => "text/html; charset=utf-8",
        Some((_, "css")) => "text/css; charset=utf-8",
        Some((_, "svg")) => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };

    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    get(async move || (headers, text))
}
