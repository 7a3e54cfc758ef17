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
    "dialogs.js",
    "dom.js",
    "format.js",
    "logo.svg",
    "parts.css",
    "parts.js",
    "outcomes.js",
    "replay.js",
    "route.js",
    "shell.js",
    "views/destinations.js",
    "views/fleet.js",
    "views/job.js",
    "views/jobs.js",
    "views/overview.js",
    "views/queues.js",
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
