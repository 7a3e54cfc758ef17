//! The settings that one queue's jobs are delivered by: its pair's, over its destination's, over `[delivery]`.

use std::sync::Arc;

use http::{HeaderName, HeaderValue, Method};
use ipnet::IpNet;
use url::Url;

use crate::batch::Batch;
use crate::credentials::{ClientIdentity, OAuth2, Proxy};
use crate::pair::PairSettings;
use crate::settings::{Delivery, DestinationSettings, Endpoints, Rate, Settings, Timing};
use crate::{Destination, Name, Timestamp, mask};

#[derive(Clone, Copy)]
pub struct Target<'a> {
    settings: &'a Settings,
    /// The config's destination. A pair with a `url` has none, so none of its secrets can go there.
    pub shared: Option<&'a DestinationSettings>,
    pub pair: Option<&'a PairSettings>,
}

impl<'a> Target<'a> {
    pub fn new(settings: &'a Settings, destination: &Destination, pair: Option<&'a PairSettings>) -> Self {
        let target = Self { settings, shared: None, pair };
        if target.is_own() { target } else { Self { shared: settings.destination(destination), ..target } }
    }

    /// Whether the URL is the source's own.
    pub fn is_own(self) -> bool {
        self.pair.is_some_and(|pair| pair.url.is_some())
    }

    /// It may hold a secret.
    pub fn url(self) -> Option<&'a str> {
        self.pair.and_then(|pair| pair.url.as_deref()).or_else(|| self.shared?.url.as_deref())
    }

    pub fn method(self) -> Option<&'a Method> {
        self.pair.and_then(|pair| pair.method.as_ref()).or_else(|| self.shared?.method.as_ref())
    }

    /// Of two with one name, the later counts.
    pub fn headers(self) -> impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)> {
        let own = self.pair.into_iter().flat_map(|pair| &pair.headers).map(|(name, value)| (name, value));
        self.shared.into_iter().flat_map(|shared| &shared.headers).chain(own)
    }

    /// Those that sign `at` that time.
    pub fn signing_keys(self, at: Timestamp) -> impl Iterator<Item = &'a [u8]> {
        let own = self.pair.map_or(&[][..], |pair| &pair.signing_keys);
        let shared = self.shared.filter(|_| own.is_empty()).into_iter().flat_map(|shared| &shared.signing_keys);
        own.iter().filter(move |(_, until)| at < *until).map(|(key, _)| key).chain(shared).map(Vec::as_slice)
    }

    /// Other paths of an origin may be other people's, so by default they get no secret and no signature.
    pub fn endpoints(self) -> Endpoints {
        let chosen = self.pair.and_then(|pair| pair.endpoints).or_else(|| self.shared?.endpoints);
        chosen.unwrap_or_else(|| if self.has_secrets() { Endpoints::BelowUrl } else { Endpoints::SameOrigin })
    }

    pub fn has_secrets(self) -> bool {
        let has_credentials = |url: Url| url.query().is_some() || url.authority().contains('@');
        self.signing_keys(Timestamp::ZERO).next().is_some()
            || self.oauth2().is_some()
            || self.identity().is_some()
            || !self.headers().all(|(name, _)| mask::is_harmless(name))
            || self.url().is_some_and(|url| Url::parse(url).is_ok_and(has_credentials))
    }

    fn delivery(self) -> &'a Delivery {
        self.shared.map_or(&self.settings.delivery, |shared| &shared.delivery)
    }

    pub fn timing(self) -> Timing {
        let timing = self.delivery().timing;
        self.pair.map_or(timing, |pair| timing.with(&pair.overrides))
    }

    /// The private networks that a guarded URL may lead to.
    pub fn allow_networks(self) -> &'a [IpNet] {
        if self.is_own() { &self.settings.source_networks } else { &self.delivery().allow_networks }
    }

    pub fn extra_roots(self) -> &'a [Vec<u8>] {
        &self.delivery().extra_roots
    }

    pub fn proxy(self) -> Option<&'a Proxy> {
        self.delivery().proxy.as_ref()
    }

    pub fn oauth2(self) -> Option<&'a OAuth2> {
        self.shared?.oauth2.as_ref()
    }

    pub fn identity(self) -> Option<&'a ClientIdentity> {
        self.shared?.identity.as_ref()
    }

    pub fn batch(self) -> Option<&'a Arc<Batch>> {
        self.shared?.batch.as_ref()
    }

    /// Whether a reply with this status is retried, if the settings say.
    pub fn retries(self, status: u16) -> Option<bool> {
        let delivery = self.delivery();
        let retry = self.pair.and_then(|pair| pair.retry_statuses.as_deref());
        let discard = self.pair.and_then(|pair| pair.discard_statuses.as_deref());
        let lists = [
            (discard.unwrap_or_default(), false),
            (retry.unwrap_or_default(), true),
            (discard.unwrap_or(&delivery.discard_statuses), false),
            (retry.unwrap_or(&delivery.retry_statuses), true),
        ];
        lists.into_iter().find_map(|(list, retries)| list.contains(&status).then_some(retries))
    }

    /// The limit of this source's queue.
    pub fn rate(self, source: &Name) -> Option<Rate> {
        let granted = self.pair.and_then(|pair| pair.rate).or_else(|| self.shared?.limits.rate_for(source));
        let lowered = self.pair.and_then(|pair| pair.lowered_rate);
        granted.into_iter().chain(lowered).reduce(|one, other| Rate(one.0.min(other.0)))
    }
}
