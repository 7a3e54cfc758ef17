//! `[kafka]`.

use std::collections::BTreeMap;

use centrifuge_ingest::{KafkaOptions, MskIam};
use centrifuge_schemas::keys::{KeyError, NOT_SINGLE, Result, ensure, join};
use centrifuge_schemas::parsed_types;
use centrifuge_schemas::route::Topic;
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
    auth: Option<Auth>,
    properties: Map<String, Value>,
}

parsed_types! {
    Broker(String) = broker;
    Auth(()) = auth;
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
        let brokers = brokers.join(",");
        let options = KafkaOptions {
            msk_iam: self.auth.map(|_| msk_iam(&brokers, &properties, source)).transpose()?,
            brokers,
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

fn auth(text: &str) -> Result<(), String> {
    match text.to_lowercase().replace('_', "-").as_str() {
        "msk-iam" | "aws-msk-iam" => Ok(()),
        _ => Err(format!("{text:?} is not \"msk-iam\"; every other way to sign in is set in kafka.properties")),
    }
}

fn msk_iam(brokers: &str, properties: &BTreeMap<String, String>, source: &Source) -> Result<MskIam> {
    let is_mechanism = |name: &str, value: &str| name.starts_with("sasl.mechanism") && value == "OAUTHBEARER";
    if let Some((name, _)) =
        properties.iter().find(|(name, value)| name.starts_with("sasl.") && !is_mechanism(name, value))
    {
        return Err(KeyError::new(
            "kafka.auth",
            format!("it signs in by itself; take {name:?} out of kafka.properties"),
        ));
    }
    let region = ["AWS_REGION", "AWS_DEFAULT_REGION"].into_iter().find_map(|name| source.variables.get(name));
    let unknown = || KeyError::new("kafka.auth", "the brokers' names do not tell their region; set AWS_REGION");
    MskIam::new(brokers, region.map(String::as_str).filter(|region| !region.is_empty())).ok_or_else(unknown)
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
