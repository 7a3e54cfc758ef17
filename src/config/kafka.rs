//! `[kafka]` and `[[routes]]`.

use std::collections::BTreeMap;

use centrifuge_ingest::KafkaOptions;
use centrifuge_schemas::route::Route;
use centrifuge_schemas::settings::Settings;
use centrifuge_schemas::{Name, parse};

use super::ConfigError;
use super::reader::{Section, filled, truth};

pub fn options(root: &Section, cluster: &str) -> Result<Option<KafkaOptions>, ConfigError> {
    let section = root.section("kafka")?;
    if section.is_empty() {
        return Ok(None);
    }
    let brokers = section.list("brokers", broker)?.filter(|brokers| !brokers.is_empty());
    let mut properties = BTreeMap::new();
    flatten(&section.section("properties")?, "", &mut properties)?;
    let options = KafkaOptions {
        brokers: brokers.ok_or_else(|| section.error("brokers", "it is required in [kafka]"))?.join(","),
        topic: section.parse("topic", topic)?.unwrap_or_else(|| format!("{cluster}.jobs")),
        rejects_topic: section.parse("rejects_topic", topic)?.unwrap_or_else(|| format!("{cluster}.rejects")),
        group: section.parse("group", filled)?.unwrap_or_else(|| cluster.to_owned()),
        create_topics: section.parse("create_topics", truth)?.unwrap_or(true),
        properties,
    };
    centrifuge_ingest::check_properties(&options.properties).map_err(|cause| section.error("properties", cause))?;
    if options.topic == options.rejects_topic {
        return Err(section.error("rejects_topic", "it is the jobs topic, so a bad record would come back for ever"));
    }
    Ok(Some(options))
}

fn broker(text: &str) -> Result<String, &'static str> {
    let address = text.split_once("://").map_or(text, |(_, address)| address);
    let port = address.rsplit_once(':').filter(|_| !address.ends_with(']')).map(|(_, port)| port.parse::<u16>());
    let stray = address.contains(|c: char| c.is_whitespace() || ";@/".contains(c));
    if address.is_empty() || stray || matches!(port, Some(Err(_))) || text.starts_with("http") && text != address {
        return Err("a broker is HOST:PORT, with commas between several");
    }
    Ok(text.to_owned())
}

fn topic(text: &str) -> Result<String, String> {
    let legal = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if legal && (1..=249).contains(&text.len()) && !matches!(text, "." | "..") {
        return Ok(text.to_owned());
    }
    Err(format!("{} is not a topic's name: use up to 249 letters, digits, '.', '_' and '-'", parse::quoted(text)))
}

/// To TOML an unquoted `security.protocol` is two tables, and to librdkafka one name.
fn flatten(section: &Section, prefix: &str, properties: &mut BTreeMap<String, String>) -> Result<(), ConfigError> {
    for (key, item) in section.items() {
        let name = format!("{prefix}{key}");
        if item.is_table() {
            flatten(&item.section()?, &format!("{name}."), properties)?;
            continue;
        }
        let value = item.parse(|text| match text {
            _ if !name.ends_with(".location") || matches!(text, "" | "probe") => Ok::<_, String>(text.to_owned()),
            path => Ok(section.document.locate(path).display().to_string()),
        })?;
        if properties.insert(name, value).is_some() {
            return Err(item.error("the property is given twice"));
        }
    }
    Ok(())
}

pub fn routes(root: &Section, kafka: Option<&KafkaOptions>, settings: &Settings) -> Result<Vec<Route>, ConfigError> {
    let mut routes: Vec<Route> = Vec::new();
    for section in root.get("routes", |item| item.sections())?.unwrap_or_default() {
        let kafka = kafka.ok_or_else(|| section.invalid("a route needs kafka.brokers"))?;
        let route = route(&section, settings)?;
        if *route.topic == kafka.topic || *route.topic == kafka.rejects_topic {
            return Err(section.error("topic", "Centrifuge's own jobs and rejects topics cannot be routed"));
        }
        if routes.iter().any(|earlier| earlier.topic == route.topic) {
            return Err(section.error("topic", "it has a route already; list all its destinations in that one"));
        }
        routes.push(route);
    }
    Ok(routes)
}

fn route(section: &Section, settings: &Settings) -> Result<Route, ConfigError> {
    let topic = section.parse("topic", topic)?.ok_or_else(|| section.error("topic", "it is required"))?;
    let destinations = section.list("destinations", |name| destination(name, settings))?.unwrap_or_default();
    if destinations.is_empty() {
        return Err(section.error("destinations", "it needs at least one destination"));
    }
    if let Some((_, twice)) = destinations.iter().enumerate().find(|(at, name)| destinations[..*at].contains(name)) {
        return Err(section.error("destinations", format!("{twice:?} is listed twice")));
    }
    let start = section.parse("start", str::parse)?.ok_or_else(|| {
        section.error("start", "it is required: \"latest\", \"earliest\" (the whole topic) or \"group:NAME\"")
    })?;
    Ok(Route {
        topic: topic.into(),
        destinations,
        start,
        source: section.parse("source", str::parse)?,
        idempotency_key: section.parse("idempotency_key", str::parse)?,
        content_type: section.parse("content_type", content_type)?,
    })
}

fn content_type(text: &str) -> Result<String, String> {
    parse::header("content-type", text).map_err(|cause| cause.0)?;
    match text.trim().split_once('/') {
        Some((kind, rest)) if !kind.is_empty() && !rest.is_empty() => Ok(text.trim().to_owned()),
        _ => Err(format!("{} is not a media type such as \"application/xml\"", parse::quoted(text))),
    }
}

fn destination(name: &str, settings: &Settings) -> Result<Name, String> {
    let nearest = || parse::nearest(name, settings.destinations.keys().map(|known| &**known));
    match settings.destinations.get(name) {
        Some(destination) if destination.url.is_some() => Ok(name.into()),
        Some(_) => Err(format!("the destination {name:?} needs a url, since a routed record brings no endpoint")),
        None => Err(match nearest() {
            Some(near) => format!("there is no destination {name:?}; did you mean {near:?}?"),
            None => format!("there is no destination {name:?}; add it under [destinations]"),
        }),
    }
}
