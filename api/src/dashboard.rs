//! The dashboard's files, which are inside the binary. They hold no data, so anyone may fetch them.

use axum::Router;
use axum::http::header;
use axum::routing::get;

macro_rules! assets {
    ($($name:literal),* $(,)?) => {
        [
            ("/", include_str!("../dashboard/index.html")),
            $((concat!("/assets/", $name), include_str!(concat!("../dashboard/", $name))),)*
        ]
    };
}

const FILES: &[(&str, &str)] = &assets![
    "actions.js",
    "api.js",
    "app.js",
    "base.css",
    "chart.js",
    "copy.js",
    "dialogs.js",
    "dom.js",
    "erasure.js",
    "form.js",
    "format.js",
    "frame.js",
    "logo.svg",
    "outcomes.js",
    "pairs/actions.js",
    "pairs/api.js",
    "pairs/entry.js",
    "pairs/fields.js",
    "parts.css",
    "parts.js",
    "replay.js",
    "route.js",
    "search.js",
    "session.js",
    "shell.js",
    "tenant/deliveries.js",
    "tenant/delivery.js",
    "tenant/endpoints.js",
    "tenant/resend.js",
    "tenant/shell.js",
    "tenant/words.js",
    "tokens.js",
    "views/destinations.js",
    "views/fleet.js",
    "views/job.js",
    "views/jobs.js",
    "views/overview.js",
    "views/queues.js",
    "views/source.js",
    "views/sources.js",
    "words.js",
];

pub fn serves(path: &str) -> bool {
    FILES.iter().any(|(served, _)| *served == path)
}

pub fn routes() -> Router {
    FILES.iter().fold(Router::new(), |routes, &(path, content)| {
        routes.route(path, get(async move || ([(header::CONTENT_TYPE, media_type(path))], content)))
    })
}

fn media_type(path: &str) -> &'static str {
    match path.rsplit_once('.') {
        Some((_, "js")) => "text/javascript; charset=utf-8",
        Some((_, "css")) => "text/css; charset=utf-8",
        Some((_, "svg")) => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    }
}
