//! The fields of a job, however their names are spelled.

use std::borrow::Cow;

use crate::parse::{Invalid, duration_text, nearest, quoted};
use crate::{Encoding, Job};

macro_rules! fields {
    ($($variant:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Field { $($variant,)* }

        impl Field {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Any letter case will do, with `_`, `-` or neither between the words.
            pub fn named(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => Self::ALL.iter().copied().find(|field| letters(field.name()).eq(letters(name))),
                }
            }
        }
    };
}

fields! {
    Source "source",
    Destination "destination",
    Endpoint "endpoint",
    Type "type",
    Payload "payload",
    PayloadText "payload_text",
    PayloadBase64 "payload_base64",
    Method "method",
    Headers "headers",
    Encoding "encoding",
    IdempotencyKey "idempotency_key",
    OrderKey "order_key",
    Traceparent "traceparent",
    Tracestate "tracestate",
    ReplayOf "replay_of",
    Timeout "timeout",
    BackoffMin "backoff_min",
    BackoffMax "backoff_max",
    BackoffCoefficient "backoff_coefficient",
    ExpireAfter "expire_after",
    MaxAttempts "max_attempts",
}

/// What other systems call these fields. They are suggested, never assumed.
const SYNONYMS: &[(&str, Field)] = &[
    ("url", Field::Endpoint),
    ("uri", Field::Endpoint),
    ("body", Field::Payload),
    ("data", Field::Payload),
    ("event", Field::Type),
    ("eventtype", Field::Type),
    ("tenant", Field::Source),
    ("id", Field::IdempotencyKey),
    ("key", Field::IdempotencyKey),
    ("orderingkey", Field::OrderKey),
    ("partitionkey", Field::OrderKey),
    ("messagegroupid", Field::OrderKey),
    ("contenttype", Field::Headers),
    ("retries", Field::MaxAttempts),
    ("maxretries", Field::MaxAttempts),
    ("ttl", Field::ExpireAfter),
];

fn letters(name: &str) -> impl Iterator<Item = u8> {
    name.bytes().filter(|byte| !matches!(byte, b'_' | b'-')).map(|byte| byte.to_ascii_lowercase())
}

impl Field {
    /// Its value as text, if the job has it and it is not the body or the headers.
    pub fn text_in(self, job: &Job) -> Option<Cow<'_, str>> {
        let (overrides, destination) = (&job.overrides, &job.queue.destination);
        Some(match self {
            Self::Payload | Self::PayloadText | Self::PayloadBase64 | Self::Headers => return None,
            // It is among the headers.
            Self::Tracestate => return None,
            Self::Source => Cow::Borrowed(&job.queue.source),
            Self::Destination => Cow::Borrowed(destination.is_named().then_some(destination.name())?),
            Self::Endpoint => job.endpoint.as_deref()?.into(),
            Self::Type => job.event_type.as_deref()?.into(),
            Self::Method => job.method.as_ref()?.as_str().into(),
            Self::Encoding => job.encoding.map(|Encoding::Gzip| "gzip")?.into(),
            Self::IdempotencyKey => job.idempotency_key.as_deref()?.into(),
            Self::OrderKey => Cow::Borrowed(job.order_key()?),
            Self::Traceparent => job.trace?.to_string().into(),
            Self::ReplayOf => job.replay_of?.to_string().into(),
            Self::Timeout => duration_text(overrides.timeout?).into(),
            Self::BackoffMin => duration_text(overrides.backoff_min?).into(),
            Self::BackoffMax => duration_text(overrides.backoff_max?).into(),
            Self::BackoffCoefficient => overrides.backoff_coefficient?.to_string().into(),
            Self::ExpireAfter => duration_text(overrides.expire_after?).into(),
            Self::MaxAttempts => overrides.max_attempts?.to_string().into(),
        })
    }

    /// The field that an unknown name probably means.
    pub fn meant_by(name: &str) -> Option<Self> {
        let synonym = SYNONYMS.iter().find(|(other, _)| letters(other).eq(letters(name))).map(|(_, field)| *field);
        synonym.or_else(|| Self::named(nearest(name, Self::ALL.iter().map(|field| field.name()))?))
    }

    pub fn unknown(name: &str) -> Invalid {
        Invalid(match Self::meant_by(name) {
            Some(field) => format!("unknown field {}; did you mean \"{}\"?", quoted(name), field.name()),
            None => format!("unknown field {}; the event itself belongs in \"payload\"", quoted(name)),
        })
    }
}
