//! Keeps jobs' endpoints away from the operator's own networks.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use hyper_util::client::legacy::connect::dns::Name;
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use tokio::sync::Semaphore;
use tower::{BoxError, Service};

/// A lookup holds a thread and cannot be cancelled, so a name that hangs gets only so many.
const LOOKUPS_PER_ORIGIN: usize = 2;
/// Jobs' endpoints leave a part of Tokio's 512 blocking threads to configured URLs and to other work.
static UNTRUSTED_LOOKUPS: Semaphore = Semaphore::const_new(384);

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

#[derive(Debug, thiserror::Error)]
#[error("the endpoint leads to {0}, a private or reserved address; add it to delivery.allow_networks to allow that")]
pub struct Blocked(pub IpAddr);

#[derive(Debug, thiserror::Error)]
#[error("cannot resolve the host: {0}")]
pub struct Unresolved(String);

pub fn check(address: IpAddr, allowed: &[IpNet]) -> Result<(), Blocked> {
    let reached = match address.to_canonical() {
        IpAddr::V6(v6) if NAT64.contains(&v6) => Ipv4Addr::from_bits(v6.to_bits() as u32).into(),
        other => other,
    };
    let public = match reached {
        IpAddr::V4(v4) => !RESERVED_V4.iter().any(|network| network.contains(&v4)),
        IpAddr::V6(v6) => GLOBAL_V6.contains(&v6) && !RESERVED_V6.iter().any(|network| network.contains(&v6)),
    };
    if public || allowed.iter().any(|network| network.contains(&reached)) { Ok(()) } else { Err(Blocked(address)) }
}

/// Checks the very addresses that are then dialled, so a name cannot change its answer in between.
#[derive(Clone)]
pub struct Resolver {
    /// `None` for the operator's own URLs, which may lead anywhere.
    allowed: Option<Arc<[IpNet]>>,
    lookups: Arc<Semaphore>,
}

impl Resolver {
    pub fn new(allowed: Option<&[IpNet]>) -> Self {
        Self { allowed: allowed.map(Arc::from), lookups: Arc::new(Semaphore::new(LOOKUPS_PER_ORIGIN)) }
    }
}

impl Service<Name> for Resolver {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        let (allowed, lookups) = (self.allowed.clone(), self.lookups.clone());
        Box::pin(async move {
            let permit = lookups.acquire_owned().await?;
            let shared = if allowed.is_some() { Some(UNTRUSTED_LOOKUPS.acquire().await?) } else { None };
            let lookup = tokio::task::spawn_blocking(move || {
                let _permits = (permit, shared);
                (name.as_str(), 0).to_socket_addrs().map_err(|error| Unresolved(error.to_string()))
            });
            let found: Vec<SocketAddr> = lookup.await??.collect();
            let addresses = match allowed {
                Some(allowed) => permitted(found, &allowed)?,
                None => found,
            };
            Ok(addresses.into_iter())
        })
    }
}

/// Blocked only if no address is left.
pub fn permitted(found: Vec<SocketAddr>, allowed: &[IpNet]) -> Result<Vec<SocketAddr>, Blocked> {
    let (passed, blocked): (Vec<_>, Vec<_>) = found.into_iter().partition(|found| check(found.ip(), allowed).is_ok());
    match blocked.first() {
        Some(first) if passed.is_empty() => Err(Blocked(first.ip())),
        _ => Ok(passed),
    }
}
