//! Who may call, and what every reply has in common.

use std::net::IpAddr;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use centrifuge_cluster::Tokens;
use tokio::sync::watch;

use super::dashboard;
use super::problem::{MEDIA_TYPE, Problem};

/// An error's text is a sentence or two; anything longer is not worth passing on.
const ERROR_BYTES: usize = 16 << 10;

const REPLY_HEADERS: [(HeaderName, &str); 5] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

/// Wraps all routes of a role in the access rules, and makes every error a [`Problem`].
///
/// Without a token the listener must be on loopback, where the only strangers are other sites' pages in a browser.
pub fn guard(routes: Router, tokens: watch::Receiver<Tokens>) -> Router {
    routes.layer(middleware::from_fn_with_state(tokens, serve))
}

async fn serve(State(tokens): State<watch::Receiver<Tokens>>, request: Request, next: Next) -> Response {
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let admitted = admit(&tokens.borrow(), &request);
    let mut response = match admitted {
        Ok(()) => as_problem(next.run(request).await, &method, uri.path()).await,
        Err(problem) => problem.into_response(),
    };
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    for (name, value) in REPLY_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn admit(tokens: &Tokens, request: &Request) -> Result<(), Problem> {
    let path = request.uri().path();
    let reads = matches!(*request.method(), Method::GET | Method::HEAD);
    if reads && (matches!(path, "/healthz" | "/readyz") || dashboard::serves(path)) {
        return Ok(());
    }
    if tokens.own().is_none() {
        return check_site(request);
    }
    let credentials = request.headers().get(header::AUTHORIZATION).map(HeaderValue::as_bytes).unwrap_or_default();
    tokens.check(credentials).map_err(|detail| Problem::new(StatusCode::UNAUTHORIZED, detail))
}

/// Browsers say where a request comes from, and pages cannot forge that. Other clients say nothing, and pass.
fn check_site(request: &Request) -> Result<(), Problem> {
    let refuse = |detail| Err(Problem::new(StatusCode::FORBIDDEN, detail));
    let text = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let host = text("host").or(request.uri().authority().map(Authority::as_str));
    // A site that points its own name at 127.0.0.1 is the same origin to the browser, but its name shows here.
    if host.is_some_and(|host| !is_loopback(host)) {
        return refuse("without api.token, this API answers only to localhost or a loopback address");
    }
    let own = |origin: &str| origin.split_once("://").zip(host).is_some_and(|((_, from), to)| from == to);
    let foreign_origin = text("origin").is_some_and(|origin| !own(origin));
    if foreign_origin || text("sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none")) {
        return refuse("another site's page may not call this API");
    }
    Ok(())
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host();
        let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
        name.eq_ignore_ascii_case("localhost")
            || address.is_ok_and(|address| address.to_canonical().is_loopback() || address.is_unspecified())
    })
}

/// The router and its extractors refuse in plain text, or with no body at all.
async fn as_problem(response: Response, method: &Method, path: &str) -> Response {
    let status = response.status();
    if status.as_u16() < 400 || response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == MEDIA_TYPE) {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let text = axum::body::to_bytes(body, ERROR_BYTES).await.unwrap_or_default();
    let detail = match status {
        _ if !text.is_empty() => String::from_utf8_lossy(&text).trim().to_owned(),
        StatusCode::NOT_FOUND => {
            format!("this process has no route {path}; an ingest serves POST /v1/jobs, and a Manager the rest of /v1")
        }
        StatusCode::METHOD_NOT_ALLOWED => format!("this process does not take {method} on {path}"),
        _ => format!("{method} {path} failed"),
    };
    parts.headers.remove(header::CONTENT_TYPE);
    parts.headers.remove(header::CONTENT_LENGTH);
    (parts.headers, Problem::new(status, detail)).into_response()
}
