//! Keeps jobs' endpoints and sources' own URLs away from the operator's own networks.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use url::{Host, Url};

/// What a source is told in place of [`Blocked`]: the address behind a name is the operator's to know.
pub const BLOCKED_FOR_SOURCES: &str =
    "it leads to a private or reserved address; only the operator can allow that, in catalog.allow_networks";

const fn v4(a: u8, b: u8, c: u8, bits: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, 0), bits)
}

const fn v6(a: u16, b: u16, bits: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, 0, 0, 0, 0, 0, 0), bits)
}

/// IANA's special-purpose blocks, multicast, and the reserved top of the range.
const RESERVED_V4: [Ipv4Net; 14] = [
    v4(0, 0, 0, 8),
    v4(10, 0, 0, 8),
    v4(100, 64, 0, 10),
    v4(127, 0, 0, 8),
    v4(169, 254, 0, 16),
    v4(172, 16, 0, 12),
    v4(192, 0, 0, 24),
    v4(192, 0, 2, 24),
    v4(192, 88, 99, 24),
    v4(192, 168, 0, 16),
    v4(198, 18, 0, 15),
    v4(198, 51, 100, 24),
    v4(203, 0, 113, 24),
    v4(224, 0, 0, 3),
];
const GLOBAL_V6: Ipv6Net = v6(0x2000, 0, 3);
/// Within the global range: protocol assignments (Teredo among them), documentation and 6to4.
const RESERVED_V6: [Ipv6Net; 4] = [v6(0x2001, 0, 23), v6(0x2001, 0xdb8, 32), v6(0x2002, 0, 16), v6(0x3fff, 0, 20)];
const NAT64: Ipv6Net = v6(0x64, 0xff9b, 96);
/// Public by their numbers, but inside IBM Cloud they lead to its private service endpoints.
const CLOUD_INTERNAL: [Ipv4Net; 2] = [v4(161, 26, 0, 16), v4(166, 8, 0, 14)];

/// Where clouds hand out a machine's credentials. A network that is allowed for its other hosts does not open these.
const METADATA: [IpAddr; 10] = [
    // Nearly every cloud; AWS's ECS and EKS; Tencent.
    IpAddr::V4(Ipv4Addr::new(169, 254, 169, 254)),
    IpAddr::V4(Ipv4Addr::new(169, 254, 170, 2)),
    IpAddr::V4(Ipv4Addr::new(169, 254, 170, 23)),
    IpAddr::V4(Ipv4Addr::new(169, 254, 0, 23)),
    // Azure's host, which is in public space; Alibaba; Oracle.
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(192, 0, 0, 192)),
    // AWS's EC2 and EKS; Google.
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

#[derive(Debug, thiserror::Error)]
#[error("the endpoint leads to {0}, a private or reserved address; add it to delivery.allow_networks to allow that")]
pub struct Blocked(pub IpAddr);

pub fn check(address: IpAddr, allowed: &[IpNet]) -> Result<(), Blocked> {
    let inner = |v6: Ipv6Addr| IpAddr::V4(Ipv4Addr::from_bits(v6.to_bits() as u32));
    let passes = match address.to_canonical() {
        IpAddr::V6(v6) if NAT64.contains(&v6) => is_open(inner(v6), allowed),
        // ISATAP, which under any prefix tunnels to the IPv4 address at its end.
        IpAddr::V6(v6) if matches!(v6.segments(), [.., 0 | 0x200, 0x5efe, _, _]) => {
            is_open(v6.into(), allowed) && is_open(inner(v6), allowed)
        }
        other => is_open(other, allowed),
    };
    if passes { Ok(()) } else { Err(Blocked(address)) }
}

/// A host that is a name is checked when it is looked up. One that is an address never is.
pub fn check_literal(url: &Url, allowed: &[IpNet]) -> Result<(), Blocked> {
    match url.host() {
        Some(Host::Ipv4(address)) => check(address.into(), allowed),
        Some(Host::Ipv6(address)) => check(address.into(), allowed),
        _ => Ok(()),
    }
}

fn is_open(address: IpAddr, allowed: &[IpNet]) -> bool {
    if METADATA.contains(&address) {
        return allowed.contains(&address.into());
    }
    let public = match address {
        IpAddr::V4(v4) => !RESERVED_V4.iter().chain(&CLOUD_INTERNAL).any(|network| network.contains(&v4)),
        IpAddr::V6(v6) => GLOBAL_V6.contains(&v6) && !RESERVED_V6.iter().any(|network| network.contains(&v6)),
    };
    public || allowed.iter().any(|network| network.contains(&address))
}

/// Blocked only if no address is left.
pub fn permitted(found: Vec<IpAddr>, allowed: &[IpNet]) -> Result<Vec<IpAddr>, Blocked> {
    let (passed, blocked): (Vec<_>, Vec<_>) = found.into_iter().partition(|found| check(*found, allowed).is_ok());
    match blocked.first() {
        Some(first) if passed.is_empty() => Err(Blocked(*first)),
        _ => Ok(passed),
    }
}
