//! `[delivery]` and `[destinations.NAME]`. Their keys are in [`centrifuge_schemas::destination`]; this adds what only
//! the command may do: read `ca_file`, and apply `--dev`.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use centrifuge_schemas::destination::{self, DeliveryKeys, DestinationKeys};
use centrifuge_schemas::keys::{KeyError, join};
use centrifuge_schemas::settings::{Delivery, Settings};
use ipnet::IpNet;

use super::certificates;
use super::document::Document;

pub fn settings(
    delivery: DeliveryKeys,
    destinations: BTreeMap<String, DestinationKeys>,
    document: &mut Document,
) -> Result<Settings, KeyError> {
    let dev = document.source.dev;
    let mut roots = |table: &str, path: &str| certificates::roots(&document.file(&join(table, "ca_file"), path)?);
    let delivery = delivery.validate(&Delivery::default(), &mut |path| roots("delivery", path));
    let mut settings =
        Settings { delivery: delivery.map_err(|error| error.within("delivery"))?, ..Settings::default() };
    if dev {
        allow_loopback(&mut settings.delivery);
    }
    for (name, keys) in destinations {
        let table = join("destinations", &name);
        let destination = keys.validate(&settings.delivery, &mut |path| roots(&table, path));
        let mut destination = destination.map_err(|error| error.within(&table))?;
        if dev {
            allow_loopback(&mut destination.delivery);
        }
        settings.destinations.insert(destination::name("destinations", &name)?, Arc::new(destination));
    }
    Ok(settings)
}

fn allow_loopback(delivery: &mut Delivery) {
    let loopback = [IpNet::new_assert(Ipv4Addr::LOCALHOST.into(), 8).trunc(), IpAddr::V6(Ipv6Addr::LOCALHOST).into()];
    delivery.allow_networks.retain(|network| !loopback.contains(network));
    delivery.allow_networks.extend(loopback);
}
