//! `[delivery]` and `[destinations.NAME]`.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use centrifuge_schemas::limits::NAME_BYTES;
use centrifuge_schemas::settings::{Delivery, DestinationSettings, Endpoints, Limits, Settings};
use centrifuge_schemas::{Name, Overrides, parse};
use http::HeaderMap;
use ipnet::IpNet;

use super::reader::{Item, Section, whole};
use super::{ConfigError, certificates};

pub fn settings(root: &Section) -> Result<Settings, ConfigError> {
    let delivery = delivery(&root.section("delivery")?, &Delivery::default())?;
    let mut destinations = BTreeMap::new();
    for (key, item) in root.section("destinations")?.items() {
        destinations.insert(name(key, &item)?, Arc::new(destination(&item.section()?, &delivery)?));
    }
    Ok(Settings { delivery, destinations })
}

fn name(key: &str, item: &Item) -> Result<Name, ConfigError> {
    match key.len() {
        1..=NAME_BYTES => Ok(key.into()),
        _ => Err(item.error(format!("a name has 1 to {NAME_BYTES} bytes"))),
    }
}

fn delivery(section: &Section, inherited: &Delivery) -> Result<Delivery, ConfigError> {
    let (retry_statuses, discard_statuses) = statuses(section, inherited)?;
    let roots = section.get("ca_file", certificates::file)?;
    let networks = section.list("allow_networks", network)?;
    let mut allow_networks = networks.unwrap_or_else(|| inherited.allow_networks.clone());
    if section.document.source.dev {
        let loopback =
            [IpNet::new_assert(Ipv4Addr::LOCALHOST.into(), 8).trunc(), IpAddr::V6(Ipv6Addr::LOCALHOST).into()];
        allow_networks.retain(|network| !loopback.contains(network));
        allow_networks.extend(loopback);
    }
    Ok(Delivery {
        timing: inherited.timing.with(&overrides(section)?),
        retry_statuses,
        discard_statuses,
        allow_networks,
        extra_roots: roots.unwrap_or_else(|| inherited.extra_roots.clone()),
    })
}

fn overrides(section: &Section) -> Result<Overrides, ConfigError> {
    let number = |text: &str| text.parse().map_err(|_| format!("{text:?} is not a number such as 2.0"));
    let overrides = Overrides {
        timeout: section.parse("timeout", parse::duration)?,
        backoff_min: section.parse("backoff_min", parse::duration)?,
        backoff_max: section.parse("backoff_max", parse::duration)?,
        backoff_coefficient: section.parse("backoff_coefficient", number)?,
        expire_after: section.parse("expire_after", parse::duration)?,
        max_attempts: section.parse("max_attempts", whole(1..=u32::MAX.into()))?,
    };
    parse::check_overrides(&overrides).map_err(|invalid| match invalid.0.split_once(": ") {
        Some((key, cause)) => section.error(key, cause),
        None => section.invalid(invalid),
    })?;
    Ok(overrides)
}

/// The statuses to retry and to discard. What a destination says of a status wins over what it inherits.
fn statuses(section: &Section, inherited: &Delivery) -> Result<(Vec<u16>, Vec<u16>), ConfigError> {
    let retry: Option<Vec<u16>> = section.list("retry_statuses", whole(300..=599))?;
    let discard: Option<Vec<u16>> = section.list("discard_statuses", whole(300..=599))?;
    let has = |list: &Option<Vec<u16>>, status: &u16| list.as_ref().is_some_and(|list| list.contains(status));
    if let Some(status) = retry.iter().flatten().find(|status| has(&discard, status)) {
        return Err(section.error("discard_statuses", format!("{status} is in retry_statuses too")));
    }
    let without = |list: &[u16], other| list.iter().copied().filter(|status| !has(other, status)).collect();
    Ok((
        retry.clone().unwrap_or_else(|| without(&inherited.retry_statuses, &discard)),
        discard.clone().unwrap_or_else(|| without(&inherited.discard_statuses, &retry)),
    ))
}

fn network(text: &str) -> Result<IpNet, String> {
    let network = text.parse::<IpNet>().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
    network.map(|network| network.trunc()).ok_or_else(|| format!("{text:?} is not a network such as \"10.0.0.0/8\""))
}

fn destination(section: &Section, inherited: &Delivery) -> Result<DestinationSettings, ConfigError> {
    let settings = DestinationSettings {
        url: section.parse("url", |text| parse::endpoint(text).map(|_| text.to_owned()))?,
        method: section.parse("method", parse::method)?,
        headers: headers(&section.section("headers")?)?,
        signing_keys: section.list("signing_secrets", signing_key)?.unwrap_or_default(),
        endpoints: section.parse("endpoints", endpoints)?,
        limits: limits(section)?,
        delivery: delivery(section, inherited)?,
    };
    if settings.url.is_none() && !(settings.headers.is_empty() && settings.signing_keys.is_empty()) {
        let cause =
            "it is required with headers or signing_secrets, or any job could have them sent to its own endpoint";
        return Err(section.error("url", cause));
    }
    if settings.url.is_none() && settings.endpoints.is_some() {
        return Err(section.error("url", "it is required with endpoints, which says how far from it a job may go"));
    }
    Ok(settings)
}

fn endpoints(text: &str) -> Result<Endpoints, String> {
    match text.to_lowercase().replace('_', "-").as_str() {
        "below-url" => Ok(Endpoints::BelowUrl),
        "same-origin" => Ok(Endpoints::SameOrigin),
        _ => Err(format!("{text:?} is neither below-url nor same-origin")),
    }
}

fn headers(section: &Section) -> Result<HeaderMap, ConfigError> {
    let mut headers = HeaderMap::new();
    for (name, item) in section.items() {
        let (name, mut value) = item.parse(|value| parse::header(name, value))?;
        value.set_sensitive(true);
        if headers.try_insert(name, value).map_err(|cause| item.error(cause))?.is_some() {
            return Err(item.error("the header is given twice; letter case does not tell headers apart"));
        }
    }
    Ok(headers)
}

fn signing_key(text: &str) -> Result<Vec<u8>, &'static str> {
    let encoded = text.strip_prefix("whsec_").unwrap_or(text).trim_end_matches('=');
    let key = STANDARD_NO_PAD.decode(encoded).or_else(|_| URL_SAFE_NO_PAD.decode(encoded));
    key.ok()
        .filter(|key| !key.is_empty())
        .ok_or("a secret is base64, after an optional whsec_; make one with `echo whsec_$(openssl rand -base64 32)`")
}

fn limits(section: &Section) -> Result<Limits, ConfigError> {
    let mut source_rates = HashMap::new();
    for (source, item) in section.section("sources")?.items() {
        if let Some(rate) = item.section()?.parse("rate_limit", parse::rate)? {
            source_rates.insert(name(source, &item)?, rate);
        }
    }
    Ok(Limits {
        rate: section.parse("rate_limit", parse::rate)?,
        rate_per_source: section.parse("rate_limit_per_source", parse::rate)?,
        source_rates,
        max_concurrency: section.parse("max_concurrency", whole(1..=u32::MAX.into()))?,
    })
}
