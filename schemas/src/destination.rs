//! The keys of `[delivery]` and of a destination as they are written, and their validation into [`crate::settings`].
//! [`crate::keys::read`] fills them.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use http::header::AUTHORIZATION;
use http::{HeaderMap, Method};
use ipnet::IpNet;
use serde::Deserialize;

use crate::batch::Batch;
use crate::credentials::{OAuth2, ProxyText};
use crate::keys::{KeyError, at, ensure, join};
use crate::limits::{self, NAME_BYTES};
use crate::parse::{self, duration_text};
use crate::settings::{Delivery, DestinationSettings, Endpoints, Limits, Rate};
use crate::{Name, Overrides, parsed_types};

/// Timers are no finer than this.
const SHORTEST: Duration = Duration::from_millis(1);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DeliveryKeys {
    timeout: Option<Span>,
    backoff_min: Option<Span>,
    backoff_max: Option<Span>,
    backoff_coefficient: Option<Factor>,
    expire_after: Option<Span>,
    max_attempts: Option<Count>,
    retry_statuses: Option<Vec<Status>>,
    discard_statuses: Option<Vec<Status>>,
    allow_networks: Option<Vec<Network>>,
    ca_file: Option<String>,
    proxy: Option<ProxyText>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DestinationKeys {
    url: Option<UrlText>,
    method: Option<HttpMethod>,
    headers: BTreeMap<String, String>,
    source_headers: Vec<HeaderText>,
    signing_secrets: Vec<SigningKey>,
    endpoints: Option<EndpointScope>,
    rate_limit: Option<RateLimit>,
    rate_limit_per_source: Option<RateLimit>,
    max_concurrency: Option<Count>,
    sources: BTreeMap<String, SourceKeys>,
    batch: Option<Batch>,
    oauth2: Option<OAuth2>,
    /// The command reads these files.
    pub client_cert: Option<String>,
    pub client_key: Option<String>,
    #[serde(rename = "..")]
    delivery: DeliveryKeys,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct SourceKeys {
    rate_limit: Option<RateLimit>,
}

parsed_types! {
    pub Span(Duration) = parse::duration;
    pub(crate) Factor(f64) = |text| text.parse().map_err(|_| format!("{text:?} is not a number such as 2.0"));
    pub Count(u32) = parse::whole(1..=u32::MAX.into());
    pub(crate) Status(u16) = parse::whole(300..=599);
    pub Network(IpNet) = network;
    /// A URL that is checked, and kept as it was written.
    pub UrlText(String) = |text| parse::endpoint(text).map(|_| text.to_owned());
    pub(crate) HttpMethod(Method) = parse::method;
    pub(crate) SigningKey(Vec<u8>) = signing_key;
    pub(crate) EndpointScope(Endpoints) = endpoints;
    pub(crate) RateLimit(Rate) = parse::rate;
    HeaderText(String) = |name| parse::header(name, "").map(|_| name.to_owned());
}

/// Gives the DER certificates of the file that `ca_file` names. A caller that may not read files refuses.
pub type ReadRoots<'a> = &'a mut dyn FnMut(&str) -> Result<Vec<Vec<u8>>, String>;

impl DeliveryKeys {
    /// What is not given comes from `inherited`.
    pub fn validate(self, inherited: &Delivery, read_roots: ReadRoots) -> Result<Delivery, KeyError> {
        let (retry_statuses, discard_statuses) = self.statuses(inherited)?;
        let overrides = Overrides {
            timeout: self.timeout.map(|span| span.0),
            backoff_min: self.backoff_min.map(|span| span.0),
            backoff_max: self.backoff_max.map(|span| span.0),
            backoff_coefficient: self.backoff_coefficient.map(|factor| factor.0),
            expire_after: self.expire_after.map(|span| span.0),
            max_attempts: self.max_attempts.map(|count| count.0),
        };
        check_overrides(&overrides)?;
        let networks = self.allow_networks.map(|networks| networks.into_iter().map(|network| network.0).collect());
        let roots = self.ca_file.as_deref().map(read_roots).transpose().map_err(at("ca_file"))?;
        Ok(Delivery {
            timing: inherited.timing.with(&overrides),
            retry_statuses,
            discard_statuses,
            allow_networks: networks.unwrap_or_else(|| inherited.allow_networks.clone()),
            extra_roots: roots.unwrap_or_else(|| inherited.extra_roots.clone()),
            proxy: self.proxy.map_or_else(|| inherited.proxy.clone(), |proxy| proxy.0),
        })
    }

    /// The statuses to retry and to discard. What a destination says of a status wins over what it inherits.
    fn statuses(&self, inherited: &Delivery) -> Result<(Vec<u16>, Vec<u16>), KeyError> {
        let [retry, discard]: [Option<Vec<u16>>; 2] = [&self.retry_statuses, &self.discard_statuses]
            .map(|list| list.as_ref().map(|list| list.iter().map(|status| status.0).collect()));
        let has = |list: &Option<Vec<u16>>, status: &u16| list.as_ref().is_some_and(|list| list.contains(status));
        check_statuses(retry.as_deref(), discard.as_deref())?;
        let without = |list: &[u16], other| list.iter().copied().filter(|status| !has(other, status)).collect();
        Ok((
            retry.clone().unwrap_or_else(|| without(&inherited.retry_statuses, &discard)),
            discard.clone().unwrap_or_else(|| without(&inherited.discard_statuses, &retry)),
        ))
    }
}

impl DestinationKeys {
    /// `inherited` is `[delivery]`.
    pub fn validate(self, inherited: &Delivery, read_roots: ReadRoots) -> Result<DestinationSettings, KeyError> {
        let settings = DestinationSettings {
            url: self.url.map(|url| url.0),
            method: self.method.map(|method| method.0),
            headers: headers(&self.headers)?,
            signing_keys: self.signing_secrets.into_iter().map(|key| key.0).collect(),
            endpoints: self.endpoints.map(|scope| scope.0),
            source_headers: self.source_headers.into_iter().map(|name| name.0).collect(),
            limits: Limits {
                rate: self.rate_limit.map(|limit| limit.0),
                rate_per_source: self.rate_limit_per_source.map(|limit| limit.0),
                source_rates: source_rates(self.sources)?,
                max_concurrency: self.max_concurrency.map(|count| count.0),
            },
            batch: self.batch.map(Into::into),
            oauth2: self.oauth2,
            identity: None,
            delivery: self.delivery.validate(inherited, read_roots)?,
        };
        settings.batch.iter().try_for_each(|batch| batch.validate()).map_err(|error| error.within("batch"))?;
        if let Some(oauth2) = &settings.oauth2 {
            oauth2.validate().map_err(|error| error.within("oauth2"))?;
            let cause = "it is required with oauth2, or any job could have the token sent to its own endpoint";
            ensure(settings.url.is_some(), "url", cause)?;
            let cause = "oauth2 sets this header; give only one of the two";
            ensure(!settings.headers.contains_key(AUTHORIZATION), "headers.Authorization", cause)?;
            let cause = "it is required, unless the destination has a client_cert";
            ensure(oauth2.client_secret.is_some() || self.client_cert.is_some(), "oauth2.client_secret", cause)?;
        }
        let is_https = |url: &str| url.get(..6).is_some_and(|scheme| scheme.eq_ignore_ascii_case("https:"));
        let cause = "with client_cert it is required, and must start with https://";
        ensure(self.client_cert.is_none() || settings.url.as_deref().is_some_and(is_https), "url", cause)?;
        if settings.url.is_none() {
            let cause =
                "it is required with headers or signing_secrets, or any job could have them sent to its own endpoint";
            ensure(settings.headers.is_empty() && settings.signing_keys.is_empty(), "url", cause)?;
            let cause = "it is required with endpoints, which says how far from it a job may go";
            ensure(settings.endpoints.is_none(), "url", cause)?;
            let cause = "it is required with source_headers, or any job could have them sent to its own endpoint";
            ensure(settings.source_headers.is_empty(), "url", cause)?;
        }
        Ok(settings)
    }
}

pub(crate) fn check_statuses(retry: Option<&[u16]>, discard: Option<&[u16]>) -> Result<(), KeyError> {
    match retry.unwrap_or_default().iter().find(|status| discard.unwrap_or_default().contains(status)) {
        Some(status) => Err(KeyError::new("discard_statuses", format!("{status} is in retry_statuses too"))),
        None => Ok(()),
    }
}

/// Checks the bounds of the settings that a job may bring too.
pub fn check_overrides(overrides: &Overrides) -> Result<(), KeyError> {
    let Overrides { timeout, backoff_min, backoff_max, backoff_coefficient, expire_after, max_attempts } = *overrides;
    let durations = [
        ("timeout", timeout),
        ("backoff_min", backoff_min),
        ("backoff_max", backoff_max),
        ("expire_after", expire_after),
    ];
    if let Some((name, _)) = durations.iter().find(|(_, value)| value.is_some_and(|value| value < SHORTEST)) {
        return Err(KeyError::new(name, format!("must be at least {}", duration_text(SHORTEST))));
    }
    if timeout.is_some_and(|timeout| timeout > limits::TIMEOUT) {
        return Err(KeyError::new("timeout", format!("must be at most {}", duration_text(limits::TIMEOUT))));
    }
    if let Some((min, max)) = backoff_min.zip(backoff_max).filter(|(min, max)| min > max) {
        let cause = format!("{} is above backoff_max, {}", duration_text(min), duration_text(max));
        return Err(KeyError::new("backoff_min", cause));
    }
    let grows = backoff_coefficient.is_none_or(|factor| factor.is_finite() && factor >= 1.0);
    ensure(grows, "backoff_coefficient", "must be a number of at least 1")?;
    ensure(max_attempts != Some(0), "max_attempts", "must be at least 1; leave it out for no limit")
}

/// The name of a destination or a source, which is a key of `table`.
pub fn name(table: &str, name: &str) -> Result<Name, KeyError> {
    match name.len() {
        1..=NAME_BYTES => Ok(name.into()),
        _ => Err(KeyError::new(&join(table, name), format!("a name has 1 to {NAME_BYTES} bytes"))),
    }
}

fn source_rates(sources: BTreeMap<String, SourceKeys>) -> Result<HashMap<Name, Rate>, KeyError> {
    let limited = sources.into_iter().filter_map(|(source, keys)| Some((source, keys.rate_limit?.0)));
    limited.map(|(source, rate)| Ok((name("sources", &source)?, rate))).collect()
}

pub(crate) fn headers(given: &BTreeMap<String, String>) -> Result<HeaderMap, KeyError> {
    let mut headers = HeaderMap::new();
    for (name, value) in given {
        let key = join("headers", name.split(':').next().unwrap_or_default());
        let (name, mut value) = parse::header(name, value).map_err(at(&key))?;
        value.set_sensitive(true);
        let earlier = headers.try_insert(name, value).map_err(at(&key))?;
        ensure(earlier.is_none(), &key, "the header is given twice; letter case does not tell headers apart")?;
    }
    Ok(headers)
}

fn network(text: &str) -> Result<IpNet, String> {
    let network = text.parse::<IpNet>().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
    network.map(|network| network.trunc()).ok_or_else(|| format!("{text:?} is not a network such as \"10.0.0.0/8\""))
}

fn endpoints(text: &str) -> Result<Endpoints, String> {
    match text.to_lowercase().replace('_', "-").as_str() {
        "below-url" => Ok(Endpoints::BelowUrl),
        "same-origin" => Ok(Endpoints::SameOrigin),
        _ => Err(format!("{text:?} is neither below-url nor same-origin")),
    }
}

pub(crate) fn signing_key(text: &str) -> Result<Vec<u8>, &'static str> {
    let encoded = text.strip_prefix("whsec_").unwrap_or(text).trim_end_matches('=');
    let key = STANDARD_NO_PAD.decode(encoded).or_else(|_| URL_SAFE_NO_PAD.decode(encoded));
    key.ok()
        .filter(|key| !key.is_empty())
        .ok_or("a secret is base64, after an optional whsec_; make one with `echo whsec_$(openssl rand -base64 32)`")
}
