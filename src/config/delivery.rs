//! `[delivery]` and `[destinations.NAME]`. Their keys are in [`centrifuge_schemas::destination`]; this adds what only
//! the command may do: read `ca_file`, and apply `--dev`.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use centrifuge_schemas::destination::{self, DeliveryKeys, DestinationKeys};
use centrifuge_schemas::keys::{Result, join};
use centrifuge_schemas::settings::{Delivery, Settings};
use ipnet::IpNet;

use super::certificates;
use super::document::Document;

pub fn settings(
    delivery: DeliveryKeys,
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
    if document.source.dev {
        validated.values_mut().map(|it| &mut it.delivery).chain([&mut delivery]).for_each(allow_loopback);
    }
    Ok(Settings { delivery, destinations: validated.into_iter().map(|(name, it)| (name, it.into())).collect() })
}

fn allow_loopback(delivery: &mut Delivery) {
    let loopback = [IpNet::new_assert(Ipv4Addr::LOCALHOST.into(), 8).trunc(), IpAddr::V6(Ipv6Addr::LOCALHOST).into()];
    delivery.allow_networks.retain(|network| !loopback.contains(network));
    delivery.allow_networks.extend(loopback);
}
