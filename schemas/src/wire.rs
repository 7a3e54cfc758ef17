//! Jobs and transitions as protobuf, for the RPC and for a JobDB.

use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, HeaderValue};

use crate::order::{Arrival, Order, Position};
use crate::{
    Destination, Encoding, Job, JobId, Origin, Overrides, QueueKey, Reason, State, StoredJob, Submission, Timestamp,
    TraceContext, Transition,
};

pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/centrifuge.v1.rs"));
}

#[derive(Debug, thiserror::Error)]
#[error("an encoded job has an invalid {0}")]
pub struct Malformed(&'static str);

fn micros(duration: Duration) -> u64 {
    u64::try_from(duration.as_micros()).unwrap_or(u64::MAX)
}

fn job_id(bytes: &[u8]) -> Result<JobId, Malformed> {
    bytes.try_into().map_err(|_| Malformed("id"))
}

impl From<&Order> for proto::Order {
    fn from(order: &Order) -> Self {
        Self { key: order.key.to_string(), sequence: order.sequence }
    }
}

impl proto::Order {
    pub fn at(self, position: Option<proto::Position>) -> Box<Order> {
        let arrival = position.map_or(Arrival::Unknown, Into::into);
        Box::new(Order { key: self.key.into(), sequence: self.sequence, arrival })
    }
}

impl From<Position> for proto::Position {
    fn from(Position { stream, offset }: Position) -> Self {
        Self { stream, offset }
    }
}

impl From<proto::Position> for Arrival {
    fn from(proto::Position { stream, offset }: proto::Position) -> Self {
        Self::Stream(Position { stream, offset })
    }
}

impl From<&Job> for proto::Spec {
    fn from(job: &Job) -> Self {
        let header = |(name, value): &(HeaderName, HeaderValue)| proto::Header {
            name: name.as_str().to_owned(),
            value: value.as_bytes().to_vec(),
        };
        Self {
            endpoint: job.endpoint.clone(),
            method: job.method.as_ref().map(ToString::to_string),
            headers: job.headers.iter().map(header).collect(),
            gzip: job.encoding == Some(Encoding::Gzip),
            traceparent: job.trace.map(|trace| trace.to_string()),
            replay_of: job.replay_of.map(|id| id.as_bytes().to_vec()),
            timeout: job.overrides.timeout.map(micros),
            backoff_min: job.overrides.backoff_min.map(micros),
            backoff_max: job.overrides.backoff_max.map(micros),
            backoff_coefficient: job.overrides.backoff_coefficient,
            expire_after: job.overrides.expire_after.map(micros),
            max_attempts: job.overrides.max_attempts,
            event_type: job.event_type.as_deref().map(str::to_owned),
            order: job.order.as_deref().map(Into::into),
            origin: job.origin.as_ref().map(|origin| proto::Origin {
                topic: origin.topic.to_string(),
                partition: origin.partition,
                offset: origin.offset,
            }),
        }
    }
}

impl proto::Spec {
    /// Fills in the fields of `job` that a spec holds.
    pub fn complete(self, job: Job) -> Result<Job, Malformed> {
        let header = |header: proto::Header| {
            let name = HeaderName::try_from(header.name).map_err(|_| Malformed("header name"))?;
            Ok((name, HeaderValue::try_from(header.value).map_err(|_| Malformed("header value"))?))
        };
        let origin = |o: proto::Origin| Origin { topic: o.topic.into(), partition: o.partition, offset: o.offset };
        Ok(Job {
            endpoint: self.endpoint,
            method: self.method.map(|method| method.parse()).transpose().map_err(|_| Malformed("method"))?,
            headers: self.headers.into_iter().map(header).collect::<Result<_, Malformed>>()?,
            encoding: self.gzip.then_some(Encoding::Gzip),
            trace: self.traceparent.as_deref().and_then(TraceContext::parse),
            replay_of: self.replay_of.as_deref().map(job_id).transpose()?,
            overrides: Overrides {
                timeout: self.timeout.map(Duration::from_micros),
                backoff_min: self.backoff_min.map(Duration::from_micros),
                backoff_max: self.backoff_max.map(Duration::from_micros),
                backoff_coefficient: self.backoff_coefficient,
                expire_after: self.expire_after.map(Duration::from_micros),
                max_attempts: self.max_attempts,
            },
            origin: self.origin.map(origin),
            event_type: self.event_type.map(Into::into),
            order: self.order.map(|order| order.at(None)),
            ..job
        })
    }
}

impl From<&Transition> for proto::Transition {
    /// `detail` is absent when it would be empty.
    fn from(step: &Transition) -> Self {
        let detail = proto::Detail {
            error: step.error.clone(),
            excerpt: step.excerpt.clone(),
            reason: step.reason.map(|reason| reason.code().into()),
            retry_at: step.retry_at.map(Timestamp::as_micros),
            not_before: step.not_before.map(Timestamp::as_micros),
            traced: step.traced,
        };
        Self {
            state: step.state.code().into(),
            at: step.at.as_micros(),
            attempt: step.attempt,
            status: step.status.map(u32::from),
            detail: (detail != proto::Detail::default()).then_some(detail),
        }
    }
}

impl TryFrom<proto::Transition> for Transition {
    type Error = Malformed;

    fn try_from(step: proto::Transition) -> Result<Self, Malformed> {
        let detail = step.detail.unwrap_or_default();
        let reason = |code: u32| u8::try_from(code).ok().and_then(Reason::from_code).ok_or(Malformed("reason"));
        Ok(Self {
            state: u8::try_from(step.state).ok().and_then(State::from_code).ok_or(Malformed("state"))?,
            at: Timestamp::from_micros(step.at),
            attempt: step.attempt,
            status: step.status.map(u16::try_from).transpose().map_err(|_| Malformed("status"))?,
            error: detail.error,
            excerpt: detail.excerpt,
            reason: detail.reason.map(reason).transpose()?,
            retry_at: detail.retry_at.map(Timestamp::from_micros),
            not_before: detail.not_before.map(Timestamp::from_micros),
            traced: detail.traced,
        })
    }
}

impl From<&Job> for proto::Job {
    fn from(job: &Job) -> Self {
        Self {
            id: job.id.as_bytes().to_vec(),
            source: job.queue.source.to_string(),
            destination: job.queue.destination.name().to_string(),
            named: job.queue.destination.is_named(),
            idempotency_key: job.idempotency_key.clone(),
            spec: Some(job.into()),
            payload: job.payload.to_vec(),
            ..Self::default()
        }
    }
}

impl TryFrom<proto::Job> for Job {
    type Error = Malformed;

    fn try_from(encoded: proto::Job) -> Result<Self, Malformed> {
        let destination = Destination::new(encoded.destination.into(), encoded.named);
        let queue = QueueKey { source: encoded.source.into(), destination };
        let mut job = Job::new(job_id(&encoded.id)?, queue, encoded.payload.into());
        job.idempotency_key = encoded.idempotency_key;
        let mut job = encoded.spec.unwrap_or_default().complete(job)?;
        if let Some(order) = &mut job.order {
            let drain = encoded.drained_from.map(|jobdb| Arrival::Drain(jobdb.into()));
            order.arrival = drain.or(encoded.position.map(Into::into)).unwrap_or_default();
        }
        Ok(job)
    }
}

impl From<&Submission> for proto::Job {
    fn from(submission: &Submission) -> Self {
        let mut encoded = Self::from(&**submission.job());
        match submission.job().order.as_ref().map(|order| &order.arrival) {
            Some(Arrival::Stream(position)) => encoded.position = Some((*position).into()),
            Some(Arrival::Drain(jobdb)) => encoded.drained_from = Some(jobdb.to_string()),
            Some(Arrival::Unknown) | None => {}
        }
        if let Submission::Moved(stored) = submission {
            encoded.created_at = stored.created_at.as_micros();
            encoded.expire_at = stored.expire_at.as_micros();
            encoded.history = stored.history.iter().map(Into::into).collect();
        }
        encoded
    }
}

impl TryFrom<proto::Job> for Submission {
    type Error = Malformed;

    fn try_from(mut encoded: proto::Job) -> Result<Self, Malformed> {
        let (created_at, expire_at, history) = (encoded.created_at, encoded.expire_at, take(&mut encoded.history));
        let job = Arc::new(encoded.try_into()?);
        if history.is_empty() {
            return Ok(Self::New(job));
        }
        Ok(Self::Moved(Arc::new(StoredJob {
            job,
            created_at: Timestamp::from_micros(created_at),
            expire_at: Timestamp::from_micros(expire_at),
            history: history.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?,
        })))
    }
}
