//! Centrifuge's own topics: how they should be, and making them as near to that as the brokers allow.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use centrifuge_schemas::limits;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::RDKafkaErrorCode;
use tokio::runtime::Handle;

use super::topics::{FIRST_REQUEST_TIMEOUT, REQUEST_TIMEOUT};
use super::{Context, KafkaOptions};
use crate::Error;

/// Room for the largest job in the JSON form, as in an intake request.
const JOB_BYTES: i64 = limits::INTAKE_BYTES as i64;
/// Room for a copy of the largest record, with its cause.
pub const REJECT_BYTES: i64 = JOB_BYTES + (1 << 20);
/// The record that `send` and `replay` make of the largest job.
const RAW_JOB_BYTES: i64 = (limits::PAYLOAD_BYTES + 2 * limits::HEADER_BYTES) as i64;
/// Just under Kafka's default.
const USUAL_BYTES: i64 = 1_000_000;
/// Ingests can share the jobs topic up to this number. Directors do not depend on it.
const JOB_PARTITIONS: i32 = 6;
pub const REPLICAS: i32 = 3;
const BROKERS_CHOICE: i32 = -1;
const UNLIMITED: i64 = -1;
const HOUR_MS: i64 = 3_600_000;
/// A century.
const LONGEST_HOURS: i64 = 876_000;

/// `None` is the broker's default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TopicSettings {
    pub record_bytes: Option<i64>,
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub replicas: i32,
    pub settings: TopicSettings,
}

#[derive(Clone, Copy)]
pub struct OwnTopic<'a> {
    pub name: &'a str,
    options: &'a KafkaOptions,
}

impl<'a> OwnTopic<'a> {
    pub fn jobs(options: &'a KafkaOptions) -> Self {
        Self { name: &options.topic, options }
    }

    pub fn rejects(options: &'a KafkaOptions) -> Self {
        Self { name: &options.rejects_topic, options }
    }

    pub fn outcomes(options: &'a KafkaOptions) -> Option<Self> {
        Some(Self { name: options.outcomes_topic.as_ref()?, options })
    }

    fn is_outcomes(&self) -> bool {
        self.options.outcomes_topic.as_deref() == Some(self.name)
    }

    fn is_rejects(&self) -> bool {
        self.name == self.options.rejects_topic
    }

    /// A rejected record is nowhere else once its own topic has dropped it.
    fn wanted(&self) -> TopicSettings {
        if self.is_outcomes() {
            return TopicSettings::default();
        }
        let unlimited = self.is_rejects().then_some(UNLIMITED);
        let record_bytes = Some(if self.is_rejects() { REJECT_BYTES } else { JOB_BYTES });
        TopicSettings { record_bytes, retention_ms: unlimited, retention_bytes: unlimited }
    }

