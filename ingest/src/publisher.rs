//! Where `send` and `replay` put jobs: the jobs topic, or the HTTP intake.

use std::time::Duration;

use centrifuge_cluster::tls;
use centrifuge_schemas::form::{JsonForm, Record, raw_headers};
use centrifuge_schemas::{Job, JobId, Name, Timestamp, parse};
use futures_util::future::join_all;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::FutureRecord;
use reqwest::{StatusCode, Url};

use crate::intake::{Accepted, Problem};
use crate::kafka::{Producer, blocking, is_too_large};
use crate::{Error, KafkaOptions};

/// Longer than the intake takes to give up on a batch.
const INTAKE_TIMEOUT: Duration = Duration::from_secs(120);
/// May 2014. The in-memory broker answers with a made-up time before it.
const EARLIEST_APPEND_TIME: i64 = 1_400_000_000_000;

pub struct Publisher(Target);

enum Target {
    Kafka { producer: Box<Producer>, topic: Name },
    Intake(Intake),
}

/// What became of one job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// Acknowledged, and known from now on by this id.
    Published(JobId),
    /// This job will not be taken; others may.
    Refused(String),
    /// Not taken, only because another job of the batch was refused.
    Withheld,
    /// Nothing more can be published.
    Failed(String),
}

impl Publisher {
    /// Fails unless Kafka answers and has the jobs topic, which is created if the options allow it.
    pub async fn kafka(options: &KafkaOptions) -> Result<Self, Error> {
        let (options, producer) = (options.clone(), Producer::new(options.clone(), true));
        blocking(move || {
            options.jobs().ensure(|topic| producer.has_topic(topic))?;
            Ok(Self(Target::Kafka { producer: Box::new(producer), topic: options.topic.into() }))
        })
        .await
    }

    /// `base_url` is the API's, such as `http://127.0.0.1:7070`. `certificates` are those of `api.tls_cert`.
    pub fn intake(base_url: &str, token: Option<&str>, certificates: &[Vec<u8>]) -> Result<Self, Error> {
        let url = parse::endpoint(&format!("{}/v1/jobs", base_url.trim_end_matches('/')));
        let url = url.map_err(|cause| Error(format!("the API's address: {cause}")))?;
        let mut client = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        if url.scheme() == "http" {
            // Plain HTTP must work on a machine that has no CA certificates.
            client = client.tls_certs_only([]);
        } else {
            client = client.tls_backend_preconfigured(tls::api_client(certificates).map_err(Error)?);
        }
        let client = client.connect_timeout(Duration::from_secs(10)).timeout(INTAKE_TIMEOUT).build();
        let client = client.map_err(|error| Error(format!("cannot make an HTTP client: {}", root_cause(&error))))?;
        Ok(Self(Target::Intake(Intake { client, url, token: token.map(str::to_owned) })))
    }

    /// One outcome for each job of a batch, in order.
    pub(crate) async fn publish(&self, jobs: &[Job]) -> Vec<Outcome> {
        match &self.0 {
            Target::Kafka { producer, topic } => join_all(jobs.iter().map(|job| produce(producer, topic, job))).await,
            Target::Intake(intake) => {
                intake.post(jobs).await.unwrap_or_else(|cause| vec![Outcome::Failed(cause); jobs.len()])
            }
        }
    }
}

/// The record has no key, so that one source's jobs spread over the partitions.
async fn produce(producer: &Producer, topic: &Name, job: &Job) -> Outcome {
    let (headers, sent_at) = (raw_headers(job), Timestamp::now().as_micros() / 1000);
    let record = || {
        let add = |all: OwnedHeaders, (key, value): &(String, _)| {
            all.insert(Header { key, value: Some(AsRef::<[u8]>::as_ref(value)) })
        };
        let headers = headers.iter().fold(OwnedHeaders::new_with_capacity(headers.len()), add);
        FutureRecord::to(topic).payload(&job.payload[..]).timestamp(sent_at).headers(headers)
    };
    match producer.send(record).await {
        Ok(delivery) => {
            // The job's id follows from the record as the consumer will read it.
            let headers: Vec<_> = headers.iter().map(|(name, value)| (name.as_bytes(), Some(&**value))).collect();
            let timestamp = delivery.timestamp.to_millis().filter(|at| *at > EARLIEST_APPEND_TIME).unwrap_or(sent_at);
            let (partition, offset, value) = (delivery.partition, delivery.offset, Some(&job.payload[..]));
            Outcome::Published(
                Record { topic, partition, offset, timestamp, key: None, value, headers: &headers }.job_id(),
            )
        }
        Err(error) if is_too_large(&error) => Outcome::Refused(format!(
            "Kafka refuses it as too large (its body has {} bytes); raise max.message.bytes of the topic {topic:?}",
            job.payload.len()
        )),
        Err(error) => {
            let cause = producer.context().explain(&error);
            match error.rdkafka_error_code() {
                Some(RDKafkaErrorCode::InvalidRecord) => Outcome::Refused(format!("Kafka refuses it: {cause}")),
                _ => Outcome::Failed(format!("cannot publish to the Kafka topic {topic:?}: {cause}")),
            }
        }
    }
}

struct Intake {
    client: reqwest::Client,
    url: Url,
    token: Option<String>,
}

impl Intake {
    async fn post(&self, jobs: &[Job]) -> Result<Vec<Outcome>, String> {
        let origin = self.url.origin().ascii_serialization();
        let body = serde_json::to_vec(&jobs.iter().map(JsonForm::base64).collect::<Vec<_>>());
        let mut request = self.client.post(self.url.clone()).header("content-type", "application/json");
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        let unreachable = |error: reqwest::Error| {
            if let Some(words) = tls::explain(&error, tls::API_SETTING) {
                return format!("cannot reach Centrifuge at {origin}: {words}");
            }
            let cause = root_cause(&error.without_url());
            format!("cannot reach Centrifuge at {origin}: {cause}; is `centrifuge run` or `centrifuge ingest` running?")
        };
        let response = request.body(body.map_err(|error| error.to_string())?).send().await.map_err(unreachable)?;
        let (status, reply) = (response.status(), response.bytes().await.map_err(unreachable)?);
        if status == StatusCode::ACCEPTED
            && let Ok(Accepted { ids }) = serde_json::from_slice(&reply)
            && ids.len() == jobs.len()
        {
            return Ok(ids.into_iter().map(Outcome::Published).collect());
        }
        let Ok(problem) = serde_json::from_slice::<Problem>(&reply) else {
            return Err(format!("{origin} answered {status}, not as Centrifuge's intake does"));
        };
        let outcome = |number| match problem.errors.iter().find(|invalid| invalid.job == number) {
            Some(invalid) => Outcome::Refused(invalid.detail.clone()),
            None => Outcome::Withheld,
        };
        let outcomes: Vec<_> = (1..=jobs.len()).map(outcome).collect();
        if outcomes.iter().all(|outcome| *outcome == Outcome::Withheld) {
            return Err(format!("{origin} answered {status}: {}", problem.detail));
        }
        Ok(outcomes)
    }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
