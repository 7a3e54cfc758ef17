//! `[kafka]`, and the librdkafka properties that follow from it.

use std::collections::BTreeMap;

use centrifuge_schemas::keys::KeyError;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, ClientContext};

use super::context::Context;
use super::msk::MskIam;
use super::sign_in::SignIn;
use crate::Error;

#[derive(Clone)]
pub struct KafkaOptions {
    pub brokers: String,
    pub topic: String,
    pub rejects_topic: String,
    pub outcomes_topic: Option<String>,
    pub group: String,
    pub create_topics: bool,
    /// With `auth = "msk-iam"`.
    pub msk_iam: Option<MskIam>,
    /// For librdkafka. They may hold secrets.
    pub properties: BTreeMap<String, String>,
}

type Properties<'a> = &'a [(&'a str, &'a str)];

const COMMITS: &str = "Centrifuge commits an offset itself, once its job is durable";
const REPLICAS: &str = "a record counts as published only once every in-sync replica has it";
const REBALANCES: &str = "partitions are handed over by the classic cooperative protocol";

/// Properties that the promises rest on: the spellings of the one value that each may have, and why.
const FIXED: &[(&str, &[&str], &str)] = &[
    ("bootstrap.servers", &[], "set kafka.brokers instead"),
    ("metadata.broker.list", &[], "set kafka.brokers instead"),
    ("group.id", &[], "set kafka.group instead"),
    ("enable.auto.commit", &["false"], COMMITS),
    ("auto.commit.enable", &["false"], COMMITS),
    ("enable.auto.offset.store", &["false"], COMMITS),
    (
        "auto.offset.reset",
        &["earliest", "smallest", "beginning"],
        "it would skip records; a route has `start` for this",
    ),
    ("isolation.level", &["read_committed"], "records of aborted transactions would be delivered"),
    ("partition.assignment.strategy", &["cooperative-sticky"], REBALANCES),
    ("group.protocol", &["classic"], REBALANCES),
    ("allow.auto.create.topics", &["false"], "a misspelt topic would be created; see kafka.create_topics"),
    ("enable.partition.eof", &[], "Centrifuge sets it where it needs it"),
    ("acks", &["all", "-1"], REPLICAS),
    ("request.required.acks", &["all", "-1"], REPLICAS),
    ("delivery.report.only.error", &["false"], REPLICAS),
    ("transactional.id", &[], "Centrifuge does not produce in transactions"),
];

const EVERY_CLIENT: Properties = &[
    ("client.id", "centrifuge"),
    ("allow.auto.create.topics", "false"),
    ("socket.keepalive.enable", "true"),
    // A broker that is back is used again within a second or two, and a new partition within ten.
    ("reconnect.backoff.max.ms", "1000"),
    ("topic.metadata.refresh.interval.ms", "10000"),
];

/// librdkafka decompresses a whole fetch at once, and zstd can shrink repetitive JSON 10,000 times, so only this bounds
/// its memory. A batch that is larger still comes, alone.
const FETCH_BYTES: &str = "16384";

const CONSUMER: Properties = &[
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "earliest"),
    ("isolation.level", "read_committed"),
    ("group.protocol", "classic"),
    ("partition.assignment.strategy", "cooperative-sticky"),
    // The shortest session that brokers allow by default: a killed ingest keeps its partitions this long.
    ("session.timeout.ms", "6000"),
    ("heartbeat.interval.ms", "1000"),
    ("fetch.max.bytes", FETCH_BYTES),
    // The longest that a resumed partition waits for the fetch that is under way.
    ("fetch.wait.max.ms", "100"),
    ("queued.max.messages.kbytes", "16384"),
    ("queued.min.messages", "10000"),
    // A full prefetch queue must be refilled before it runs dry.
    ("fetch.queue.backoff.ms", "10"),
];

/// Refuses the properties that would break a promise, and those that librdkafka does not know.
pub fn check_properties(properties: &BTreeMap<String, String>) -> Result<(), KeyError> {
    let mut config = ClientConfig::new();
    for (name, value) in properties {
        // librdkafka takes a topic's property with this prefix too.
        let bare = name.strip_prefix("topic.").unwrap_or(name);
        if let Some((_, allowed, why)) = FIXED.iter().find(|(fixed, ..)| *fixed == bare)
            && !allowed.iter().any(|allowed| allowed.eq_ignore_ascii_case(value.trim()))
        {
            return Err(KeyError::new("kafka.properties", format!("{name:?} cannot be changed: {why}")));
        }
        config.set(name, value);
    }
    config.create_native_config().map(drop).map_err(config_error)
}

/// rdkafka's own message repeats the value, which may be a password.
fn config_error(error: KafkaError) -> KeyError {
    let cause = match error {
        KafkaError::ClientConfig(_, cause, name, _) => format!("{name:?}: {}", cause.trim()),
        KafkaError::ClientCreation(cause) => cause.trim().to_owned(),
        other => other.to_string(),
    };
    KeyError::new("kafka.properties", cause)
}

impl KafkaOptions {
    pub(crate) fn unanswered(&self, topic: &str, cause: &str) -> Error {
        Error(format!("cannot look up the topic {topic:?} in Kafka at {}: {cause}", self.brokers))
    }

    /// A client with `defaults`, then the user's properties, then `forced`. It connects in the background.
    pub(crate) fn client<C: ClientContext + AsRef<Context>, T: FromClientConfigAndContext<C> + SignIn>(
        &self,
        defaults: Properties,
        forced: Properties,
        context: C,
    ) -> Result<T, Error> {
        let given = self.properties.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let mut config = ClientConfig::new();
        // The level at which a context hears that a broker hung up.
        config.set_log_level(RDKafkaLogLevel::Info);
        // With OpenSSL built in, librdkafka finds the system's roots, and does not look at these variables.
        let roots = ["SSL_CERT_FILE", "SSL_CERT_DIR"]
            .into_iter()
            .find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()));
        // For the brokers, and for an OIDC server.
        for prefix in ["ssl.ca.", "https.ca."]
            .into_iter()
            .filter(|prefix| !self.properties.keys().any(|name| name.starts_with(prefix)))
        {
            config.set(format!("{prefix}location"), roots.as_deref().unwrap_or("probe"));
        }
        if let Some(msk_iam) = &self.msk_iam {
            config.set("security.protocol", "SASL_SSL").set("sasl.mechanism", "OAUTHBEARER");
            context.as_ref().sign_with(msk_iam);
        }
        for (name, value) in EVERY_CLIENT.iter().chain(defaults).copied().chain(given).chain(forced.iter().copied()) {
            config.set(name, value);
        }
        let client = config.set("bootstrap.servers", &self.brokers).create_with_context(context);
        let client: T = client.map_err(|error| Error(config_error(error).to_string()))?;
        if self.msk_iam.is_some() {
            client.sign_in();
        }
        Ok(client)
    }

    pub(crate) fn consumer<C: ClientContext + AsRef<Context>, T: FromClientConfigAndContext<C> + SignIn>(
        &self,
        forced: Properties,
        context: C,
    ) -> Result<T, Error> {
        // `message.max.bytes` is meant for producers, but librdkafka allows no fetch that is smaller.
        let forced = [&[("message.max.bytes", FETCH_BYTES)], forced].concat();
        self.client(&[CONSUMER, &[("group.id", &self.group)]].concat(), &forced, context)
    }
}