    /// Makes sure that it exists. It blocks.
    pub fn ensure(&self, exists: impl Fn(&str) -> Result<bool, Error>) -> Result<(), Error> {
        if exists(self.name)? {
            return Ok(());
        }
        let admin = self.options.client(&[], &[], Context::default())?;
        let layout = self.plan(&admin)?;
        self.create(&admin, &layout, false).map_err(|code| self.refused(code))?;
        tracing::info!(topic = self.name, replicas = layout.replicas, "created the Kafka topic");
        self.shortfalls(&layout.settings).iter().for_each(|shortfall| tracing::warn!("{shortfall}"));
        // Brokers learn of a new topic a moment after the controller has made it.
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        while !matches!(exists(self.name), Ok(true)) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    /// How it would be made. This changes nothing, and blocks.
    pub fn plan(&self, admin: &AdminClient<Context>) -> Result<Layout, Error> {
        use RDKafkaErrorCode::{InvalidConfig, InvalidReplicationFactor, PolicyViolation};
        if !self.options.create_topics {
            let advice = "create it, or set kafka.create_topics = true";
            return Err(Error(format!("the Kafka topic {:?} does not exist; {advice}", self.name)));
        }
        let enough_brokers = |replicas| {
            let layout = Layout { replicas, settings: TopicSettings::default() };
            self.create(admin, &layout, true) != Err(InvalidReplicationFactor)
        };
        let Some(choices) = replica_choices(self.default_replicas(admin), enough_brokers) else {
            let (topic, cause) = (self.name, "fewer brokers are up than their default.replication.factor");
            return Err(Error(format!("cannot create the Kafka topic {topic:?}: {cause}; start them, or create it")));
        };
        let mut refusal = PolicyViolation;
        let best = best_layout(&choices, self.wanted(), |layout| match self.create(admin, layout, true) {
            Ok(()) => Ok(true),
            Err(code @ (PolicyViolation | InvalidConfig | InvalidReplicationFactor)) => {
                refusal = code;
                Ok(false)
            }
            Err(code) => Err(self.refused(code)),
        });
        best?.ok_or_else(|| self.refused(refusal))
    }

    /// `None` if the brokers do not say, as without `DescribeConfigs` on the cluster.
    fn default_replicas(&self, admin: &AdminClient<Context>) -> Option<i32> {
        let metadata = admin.inner().fetch_metadata(Some(self.name), FIRST_REQUEST_TIMEOUT).ok()?;
        let broker = [ResourceSpecifier::Broker(metadata.brokers().first()?.id())];
        let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT));
        let described = Handle::current().block_on(admin.describe_configs(&broker, &options)).ok()?.pop()?.ok()?;
        described.get("default.replication.factor")?.value.as_ref()?.parse().ok()
    }

    fn create(&self, admin: &AdminClient<Context>, layout: &Layout, trial: bool) -> Result<(), RDKafkaErrorCode> {
        let (partitions, settings) = (if self.is_rejects() { 1 } else { JOB_PARTITIONS }, layout.settings.given());
        let topic = NewTopic::new(self.name, partitions, TopicReplication::Fixed(layout.replicas));
        let topic = settings.iter().fold(topic, |topic, (name, value)| topic.set(name, value));
        let options = AdminOptions::new()
            .request_timeout(Some(FIRST_REQUEST_TIMEOUT))
            .operation_timeout(Some(2 * REQUEST_TIMEOUT));
        let outcomes = Handle::current().block_on(admin.create_topics([&topic], &options.validate_only(trial)));
        match outcomes.as_deref() {
            Ok([Err((_, code))]) if *code != RDKafkaErrorCode::TopicAlreadyExists => Err(*code),
            Ok(_) => Ok(()),
            Err(error) => Err(error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail)),
        }
    }

    fn refused(&self, code: RDKafkaErrorCode) -> Error {
        let grant = if code == RDKafkaErrorCode::TopicAuthorizationFailed { "grant Create on it, or " } else { "" };
        let settings: Vec<_> = self.wanted().given().iter().map(|(name, value)| format!("{name}={value}")).collect();
        let (topic, settings) = (self.name, settings.join(", "));
        let with = if settings.is_empty() { "" } else { " with " };
        Error(format!("cannot create the Kafka topic {topic:?}: {code}; {grant}create it{with}{settings}"))
    }

    /// What it means for a user that the topic has only these settings.
    pub fn shortfalls(&self, settings: &TopicSettings) -> Vec<String> {
        let (topic, mut shortfalls) = (self.name, Vec::new());
        if self.is_outcomes() {
            let small = settings.record_bytes.filter(|bytes| *bytes < USUAL_BYTES);
            let effect = "so outcomes may be held up; it needs max.message.bytes";
            shortfalls.extend(
                small.map(|most| format!("the topic {topic:?} takes up to {most} bytes, {effect}={USUAL_BYTES}")),
            );
        } else if settings.record_bytes.is_none_or(|bytes| bytes < RAW_JOB_BYTES) {
            let limit =
                settings.record_bytes.map_or("the broker's default size".into(), |most| format!("{most} bytes"));
            let effect = match self.is_rejects() {
                true => "the copy of a larger record loses its value",
                false => "a larger job can only come through POST /v1/jobs, and cannot be replayed",
            };
            shortfalls.push(format!(
                "the topic {topic:?} takes records of up to {limit}, so {effect}; \
                 the largest jobs need max.message.bytes={JOB_BYTES}"
            ));
        }
        for (name, limit) in [("retention.ms", settings.retention_ms), ("retention.bytes", settings.retention_bytes)] {
            if self.is_rejects() && limit != Some(UNLIMITED) {
                let limit = limit.map_or(format!("the broker's {name}"), |limit| format!("{name}={limit}"));
                shortfalls.push(format!(
                    "the topic {topic:?} has {limit}, past which rejected records are deleted; set {name}={UNLIMITED}"
                ));
            }
        }
        shortfalls
    }
}

impl TopicSettings {
    fn given(&self) -> Vec<(&'static str, String)> {
        let all = [
            ("max.message.bytes", self.record_bytes),
            ("retention.ms", self.retention_ms),
            ("retention.bytes", self.retention_bytes),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name, value?.to_string()))).collect()
    }
}

/// The numbers of replicas to try, best first. A topic keeps its number for good, so there is none while the brokers'
/// default cannot be met, as in a cluster that is still starting.
fn replica_choices(default: Option<i32>, enough_brokers: impl Fn(i32) -> bool) -> Option<Vec<i32>> {
    enough_brokers(BROKERS_CHOICE).then(|| match default {
        Some(default) => (default..=default.max(REPLICAS)).rev().chain([BROKERS_CHOICE]).collect(),
        None if enough_brokers(REPLICAS + 1) => vec![BROKERS_CHOICE, REPLICAS],
        // One on each broker is no less than a default that they meet.
        None => (1..=REPLICAS).rev().chain([BROKERS_CHOICE]).collect(),
    })
}

