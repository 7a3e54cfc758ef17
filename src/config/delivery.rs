//! `[delivery]` and `[destinations.NAME]`. Their keys are in [`centrifuge_schemas::destination`]; this adds what only
//! the command may do: read certificates, and apply `--dev`.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use centrifuge_cluster::tls;
use centrifuge_schemas::credentials::ClientIdentity;
use centrifuge_schemas::destination::{self, DeliveryKeys, DestinationKeys, Network, Span};
use centrifuge_schemas::keys::{Result, at, ensure, join};
use centrifuge_schemas::settings::{Delivery, DestinationSettings, Settings};
use ipnet::IpNet;
use serde::Deserialize;

use super::certificates;
use super::document::Document;

/// `[delivery]`, which has one key that no destination takes.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Defaults {
    disable_after: Option<Span>,
    #[serde(rename = "..")]
    delivery: DeliveryKeys,
}

pub fn settings(
    Defaults { disable_after, delivery }: Defaults,
    source_networks: &[Network],
    destinations: BTreeMap<String, DestinationKeys>,
    document: &mut Document,
) -> Result<Settings> {
    let delivery = delivery.validate(&Delivery::default(), &mut |path| roots(document, "delivery", path));
    let mut delivery = delivery.map_err(|error| error.within("delivery"))?;
    let mut validated = BTreeMap::new();
    for (name, keys) in destinations {
        let table = join("destinations", &name);
        let identity = identity(document, &table, &keys)?;
        let destination = keys.validate(&delivery, &mut |path| roots(document, &table, path));
        let destination = DestinationSettings { identity, ..destination.map_err(|error| error.within(&table))? };
        validated.insert(destination::name("destinations", &name)?, destination);
    }
    let mut source_networks: Vec<IpNet> = source_networks.iter().map(|network| network.0).collect();
    if document.source.dev {
        let deliveries = validated.values_mut().map(|it| &mut it.delivery).chain([&mut delivery]);
        deliveries.map(|it| &mut it.allow_networks).chain([&mut source_networks]).for_each(allow_loopback);
    }
    let disable_after = disable_after.map_or(Settings::default().disable_after, |span| span.0);
    let cause = "must be at least 1s; to never disable for failures, give a long time such as \"36500d\"";
    ensure(disable_after >= Duration::from_secs(1), "delivery.disable_after", cause)?;
    let destinations = validated.into_iter().map(|(name, it)| (name, it.into())).collect();
    Ok(Settings { delivery, destinations, disable_after, source_networks })
}

fn roots(document: &mut Document, table: &str, path: &str) -> Result<Vec<Vec<u8>>, String> {
    certificates::roots(&document.file(&join(table, "ca_file"), path)?)
}

fn identity(document: &mut Document, table: &str, keys: &DestinationKeys) -> Result<Option<ClientIdentity>> {
    let pair = [("client_cert", keys.client_cert.as_deref()), ("client_key", keys.client_key.as_deref())];
    let Some((chain, key)) = certificates::identity(document, table, pair)? else { return Ok(None) };
    tls::client_certificate(&chain, &key).map_err(at(table))?;
    Ok(Some(ClientIdentity { chain, key }))
}

fn allow_loopback(allowed: &mut Vec<IpNet>) {
    let loopback = [IpNet::new_assert(Ipv4Addr::LOCALHOST.into(), 8).trunc(), IpAddr::V6(Ipv6Addr::LOCALHOST).into()];
    allowed.retain(|network| !loopback.contains(network));
    allowed.extend(loopback);
}
