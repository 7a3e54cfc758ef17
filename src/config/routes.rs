//! `[schema_registry]`, and how `[[routes]]` must fit the rest. A route's own keys are in [`centrifuge_schemas::route`].

use centrifuge_ingest::KafkaOptions;
use centrifuge_ingest::shape::{RegistryOptions, Shaper};
use centrifuge_schemas::keys::{Result, at, ensure, join};
use centrifuge_schemas::route::{Format, Route};
use centrifuge_schemas::settings::Settings;
use serde::Deserialize;
use url::Url;

use super::certificates;
use super::document::{Document, Filled};
use super::services::ServiceUrl;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RegistryKeys {
    #[serde(deserialize_with = "ServiceUrl::inner")]
    url: Url,
    user: Option<Filled>,
    password: Option<Filled>,
    ca_file: Option<String>,
}

impl RegistryKeys {
    pub fn validate(self, document: &mut Document) -> Result<RegistryOptions> {
        let Self { url, user, password, ca_file } = self;
        ensure(user.is_some() || password.is_none(), "schema_registry.user", "it is required with password")?;
        let is_plain = ca_file.is_some() && url.scheme() != "https";
        ensure(!is_plain, "schema_registry.url", "with ca_file it must start with https://")?;
        let extra_roots =
            certificates::file(document, "schema_registry.ca_file", ca_file.as_deref())?.unwrap_or_default();
        Ok(RegistryOptions { url, user: user.map(|it| it.0), password: password.map(|it| it.0), extra_roots })
    }
}

pub fn validate(routes: &[Route], kafka: Option<&KafkaOptions>, has_registry: bool, settings: &Settings) -> Result<()> {
    for (index, route) in routes.iter().enumerate() {
        let table = format!("routes[{index}]");
        let kafka = kafka.ok_or("a route needs kafka.brokers").map_err(at(&table))?;
        route.validate(settings).and_then(|()| Shaper::check(route, settings)).map_err(|error| error.within(&table))?;
        ensure(has_registry || route.format == Format::Raw, &join(&table, "format"), "it needs schema_registry.url")?;
        let is_own = *route.topic == kafka.topic || *route.topic == kafka.rejects_topic;
        ensure(!is_own, &join(&table, "topic"), "Centrifuge's own jobs and rejects topics cannot be routed")?;
        let cause = "each delivery of an outcome would make another outcome, without end";
        ensure(kafka.outcomes_topic.as_deref() != Some(&route.topic), &join(&table, "topic"), cause)?;
        let is_first = routes[..index].iter().all(|earlier| earlier.topic != route.topic);
        ensure(is_first, &join(&table, "topic"), "it has a route already; list all its destinations in that one")?;
    }
    Ok(())
}
