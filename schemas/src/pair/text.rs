//! A pair's settings: as they were written, which is what the catalog encrypts, and checked.

use std::collections::BTreeMap;
use std::time::Duration;

use http::{HeaderName, HeaderValue, Method};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::TypePattern;
use crate::destination::{
    self, Count, EndpointScope, Factor, HttpMethod, RateLimit, SigningKey, Span, Status, UrlText, check_overrides,
};
use crate::keys::{self, Result, at, ensure};
use crate::limits::{PAIR_HEADER_BYTES, PAIR_HEADERS, PAIR_SECRETS, PAIR_TYPES};
use crate::mask::{self, MASK};
use crate::settings::{Endpoints, Rate};
use crate::{Overrides, Timestamp, parsed_types};

/// It holds secrets, so it is not `Debug`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PairText {
    pub keys: Map<String, Value>,
    /// The limits that a source has set for itself on a shared destination. They hold beside the operator's.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub lowered: Map<String, Value>,
    /// Signing secrets that a rotation has replaced, each with the end of its grace.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub former_secrets: Vec<(String, Timestamp)>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct PairKeys {
    url: Option<UrlText>,
    pub types: Vec<Pattern>,
    pub disabled: Option<Flag>,
    method: Option<HttpMethod>,
    headers: BTreeMap<String, String>,
    signing_secrets: Vec<SigningKey>,
    endpoints: Option<EndpointScope>,
    rate_limit: Option<RateLimit>,
    max_concurrency: Option<Count>,
    timeout: Option<Span>,
    backoff_min: Option<Span>,
    backoff_max: Option<Span>,
    backoff_coefficient: Option<Factor>,
    expire_after: Option<Span>,
    max_attempts: Option<Count>,
    retry_statuses: Option<Vec<Status>>,
    discard_statuses: Option<Vec<Status>>,
}

parsed_types! {
    pub(super) Pattern(TypePattern) = TypePattern::parse;
    pub(super) Flag(bool) = |text| text.to_lowercase().parse().map_err(|_| "it is true or false");
}

/// What is not given comes from the config; see [`crate::Target`].
#[derive(Clone, Default, PartialEq, derive_more::Debug)]
#[debug("PairSettings")]
pub struct PairSettings {
    pub url: Option<String>,
    pub method: Option<Method>,
    pub headers: Box<[(HeaderName, HeaderValue)]>,
    /// Decoded, each with when it stops signing.
    pub signing_keys: Box<[(Vec<u8>, Timestamp)]>,
    pub endpoints: Option<Endpoints>,
    pub rate: Option<Rate>,
    pub lowered_rate: Option<Rate>,
    /// The lower of the operator's and the source's.
    pub max_concurrency: Option<u32>,
    pub overrides: Overrides,
    pub retry_statuses: Option<Box<[u16]>>,
    pub discard_statuses: Option<Box<[u16]>>,
}

impl PairKeys {
    pub fn read(keys: Map<String, Value>) -> Result<Self> {
        let keys: Self = keys::read(keys.into())?;
        at_most("types", keys.types.len(), PAIR_TYPES).map(|()| keys)
    }

    pub fn validate(self) -> Result<PairSettings> {
        at_most("headers", self.headers.len(), PAIR_HEADERS)?;
        at_most("signing_secrets", self.signing_secrets.len(), PAIR_SECRETS)?;
        let bytes: usize = self.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        let cause = format_args!("they have {bytes} bytes; the limit for a pair is {PAIR_HEADER_BYTES}");
        ensure(bytes <= PAIR_HEADER_BYTES, "headers", cause)?;
        let overrides = Overrides {
            timeout: self.timeout.map(|span| span.0),
            backoff_min: self.backoff_min.map(|span| span.0),
            backoff_max: self.backoff_max.map(|span| span.0),
            backoff_coefficient: self.backoff_coefficient.map(|factor| factor.0),
            expire_after: self.expire_after.map(|span| span.0),
            max_attempts: self.max_attempts.map(|count| count.0),
        };
        check_overrides(&overrides)?;
        let [retry_statuses, discard_statuses] = [self.retry_statuses, self.discard_statuses].map(statuses);
        destination::check_statuses(retry_statuses.as_deref(), discard_statuses.as_deref())?;
        let headers = destination::headers(&self.headers)?;
        Ok(PairSettings {
            url: self.url.map(|url| url.0),
            method: self.method.map(|method| method.0),
            headers: headers.iter().map(|(name, value)| (name.clone(), value.clone())).collect(),
            signing_keys: self.signing_secrets.into_iter().map(|key| (key.0, Timestamp::NEVER)).collect(),
            endpoints: self.endpoints.map(|scope| scope.0),
            rate: self.rate_limit.map(|limit| limit.0),
            lowered_rate: None,
            max_concurrency: self.max_concurrency.map(|count| count.0),
            overrides,
            retry_statuses,
            discard_statuses,
        })
    }
}

fn at_most(key: &str, count: usize, limit: usize) -> Result<()> {
    ensure(count <= limit, key, format_args!("there are {count}; the limit for a pair is {limit}"))
}

fn statuses(list: Option<Vec<Status>>) -> Option<Box<[u16]>> {
    let mut list: Vec<u16> = list?.into_iter().map(|status| status.0).collect();
    list.sort_unstable();
    list.dedup();
    Some(list.into())
}

impl PairText {
    pub fn validate(self) -> Result<PairSettings> {
        let mut settings = PairKeys::read(self.keys)?.validate()?;
        if !self.lowered.is_empty() {
            let lowered = PairKeys::read(self.lowered)?.validate()?;
            settings.lowered_rate = lowered.rate;
            settings.max_concurrency = settings.max_concurrency.into_iter().chain(lowered.max_concurrency).min();
        }
        let mut keys = settings.signing_keys.into_vec();
        for (secret, until) in self.former_secrets {
            keys.push((destination::signing_key(&secret).map_err(at("signing_secrets"))?, until));
        }
        Ok(PairSettings { signing_keys: keys.into(), ..settings })
    }

    /// The keys as a reply shows them: without a secret, a header's value, or what may be a credential in the URL.
    pub fn shown(&self) -> Map<String, Value> {
        let mut shown = self.keys.clone();
        shown.extend(self.lowered.clone());
        for (key, value) in &mut shown {
            match (key.as_str(), value) {
                ("url", Value::String(url)) => *url = mask::url(url),
                ("headers", Value::Object(headers)) => headers.values_mut().for_each(|value| *value = MASK.into()),
                ("signing_secrets", secrets) => *secrets = vec![MASK; secrets.as_array().map_or(1, Vec::len)].into(),
                _ => {}
            }
        }
        shown
    }

    /// The secrets that sign now go on for `grace`. Earlier ones do not outlast them, so a grace of zero revokes all.
    pub fn rotate(&mut self, secret: &str, grace: Duration, now: Timestamp) {
        let replaced = self.keys.insert("signing_secrets".to_owned(), vec![secret].into());
        let replaced = replaced.iter().filter_map(Value::as_array).flatten().filter_map(Value::as_str);
        let mut former: Vec<_> = replaced.map(|secret| (secret.to_owned(), Timestamp::NEVER)).collect();
        former.append(&mut self.former_secrets);
        former.iter_mut().for_each(|(_, until)| *until = (*until).min(now + grace));
        former.retain(|(_, until)| *until > now);
        former.truncate(PAIR_SECRETS);
        self.former_secrets = former;
    }
}
