//! Delivery settings, checked and with their defaults filled in. A reload replaces them as a whole.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method};
use ipnet::IpNet;

use crate::batch::Batch;
use crate::credentials::{ClientIdentity, OAuth2, Proxy};
pub use crate::parse::Rate;
use crate::{Destination, Name, Overrides};

/// `[delivery]` and every `[destinations.NAME]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub delivery: Delivery,
    pub destinations: BTreeMap<Name, Arc<DestinationSettings>>,
    /// `delivery.disable_after`.
    pub disable_after: Duration,
    /// `catalog.allow_networks`.
    pub source_networks: Vec<IpNet>,
}

impl Default for Settings {
    fn default() -> Self {
        let (delivery, destinations, source_networks) = Default::default();
        Self { delivery, destinations, disable_after: Duration::from_hours(5 * 24), source_networks }
    }
}

impl Settings {
    pub fn destination(&self, destination: &Destination) -> Option<&DestinationSettings> {
        match destination {
            Destination::Named(name) => self.destinations.get(name).map(AsRef::as_ref),
            Destination::Host(_) => None,
        }
    }

    /// Whether any limit must be split among Directors.
    pub fn has_limits(&self) -> bool {
        self.destinations.values().any(|settings| settings.limits != Limits::default())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Delivery {
    pub timing: Timing,
    pub retry_statuses: Vec<u16>,
    pub discard_statuses: Vec<u16>,
    pub allow_networks: Vec<IpNet>,
    /// The DER certificates of `ca_file`.
    pub extra_roots: Vec<Vec<u8>>,
    pub proxy: Option<Proxy>,
}

/// The settings that a job may override.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    pub timeout: Duration,
    pub backoff_min: Duration,
    pub backoff_max: Duration,
    pub backoff_coefficient: f64,
    pub expire_after: Duration,
    pub max_attempts: Option<u32>,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(10),
            backoff_min: Duration::from_secs(1),
            backoff_max: Duration::from_secs(600),
            backoff_coefficient: 2.0,
            expire_after: Duration::from_secs(4 * 3600),
            max_attempts: None,
        }
    }
}

impl Timing {
    /// Where one bound of the backoff is overridden past the other, the other gives way.
    pub fn with(&self, overrides: &Overrides) -> Self {
        let backoff_max =
            overrides.backoff_max.unwrap_or(self.backoff_max.max(overrides.backoff_min.unwrap_or_default()));
        Self {
            timeout: overrides.timeout.unwrap_or(self.timeout),
            backoff_min: overrides.backoff_min.unwrap_or(self.backoff_min).min(backoff_max),
            backoff_max,
            backoff_coefficient: overrides.backoff_coefficient.unwrap_or(self.backoff_coefficient),
            expire_after: overrides.expire_after.unwrap_or(self.expire_after),
            max_attempts: overrides.max_attempts.or(self.max_attempts),
        }
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct DestinationSettings {
    /// An http or https URL, as it was written. It may hold a secret.
    pub url: Option<String>,
    pub method: Option<Method>,
    pub headers: HeaderMap,
    /// Standard Webhooks keys, decoded.
    pub signing_keys: Vec<Vec<u8>>,
    /// `None` leaves it to [`crate::Target::endpoints`].
    pub endpoints: Option<Endpoints>,
    /// The names of the headers that a source's token may set.
    pub source_headers: Vec<String>,
    pub limits: Limits,
    pub batch: Option<Arc<Batch>>,
    pub oauth2: Option<OAuth2>,
    pub identity: Option<ClientIdentity>,
    /// `[delivery]`, with this destination's overrides applied.
    pub delivery: Delivery,
}

impl DestinationSettings {
    pub fn content_type(&self) -> Option<&str> {
        self.headers.get(CONTENT_TYPE).map(|value| value.to_str().unwrap_or_default())
    }
}

/// What a job's own endpoint may be, where its destination has a URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoints {
    /// On the URL's origin, and at or below its path.
    BelowUrl,
    SameOrigin,
}

impl fmt::Debug for DestinationSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DestinationSettings").field("limits", &self.limits).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    pub rate: Option<Rate>,
    pub rate_per_source: Option<Rate>,
    /// `sources.NAME.rate_limit`, in place of `rate_per_source`.
    pub source_rates: HashMap<Name, Rate>,
    pub max_concurrency: Option<u32>,
}

impl Limits {
    pub fn rate_for(&self, source: &Name) -> Option<Rate> {
        self.source_rates.get(source).copied().or(self.rate_per_source)
    }
}
