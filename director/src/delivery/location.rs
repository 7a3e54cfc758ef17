//! Where an attempt goes, with the URL's path and query as they were given.
//!
//! Parsing a URL resolves `..` and escapes characters such as `'`, which breaks signed URLs. So only the origin and
//! the credentials come from the parser.

use std::borrow::Cow;
use std::sync::Arc;

use centrifuge_schemas::settings::Endpoints;
use centrifuge_schemas::{credentials, guard, relative};
use http::{HeaderValue, Uri};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use url::{Position, Url};

use super::attempt::{Attempt, Failure, Outcome};
use super::scope;

/// With all that is not ASCII, what HTTP cannot carry in a request line. Nothing else is escaped.
const UNSENDABLE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

#[derive(Clone)]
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
    /// Of the job's own URL or, if it has none or only a path, of its destination's.
    pub fn of(attempt: &Attempt) -> Result<Self, Outcome> {
        let name = attempt.job.queue.destination.name();
        let missing = || Outcome::from_config(format!("the job has no URL of its own, and {name:?} has no url"));
        let invalid = || Outcome::from_config("the URL is not valid");
        let text = attempt.url().ok_or_else(missing)?;
        let url = Url::parse(text).map_err(|_| invalid())?;
        let host = &url[Position::BeforeHost..Position::AfterPort];
        let target = target(text, &url).ok_or_else(invalid)?;
        Ok(Self {
            origin: [url.scheme(), host].join("://").into(),
            trusted: is_trusted(attempt, &url, &target)?,
            target,
            host: host.try_into().map_err(|_| invalid())?,
            authorization: credentials::basic(&url).map(HeaderValue::try_from).transpose().map_err(|_| invalid())?,
        })
    }

    /// With a job's relative endpoint added.
    pub fn join(&self, relative: &str, attempt: &Attempt) -> Result<Self, Outcome> {
        let joined = relative::join(self.target.path_and_query().map_or("/", |it| it.as_str()), relative);
        let target = Uri::try_from(&*Cow::from(utf8_percent_encode(&joined, UNSENDABLE)));
        let target = target.map_err(|_| Outcome::from_config("the URL is not valid"))?;
        check_path(attempt, Some(&self.target), &target)?;
        Ok(Self { target, ..self.clone() })
    }
}

/// Fails if the attempt must not go there at all.
fn is_trusted(attempt: &Attempt, url: &Url, sent: &Uri) -> Result<bool, Outcome> {
    let settings = attempt.target();
    match settings.url() {
        Some(configured) if attempt.own_url().is_some() => check_endpoint(attempt, configured, url, sent)?,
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
    let Some(own) = Url::parse(configured).ok().filter(|own| own.origin() == url.origin()) else {
        return blocked(format!("the endpoint's origin is not that of the url of the destination {name:?}"));
    };
    check_path(attempt, target(configured, &own).as_ref(), sent)
}

fn check_path(attempt: &Attempt, configured: Option<&Uri>, sent: &Uri) -> Result<(), Outcome> {
    let fault = if configured.is_some_and(|own| scope::is_at_or_below(sent.path(), own.path())) {
        let header = attempt.job.headers.iter().find(|(header, _)| scope::replaces_path(header));
        header.map(|(header, _)| format!("the header {header} can lead away from"))
    } else {
        Some("the endpoint is not at or below the path of".to_owned())
    };
    let Some(fault) = fault.filter(|_| attempt.target().endpoints() == Endpoints::BelowUrl) else { return Ok(()) };
    let way_out = "endpoints = \"same-origin\" on that destination allows this, and sends its secrets there";
    blocked(format!("{fault} the url of the destination {:?}; {way_out}", attempt.job.queue.destination.name()))
}

fn blocked(error: String) -> Result<(), Outcome> {
    Err(Outcome::from_failure(Failure::Blocked, error))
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
