//! `[delivery]` and `[destinations.NAME]`. Their keys are in [`centrifuge_schemas::destination`]; this adds what only
//! the command may do: read `ca_file`, and apply `--dev`.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use centrifuge_schemas::destination::{self, DeliveryKeys, DestinationKeys, Network, Span};
use centrifuge_schemas::keys::{Result, ensure, join};
use centrifuge_schemas::settings::{Delivery, Settings};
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
    let mut roots = |table: &str, path: &str| certificates::roots(&document.file(&join(table, "ca_file"), path)?);
    let delivery = delivery.validate(&Delivery::default(), &mut |path| roots("delivery", path));
    let mut delivery = delivery.map_err(|error| error.within("delivery"))?;
    let mut validated = BTreeMap::new();
    for (name, keys) in destinations {
        let table = join("destinations", &name);
        let destination = keys.validate(&delivery, &mut |path| roots(&table, path));
        validated.insert(destination::name("destinations", &name)?, destination.map_err(|error| error.within(&table))?);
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

fn allow_loopback(allowed: &mut Vec<IpNet>) {
    let loopback = [IpNet::new_assert(Ipv4Addr::LOCALHOST.into(), 8).trunc(), IpAddr::V6(Ipv6Addr::LOCALHOST).into()];
    allowed.retain(|network| !loopback.contains(network));
    allowed.extend(loopback);
}