/// The nearest to `wanted` that is `allowed`. A broker's policy does not tell its limits, so they are found by asking.
fn best_layout(
    replica_choices: &[i32],
    wanted: TopicSettings,
    mut allowed: impl FnMut(&Layout) -> Result<bool, Error>,
) -> Result<Option<Layout>, Error> {
    let usual = TopicSettings { record_bytes: Some(USUAL_BYTES), ..TopicSettings::default() };
    for &replicas in replica_choices {
        let mut allowed = |settings| allowed(&Layout { replicas, settings });
        for least in [wanted, usual, TopicSettings::default()] {
            if allowed(least)? {
                return Ok(Some(Layout { replicas, settings: raise(least, wanted, allowed)? }));
            }
        }
    }
    Ok(None)
}

/// Takes each of `settings`, which are allowed, as far towards `wanted` as it may go.
fn raise(
    mut settings: TopicSettings,
    wanted: TopicSettings,
    mut allowed: impl FnMut(TopicSettings) -> Result<bool, Error>,
) -> Result<TopicSettings, Error> {
    if let Some((least, most)) = settings.record_bytes.zip(wanted.record_bytes) {
        let fits = |bytes| allowed(TopicSettings { record_bytes: Some(bytes), ..settings });
        settings.record_bytes = Some(largest(least..=most, fits)?);
    }
    let any_size = TopicSettings { retention_bytes: wanted.retention_bytes, ..settings };
    if any_size != settings && allowed(any_size)? {
        settings = any_size;
    }
    let any_age = TopicSettings { retention_ms: wanted.retention_ms, ..settings };
    if any_age == settings || allowed(any_age)? {
        return Ok(any_age);
    }
    let keeping = |hours| TopicSettings { retention_ms: (hours > 0).then_some(hours * HOUR_MS), ..settings };
    largest(0..=LONGEST_HOURS, |hours| allowed(keeping(hours))).map(keeping)
}

/// The start of `range` is known to fit.
fn largest(range: RangeInclusive<i64>, mut fits: impl FnMut(i64) -> Result<bool, Error>) -> Result<i64, Error> {
    let (mut least, mut most) = range.into_inner();
    while least < most {
        let middle = most - (most - least) / 2;
        (least, most) = if fits(middle)? { (middle, most) } else { (least, middle - 1) };
    }
    Ok(least)
}

#[cfg(test)]
mod tests {
    use super::*;

    const WANTED: TopicSettings =
        TopicSettings { record_bytes: Some(REJECT_BYTES), retention_ms: Some(-1), retention_bytes: Some(-1) };

    fn best(allowed: impl Fn(i32, TopicSettings) -> bool) -> Option<(i32, TopicSettings)> {
        let choices = replica_choices(Some(1), |_| true)?;
        let layout = best_layout(&choices, WANTED, |layout| Ok(allowed(layout.replicas, layout.settings))).unwrap();
        layout.map(|layout| (layout.replicas, layout.settings))
    }

    #[test]
    fn a_topic_gets_three_replicas_or_one_on_each_broker() {
        for (brokers, replicas) in [(1, 1), (2, 2), (3, 3), (9, 3)] {
            assert_eq!(best(|asked, _| asked <= brokers), Some((replicas, WANTED)));
        }
        assert_eq!(best(|asked, _| asked == BROKERS_CHOICE), Some((BROKERS_CHOICE, WANTED)));
    }

    #[test]
    fn a_topic_never_gets_fewer_replicas_than_the_default() {
        let replicas = |brokers: i32, default: i32, told: bool| {
            let meant = |asked| if asked == BROKERS_CHOICE { default } else { asked };
            let choices = replica_choices(told.then_some(default), |asked| meant(asked) <= brokers)?;
            let layout = best_layout(&choices, WANTED, |layout| Ok(meant(layout.replicas) <= brokers)).unwrap();
            layout.map(|layout| meant(layout.replicas))
        };
        for told in [true, false] {
            let clusters = [(1, 3), (2, 3), (3, 3), (3, 5), (9, 5), (1, 1), (3, 1)];
            let made = clusters.map(|(brokers, default)| replicas(brokers, default, told));
            assert_eq!(made, [None, None, Some(3), None, Some(5), Some(1), Some(3)]);
        }
        assert_eq!(replicas(9, 1, true), Some(3));
    }

    #[test]
    fn a_policy_lowers_only_what_it_caps_and_only_to_its_cap() {
        let (bytes, month) = (Some(2_097_164), Some(30 * 24 * HOUR_MS));
        let small = TopicSettings { record_bytes: bytes, ..WANTED };
        assert_eq!(best(|replicas, asked| replicas == 3 && asked.record_bytes <= bytes), Some((3, small)));
        let brief = best(|_, asked| asked.retention_ms != Some(UNLIMITED) && asked.retention_ms <= month);
        assert_eq!(brief, Some((3, TopicSettings { retention_ms: month, ..WANTED })));
        assert_eq!(best(|_, asked| asked == TopicSettings::default()), Some((3, TopicSettings::default())));
        assert_eq!(best(|_, _| false), None);
    }
}
