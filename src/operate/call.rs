//! What the commands that call the API have in common: its address, the choice of queues, and printing a reply.

use anyhow::Result;
use centrifuge_api::Client;
use centrifuge_api::operator::Unanswered;
use centrifuge_cluster::http::Proxy;
use centrifuge_schemas::Moment;
use centrifuge_schemas::parse::Invalid;
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueHint};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use url::Url;

use crate::config::{Api, service_url};
use crate::terminal::{count, escape, note, say};

/// Calls `--url`, or else the listener in the config.
pub fn client(api: &Api, given: Option<&Url>, proxy: Proxy) -> Result<Client> {
    let url = given.cloned().map_or_else(|| api.url().parse(), Ok)?;
    // A proxy has a loopback of its own.
    let proxy = if Url::parse(&api.url()).is_ok_and(|own| own == url) { Proxy::Never } else { proxy };
    Ok(Client::new(url, proxy, api.token.clone(), &api.certificates)?)
}

/// What every command here takes.
#[derive(Args)]
pub struct Call {
    /// A Manager's API [default: from api.listen]. The token is api.token, or CENTRIFUGE__API__TOKEN
    #[arg(long, value_parser = service_url, value_hint = ValueHint::Url, display_order = 90)]
    url: Option<Url>,
    /// Print JSON
    #[arg(long, display_order = 90)]
    pub json: bool,
}

/// An empty name is refused: it is usually an unset shell variable, and leaving it out would widen an action.
#[derive(Args, Serialize)]
#[group(id = "queues", multiple = true)]
pub struct Queues {
    /// The queues of this source
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    source: Option<String>,
    /// The queues to this destination
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    destination: Option<String>,
}

#[derive(Args)]
pub struct SourceName {
    /// The source's name
    #[arg(value_parser = segment)]
    pub source: String,
}

impl SourceName {
    /// That of the source's route, with `below` added.
    pub fn path(&self, below: &[&str]) -> String {
        let segments = ["sources", &self.source].into_iter().chain(below.iter().copied());
        Vec::from_iter(segments.map(|segment| utf8_percent_encode(segment, NON_ALPHANUMERIC).to_string())).join("/")
    }
}

/// A name that stands in a path. These would lead to another route.
pub fn segment(name: &str) -> Result<String, &'static str> {
    if matches!(name, "" | "." | "..") { Err("it cannot be a name") } else { Ok(name.to_owned()) }
}

/// They go to the API as they were written, so that ages count back by its clock.
#[derive(Args, Serialize)]
pub struct Times {
    /// Finished at or after this: a date, a timestamp, or an age such as 7d
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<String>,
    /// Finished before this
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<String>,
}

fn moment(text: &str) -> Result<String, Invalid> {
    text.parse().map(|_: Moment| text.to_owned())
}

impl Call {
    pub fn client(&self, api: &Api) -> Result<Client> {
        client(api, self.url.as_ref(), Proxy::FromEnvironment)
    }

    /// After a page that ends at `end`.
    pub fn note_rest(&self, end: u64, total: u64) {
        if total > end && !self.json {
            note!("{} more; --offset {end} shows the next.", count(total - end));
        }
    }

    /// Prints a reply, and says what it lacks.
    pub fn print(
        &self,
        reply: &impl Serialize,
        unanswered: &[Unanswered],
        text: impl FnOnce() -> String,
    ) -> Result<()> {
        say!("{}", if self.json { serde_json::to_string(reply)? } else { text() });
        for silent in unanswered {
            note!("warning: {}", escape(&silent.to_string()));
        }
        Ok(())
    }
}
