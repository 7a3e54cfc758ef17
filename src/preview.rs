//! `centrifuge check --route`: the requests that a topic's latest records would become.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use centrifuge_ingest::shape::{Previewed, preview};
use centrifuge_schemas::form::Decoded;
use centrifuge_schemas::parse::nearest;
use centrifuge_schemas::{Job, Name, Target, mask, relative};
use http::header::AUTHORIZATION;
use serde::Serialize;
use serde_json::json;

use crate::config::{Config, Source};
use crate::exit::Usage;
use crate::terminal::{escape, note, plural, say};

#[derive(Serialize)]
struct Shown {
    record: String,
    /// As in the metric `centrifuge_ingest_records_total`.
    outcome: &'static str,
    error: Option<String>,
    requests: Vec<Request>,
}

#[derive(Serialize)]
struct Request {
    source: Name,
    /// `None` if the source's pairs decide.
    destination: Option<Name>,
    #[serde(rename = "type")]
    event_type: Option<Name>,
    order_key: Option<Name>,
    idempotency_key: Option<String>,
    method: String,
    url: String,
    headers: BTreeMap<String, String>,
    body: String,
}

pub fn run(source: &Source, topic: &str, records: u32, json: bool) -> Result<()> {
    let config = Config::read(source)?;
    let topics = || config.routes.iter().map(|route| &*route.topic);
    let Some(kafka) = config.kafka.clone().filter(|_| topics().any(|known| known == topic)) else {
        let near = nearest(topic, topics()).map(|near| format!("; did you mean {near:?}?")).unwrap_or_default();
        bail!(Usage(format!("the config has no route for the topic {topic:?}{near}")));
    };
    let shapers = config.shapers()?;
    let previewed = tokio::task::block_in_place(|| preview(&kafka, shapers, &topic.into(), records, &config.settings))?;
    let shown = Vec::from_iter(previewed.into_iter().map(|record| show(record, &config)));
    let rejected = shown.iter().filter(|record| record.error.is_some()).count() as u64;
    if json {
        say!("{}", json!({"ok": rejected == 0, "records": shown}));
    } else if shown.is_empty() {
        note!("the topic {topic:?} has no records yet");
    } else {
        shown.iter().for_each(print);
    }
    ensure!(rejected == 0, "{} of {} would be rejected", rejected, plural(shown.len() as u64, "record"));
    Ok(())
}

fn show(Previewed { origin, outcome }: Previewed, config: &Config) -> Shown {
    let (outcome, error, requests) = match outcome {
        Err(cause) => ("rejected", Some(config.route_secrets.cut_from(&cause.0)), Vec::new()),
        Ok(Decoded::Tombstone) => ("tombstone", None, Vec::new()),
        Ok(Decoded::Filtered) => ("filtered", None, Vec::new()),
        Ok(decoded) => ("accepted", None, decoded.into_jobs().map(|job| request(&job, config)).collect()),
    };
    Shown { record: origin.to_string(), outcome, error, requests }
}

/// What comes from the record is shown, and what comes from the destination or the environment is masked.
fn request(job: &Job, config: &Config) -> Request {
    let (target, cut) =
        (Target::new(&config.settings, &job.queue.destination, None), |text: &str| config.route_secrets.cut_from(text));
    let own = job.headers.iter().map(|(name, value)| {
        let text = cut(&String::from_utf8_lossy(value.as_bytes()));
        (name.to_string(), if name == AUTHORIZATION { mask::header(name, value) } else { text })
    });
    let added = target.headers().map(|(name, value)| (name.to_string(), mask::header(name, value)));
    let url = target.url().map_or_else(|| "(each pair's url)".to_owned(), mask::url);
    Request {
        source: job.queue.source.clone(),
        destination: (!job.is_event()).then(|| job.queue.destination.name().clone()),
        event_type: job.event_type.clone(),
        order_key: job.order_key().cloned(),
        idempotency_key: job.idempotency_key.clone(),
        method: job.method.as_ref().or(target.method()).map_or("POST", |method| method.as_str()).to_owned(),
        url: job.endpoint.as_deref().map_or(url.clone(), |path| relative::join(&url, &cut(path))),
        headers: own.chain(added).collect(),
        body: cut(&String::from_utf8_lossy(&job.payload)),
    }
}

fn print(Shown { record, outcome, error, requests }: &Shown) {
    match (*outcome, error) {
        (_, Some(error)) => say!("# {record}: rejected: {}\n", escape(error)),
        ("tombstone", _) => say!("# {record}: skipped, as it is a tombstone\n"),
        ("filtered", _) => say!("# {record}: filtered out by `when`\n"),
        _ => {}
    }
    for request in requests {
        let Request { source, destination, event_type, order_key, idempotency_key, method, url, headers, body } =
            request;
        let facts = [
            ("source", Some(&**source)),
            ("destination", destination.as_deref()),
            ("type", event_type.as_deref()),
            ("order key", order_key.as_deref()),
            ("idempotency key", idempotency_key.as_deref()),
        ];
        let facts = facts.into_iter().filter_map(|(name, value)| Some(format!("{name} {}", escape(value?))));
        say!("# {record}: {}\n{method} {}", Vec::from_iter(facts).join(", "), escape(url));
        headers.iter().for_each(|(name, value)| say!("{name}: {}", escape(value)));
        say!("");
        body.lines().chain((!body.is_empty()).then_some("")).for_each(|line| say!("{}", escape(line)));
    }
}
