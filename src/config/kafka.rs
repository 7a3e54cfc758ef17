//! `[kafka]`, and how `[[routes]]` must fit it. A route's own keys are in [`centrifuge_schemas::route`].

use std::collections::BTreeMap;

use centrifuge_ingest::KafkaOptions;
use centrifuge_schemas::keys::{KeyError, NOT_SINGLE, Result, at, ensure, join};
use centrifuge_schemas::parsed_types;
use centrifuge_schemas::route::{Route, Topic};
use centrifuge_schemas::settings::Settings;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::document::Filled;
use super::source::Source;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KafkaKeys {
    brokers: Vec<Broker>,
    topic: Option<Topic>,
    rejects_topic: Option<Topic>,
    outcomes_topic: Option<Topic>,
    group: Option<Filled>,
    create_topics: CreateTopics,
    properties: Map<String, Value>,
}

parsed_types! {
    Broker(String) = broker;
    CreateTopics(bool) = truth, default true;
}

impl KafkaKeys {
    pub fn validate(self, cluster: &str, source: &Source) -> Result<KafkaOptions> {
        let brokers: Vec<_> = self.brokers.into_iter().map(|broker| broker.0).collect();
        ensure(!brokers.is_empty(), "kafka.brokers", "it is required in [kafka]")?;
        let mut properties = BTreeMap::new();
        for (name, value) in self.properties {
            add_property(&mut properties, name, value, source)?;
        }
        centrifuge_ingest::check_properties(&properties)?;
        let options = KafkaOptions {
            brokers: brokers.join(","),
            topic: self.topic.map_or_else(|| format!("{cluster}.jobs"), |topic| topic.0),
            rejects_topic: self.rejects_topic.map_or_else(|| format!("{cluster}.rejects"), |topic| topic.0),
            outcomes_topic: self.outcomes_topic.map(|topic| topic.0),
            group: self.group.map_or_else(|| cluster.to_owned(), |group| group.0),
            create_topics: self.create_topics.0,
            properties,
        };
        let cause = "it is the jobs topic, so a bad record would come back for ever";
        ensure(options.topic != options.rejects_topic, "kafka.rejects_topic", cause)?;
        let is_apart = options
            .outcomes_topic
            .as_ref()
            .is_none_or(|name| ![&options.topic, &options.rejects_topic].contains(&name));
        ensure(
            is_apart,
            "kafka.outcomes_topic",
            "it is the jobs or the rejects topic; outcomes need one of their own",
        )?;
        Ok(options)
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
fn add_property(all: &mut BTreeMap<String, String>, name: String, value: Value, source: &Source) -> Result<()> {
    let key = join("kafka.properties", &name);
    let text = match value {
        Value::Object(table) => {
            let add = |(inner, value)| add_property(all, format!("{name}.{inner}"), value, source);
            return table.into_iter().try_for_each(add);
        }
        Value::String(text) if !name.ends_with(".location") || matches!(&*text, "" | "probe") => text,
        Value::String(path) => source.locate(&path).display().to_string(),
        _ => return Err(KeyError::new(&key, NOT_SINGLE)),
    };
    ensure(all.insert(name, text).is_none(), &key, "the property is given twice")
}

pub fn validate_routes(routes: &[Route], kafka: Option<&KafkaOptions>, settings: &Settings) -> Result<()> {
    for (index, route) in routes.iter().enumerate() {
        let table = format!("routes[{index}]");
        let kafka = kafka.ok_or("a route needs kafka.brokers").map_err(at(&table))?;
        route.validate(settings).map_err(|error| error.within(&table))?;
        let is_own = *route.topic == kafka.topic || *route.topic == kafka.rejects_topic;
        ensure(!is_own, &join(&table, "topic"), "Centrifuge's own jobs and rejects topics cannot be routed")?;
        let cause = "each delivery of an outcome would make another outcome, without end";
        ensure(kafka.outcomes_topic.as_deref() != Some(&route.topic), &join(&table, "topic"), cause)?;
        let is_first = routes[..index].iter().all(|earlier| earlier.topic != route.topic);
        ensure(is_first, &join(&table, "topic"), "it has a route already; list all its destinations in that one")?;
    }
    Ok(())
}
