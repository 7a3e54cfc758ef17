//! Who may call.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Method, StatusCode, header};
use centrifuge_cluster::Tokens;

use crate::dashboard;
use crate::problem::Problem;

/// Every route needs the token, but for the health checks and the dashboard's files.
///
/// Without a token the listener must be on loopback, where the only strangers are other sites' pages in a browser.
pub fn admit(tokens: &Tokens, request: &Request) -> Result<(), Problem> {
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
