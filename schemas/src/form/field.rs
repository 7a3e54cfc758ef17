//! The fields of a job, however their names are spelled.

use crate::parse::{Invalid, nearest, quoted};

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
    Payload "payload",
    PayloadText "payload_text",
    PayloadBase64 "payload_base64",
    Method "method",
    Headers "headers",
    Encoding "encoding",
    IdempotencyKey "idempotency_key",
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
const ELSEWHERE: &[(&str, Field)] = &[
    ("url", Field::Endpoint),
    ("uri", Field::Endpoint),
    ("body", Field::Payload),
    ("data", Field::Payload),
    ("tenant", Field::Source),
    ("id", Field::IdempotencyKey),
    ("key", Field::IdempotencyKey),
    ("contenttype", Field::Headers),
    ("retries", Field::MaxAttempts),
    ("maxretries", Field::MaxAttempts),
    ("ttl", Field::ExpireAfter),
];

fn letters(name: &str) -> impl Iterator<Item = u8> {
    name.bytes().filter(|byte| !matches!(byte, b'_' | b'-')).map(|byte| byte.to_ascii_lowercase())
}

impl Field {
    /// The field that an unknown name probably means.
    pub fn meant_by(name: &str) -> Option<Self> {
        let elsewhere = ELSEWHERE.iter().find(|(other, _)| letters(other).eq(letters(name))).map(|(_, field)| *field);
        elsewhere.or_else(|| Self::named(nearest(name, Self::ALL.iter().map(|field| field.name()))?))
    }

    pub fn unknown(name: &str) -> Invalid {
        Invalid(match Self::meant_by(name) {
            Some(field) => format!("unknown field {}; did you mean \"{}\"?", quoted(name), field.name()),
            None => format!("unknown field {}; the event itself belongs in \"payload\"", quoted(name)),
        })
    }
}
