//! Where an attempt goes, with the URL's path and query as they were given.
//!
//! Parsing a URL resolves `..` and escapes characters such as `'`, which breaks signed URLs. So only the origin and
//! the credentials come from the parser.

use std::sync::Arc;

use centrifuge_schemas::settings::Endpoints;
use centrifuge_schemas::{credentials, guard};
use http::{HeaderValue, Uri};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use url::{Position, Url};

use super::attempt::{Attempt, Failure, Outcome};
use super::scope;

/// With all that is not ASCII, what HTTP cannot carry in a request line. Nothing else is escaped.
const UNSENDABLE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

pub struct Location {
    /// The scheme, host and port.
    pub origin: Arc<str>,
    /// Whether the operator vouches for the origin.
    pub trusted: bool,
    /// The path and query.
    pub target: Uri,
    pub host: HeaderValue,
    /// From the URL's user name and password.
    pub authorization: Option<HeaderValue>,
}

impl Location {
    pub fn of(attempt: &Attempt) -> Result<Self, Outcome> {
        let name = attempt.job.queue.destination.name();
        let missing = || Outcome::from_config(format!("the job has no URL of its own, and {name:?} has no url"));
        let invalid = || Outcome::from_config("the URL is not valid");
        let text = attempt.url().ok_or_else(missing)?;
        let url = Url::parse(&text).map_err(|_| invalid())?;
        let host = &url[Position::BeforeHost..Position::AfterPort];
        let target = target(&text, &url).ok_or_else(invalid)?;
        Ok(Self {
            origin: [url.scheme(), host].join("://").into(),
            trusted: is_trusted(attempt, &url, &target)?,
            target,
            host: host.try_into().map_err(|_| invalid())?,
            authorization: credentials::basic(&url).map(HeaderValue::try_from).transpose().map_err(|_| invalid())?,
        })
    }
}

/// Fails if the attempt must not go there at all.
fn is_trusted(attempt: &Attempt, url: &Url, sent: &Uri) -> Result<bool, Outcome> {
    let settings = attempt.target();
    match settings.url() {
        Some(configured) if attempt.job.endpoint.is_some() => check_endpoint(attempt, configured, url, sent)?,
        // The config's destination had a url when the pair was made.
        None if settings.pair.is_some() && settings.has_secrets() => {
            return Err(Outcome::from_config("the pair has secrets, and its destination has no url to keep them to"));
        }
        _ => {}
    }
    if settings.url().is_some() && !settings.is_own() {
        return Ok(true);
    }
    let checked = guard::check_literal(url, settings.allow_networks());
    checked.map(|()| false).map_err(|blocked| Outcome::from_blocked(&blocked, settings.is_own()))
}

/// Keeps a job's own endpoint to its destination's URL.
fn check_endpoint(attempt: &Attempt, configured: &str, url: &Url, sent: &Uri) -> Result<(), Outcome> {
    let name = attempt.job.queue.destination.name();
    let blocked = |error| Err(Outcome::from_failure(Failure::Blocked, error));
    let Some(own) = Url::parse(configured).ok().filter(|own| own.origin() == url.origin()) else {
        return blocked(format!("the endpoint's origin is not that of the url of the destination {name:?}"));
    };
    if attempt.target().endpoints() == Endpoints::SameOrigin {
        return Ok(());
    }
    let way_out = "endpoints = \"same-origin\" on that destination allows this, and sends its secrets there";
    if !target(configured, &own).is_some_and(|own| scope::is_at_or_below(sent.path(), own.path())) {
        return blocked(format!(
            "the endpoint is not at or below the path of the url of the destination {name:?}; {way_out}"
        ));
    }
    attempt.job.headers.iter().find(|(header, _)| scope::replaces_path(header)).map_or(Ok(()), |(header, _)| {
        blocked(format!("the header {header} can lead away from the url of the destination {name:?}; {way_out}"))
    })
}

fn target(text: &str, url: &Url) -> Option<Uri> {
    let after_scheme = text.split_once("://")?.1.split('#').next()?;
    let given = after_scheme.find(['/', '?']).map_or("", |start| &after_scheme[start..]);
    let parsed = &url[Position::BeforePath..Position::AfterQuery];
    if given.is_empty() || given == parsed {
        return parsed.parse().ok();
    }
    let root = if given.starts_with('/') { "" } else { "/" };
    format!("{root}{}", utf8_percent_encode(given, UNSENDABLE)).try_into().ok()
}
