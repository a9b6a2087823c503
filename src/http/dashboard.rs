//! The dashboard's files, which are compiled in. They hold no data, so they need no token.

use axum::{Router, http::header, routing::get};

use super::App;

const POLICY: &str =
    "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: &[(&str, &str, &str)] = &[
    (
        "/",
        "text/html; charset=utf-8",
        include_str!("ui/index.html"),
    ),
    (
        "/ui/style.css",
        "text/css; charset=utf-8",
        include_str!("ui/style.css"),
    ),
    ("/ui/icon.svg", "image/svg+xml", include_str!("ui/icon.svg")),
    ("/ui/actions.js", SCRIPT, include_str!("ui/actions.js")),
    ("/ui/api.js", SCRIPT, include_str!("ui/api.js")),
    ("/ui/detail.js", SCRIPT, include_str!("ui/detail.js")),
    ("/ui/dom.js", SCRIPT, include_str!("ui/dom.js")),
    ("/ui/filters.js", SCRIPT, include_str!("ui/filters.js")),
    ("/ui/main.js", SCRIPT, include_str!("ui/main.js")),
    ("/ui/map.js", SCRIPT, include_str!("ui/map.js")),
    ("/ui/tables.js", SCRIPT, include_str!("ui/tables.js")),
    ("/ui/totals.js", SCRIPT, include_str!("ui/totals.js")),
];

pub(super) fn routes() -> Router<App> {
    FILES
        .iter()
        .fold(Router::new(), |router, &(path, kind, text)| {
            let headers = [
                (header::CONTENT_TYPE, kind),
                (header::CONTENT_SECURITY_POLICY, POLICY),
                (header::CACHE_CONTROL, "no-cache"),
            ];
            router.route(path, get(async move || (headers, text)))
        })
}
