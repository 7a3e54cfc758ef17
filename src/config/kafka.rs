//! `[kafka]`, and how `[[routes]]` must fit it. A route's own keys are in [`centrifuge_schemas::route`].

use std::collections::BTreeMap;

use centrifuge_ingest::KafkaOptions;
use centrifuge_schemas::keys::{KeyError, join};
use centrifuge_schemas::parsed_types;
use centrifuge_schemas::route::{Route, RouteKeys, Topic};
use centrifuge_schemas::settings::Settings;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::document::filled;
use super::source::Source;

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct KafkaKeys {
    brokers: Option<Vec<Broker>>,
    topic: Option<Topic>,
    rejects_topic: Option<Topic>,
    group: Option<Group>,
    create_topics: Option<Truth>,
    properties: Map<String, Value>,
}

parsed_types! {
    Broker(String) = broker;
    Group(String) = filled;
    Truth(bool) = truth;
}

impl KafkaKeys {
    /// `None` if the section has no keys.
    pub fn validate(self, cluster: &str, source: &Source) -> Result<Option<KafkaOptions>, KeyError> {
        if self == Self::default() {
            return Ok(None);
        }
        let brokers: Vec<_> = self.brokers.into_iter().flatten().map(|broker| broker.0).collect();
        if brokers.is_empty() {
            return Err(KeyError::new("kafka.brokers", "it is required in [kafka]"));
        }
        let mut properties = BTreeMap::new();
        flatten(self.properties, "", source, &mut properties)?;
        centrifuge_ingest::check_properties(&properties).map_err(|cause| KeyError::new("kafka.properties", cause))?;
        let options = KafkaOptions {
            brokers: brokers.join(","),
            topic: self.topic.map_or_else(|| format!("{cluster}.jobs"), |topic| topic.0),
            rejects_topic: self.rejects_topic.map_or_else(|| format!("{cluster}.rejects"), |topic| topic.0),
            group: self.group.map_or_else(|| cluster.to_owned(), |group| group.0),
            create_topics: self.create_topics.is_none_or(|truth| truth.0),
            properties,
        };
        if options.topic == options.rejects_topic {
            let cause = "it is the jobs topic, so a bad record would come back for ever";
            return Err(KeyError::new("kafka.rejects_topic", cause));
        }
        Ok(Some(options))
    }
}

fn broker(text: &str) -> Result<String, &'static str> {
    let address = text.split_once("://").map_or(text, |(_, address)| address);
    let port = address.rsplit_once(':').filter(|_| !address.ends_with(']')).map(|(_, port)| port.parse::<u16>());
    let illegal = address.contains(|c: char| c.is_whitespace() || ";@/".contains(c));
    if address.is_empty() || illegal || matches!(port, Some(Err(_))) || text.starts_with("http") && text != address {
        return Err("a broker is HOST:PORT, with commas between several");
    }
    Ok(text.to_owned())
}

fn truth(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

/// To TOML an unquoted `security.protocol` is two tables, and to librdkafka one name.
fn flatten(
    table: Map<String, Value>,
    prefix: &str,
    source: &Source,
    properties: &mut BTreeMap<String, String>,
) -> Result<(), KeyError> {
    for (name, value) in table {
        let name = format!("{prefix}{name}");
        let key = join("kafka.properties", &name);
        let text = match value {
            Value::Object(inner) => {
                flatten(inner, &format!("{name}."), source, properties)?;
                continue;
            }
            Value::String(text) if !name.ends_with(".location") || matches!(&*text, "" | "probe") => text,
            Value::String(path) => source.locate(&path).display().to_string(),
            _ => return Err(KeyError::new(key, "expected a single value, but found a list")),
        };
        if properties.insert(name, text).is_some() {
            return Err(KeyError::new(key, "the property is given twice"));
        }
    }
    Ok(())
}

pub fn routes(all: Vec<RouteKeys>, kafka: Option<&KafkaOptions>, settings: &Settings) -> Result<Vec<Route>, KeyError> {
    let mut routes = Vec::new();
    for (index, keys) in all.into_iter().enumerate() {
        routes.push(route(keys, kafka, settings, &routes).map_err(|error| error.within(&format!("routes[{index}]")))?);
    }
    Ok(routes)
}

fn route(
    keys: RouteKeys,
    kafka: Option<&KafkaOptions>,
    settings: &Settings,
    earlier: &[Route],
) -> Result<Route, KeyError> {
    let kafka = kafka.ok_or_else(|| KeyError::new("", "a route needs kafka.brokers"))?;
    let route = keys.validate(settings)?;
    if *route.topic == kafka.topic || *route.topic == kafka.rejects_topic {
        return Err(KeyError::new("topic", "Centrifuge's own jobs and rejects topics cannot be routed"));
    }
    if earlier.iter().any(|other| other.topic == route.topic) {
        return Err(KeyError::new("topic", "it has a route already; list all its destinations in that one"));
    }
    Ok(route)
}
