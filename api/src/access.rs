//! Finds out who is calling.

use std::net::IpAddr;

use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{Method, StatusCode, header};
use centrifuge_cluster::sources::{SourceToken, Sources};
use centrifuge_cluster::{Bearer, TokenRole, Tokens};
use centrifuge_schemas::Timestamp;

use crate::caller::Caller;
use crate::dashboard;
use crate::problem::Problem;

/// Every route needs a token, but for the health checks and the dashboard's files.
pub fn is_public(request: &Parts) -> bool {
    let path = request.uri.path();
    matches!(request.method, Method::GET | Method::HEAD)
        && (matches!(path, "/healthz" | "/readyz") || dashboard::serves(path))
}

/// Without a token the listener must be on loopback, where the only strangers are other sites' pages in a browser.
pub async fn identify(tokens: &Tokens, sources: Option<&Sources>, request: &Parts) -> Result<Caller, Problem> {
    let token = request.headers.get(header::AUTHORIZATION).and_then(|value| Tokens::presented(value.as_bytes()));
    if tokens.own().is_none() {
        check_site(request)?;
    }
    match (token, token.and_then(|token| tokens.bearer(token))) {
        (_, Some(bearer)) => Ok(Caller::Operator(bearer.clone())),
        (Some(token), None) if token.starts_with(SourceToken::PREFIX.as_bytes()) => {
            identify_source(sources, token).await
        }
        _ if tokens.own().is_none() => Ok(Caller::Operator(Bearer { name: "none".to_owned(), role: TokenRole::Admin })),
        (Some(_), None) => {
            Err(unauthorized("the token is neither api.token nor one of api.accepted_tokens or api.tokens"))
        }
        (None, None) => {
            Err(unauthorized("this API needs a token, such as api.token, as `Authorization: Bearer TOKEN`"))
        }
    }
}

/// It may have been made or revoked a moment ago, through another process.
async fn identify_source(sources: Option<&Sources>, token: &[u8]) -> Result<Caller, Problem> {
    let unknown = || Problem::unavailable("the token cannot be checked right now; try again in a moment");
    let sources = sources.ok_or_else(unknown)?;
    sources.refresh().await.map_err(|_| unknown())?;
    let found = sources.known().token(token).filter(|token| token.expires_at > Timestamp::now()).cloned();
    found.map(Caller::Source).ok_or_else(|| unauthorized("the token has expired or been revoked"))
}

fn unauthorized(detail: &str) -> Problem {
    Problem::new(StatusCode::UNAUTHORIZED, detail)
}

/// Browsers say where a request comes from, and pages cannot forge that. Other clients say nothing, and pass.
fn check_site(request: &Parts) -> Result<(), Problem> {
    let refuse = |detail| Err(Problem::forbidden(detail));
    let text = |name: &str| request.headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = text("host").or(request.uri.authority().map(Authority::as_str));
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
