//! Knows which credentials each pair has been given, and checks every request against that.

use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use standardwebhooks::HEADER_WEBHOOK_TIMESTAMP;

use super::credentials::Credentials;
use super::layout::{Layout, Pair};
use crate::{Request, secs};

/// For how long after a change is acknowledged the credentials that it replaced may still arrive.
const GRACE: Duration = secs(1);

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub requests: usize,
    /// At another pair's URL, or with anything but their own pair's key and signature.
    pub foreign: usize,
    pub first_foreign: Option<String>,
    /// With credentials that their pair got in a change.
    pub changed: usize,
    /// With their own pair's credentials, but ones that were replaced more than [`GRACE`] before.
    pub stale: usize,
    /// Of those, the ones that were also signed that late, which no wait at the endpoint explains.
    pub signed_stale: usize,
    /// The longest that credentials arrived after their replacement was acknowledged.
    pub longest_overlap: Duration,
    /// When those credentials arrived.
    pub longest_overlap_ended: Option<Instant>,
}

pub struct Inspector {
    layout: Layout,
    /// For each pair and version, when it was acknowledged. One that was not may be in use all the same.
    versions: Mutex<Vec<Vec<Option<Instant>>>>,
    tally: Mutex<Tally>,
}

impl Inspector {
    pub fn new(layout: Layout) -> Self {
        Self { layout, versions: Mutex::new(vec![Vec::new(); layout.pairs() as usize]), tally: Mutex::default() }
    }

    /// The pair's next credentials, which its requests may have from now on.
    pub fn issue(&self, pair: Pair) -> Credentials {
        let versions = &mut self.versions.lock()[pair.number as usize];
        versions.push(None);
        Credentials { owner: pair.number, version: versions.len() - 1 }
    }

    pub fn acknowledge(&self, credentials: Credentials, at: Instant) {
        self.versions.lock()[credentials.owner as usize][credentials.version] = Some(at);
    }

    /// `pair` is the one that the request's job is for, at the endpoint where it arrived.
    pub fn inspect(&self, request: &Request, pair: Option<Pair>) {
        let outcome = pair.context("no pair here should get it").and_then(|pair| self.check(request, pair));
        let mut tally = self.tally.lock();
        tally.requests += 1;
        match outcome {
            Ok((shown, overlap)) => {
                tally.changed += usize::from(shown.version > 0);
                tally.stale += usize::from(overlap > GRACE);
                tally.signed_stale += usize::from(overlap > GRACE && overlap - GRACE > longest_transit(request));
                if overlap > tally.longest_overlap {
                    (tally.longest_overlap, tally.longest_overlap_ended) = (overlap, Some(request.at));
                }
            }
            Err(fault) => {
                tally.foreign += 1;
                tally.first_foreign.get_or_insert_with(|| format!("job {:?}, for {pair:?}: {fault:#}", request.job()));
            }
        }
    }

    /// Returns its credentials, and how long before it they were replaced.
    fn check(&self, request: &Request, pair: Pair) -> Result<(Credentials, Duration)> {
        let is_at_its_url = request.origin as u64 == pair.origin() && request.uri.path() == self.path(pair);
        ensure!(is_at_its_url, "it came to {} at origin {}", request.uri, request.origin);
        let shown = Credentials::shown_by(request)?;
        if self.layout.configured {
            ensure!(shown.owner == Credentials::of_destination(pair.kind, pair.origin()).owner, "it has {shown:?}");
            return Ok((shown, Duration::ZERO));
        }
        let versions = &self.versions.lock()[pair.number as usize];
        ensure!(shown.owner == pair.number && shown.version < versions.len(), "it has {shown:?}");
        let replaced = versions[shown.version + 1..].iter().flatten().next();
        Ok((shown, replaced.map_or(Duration::ZERO, |at| request.at.saturating_duration_since(*at))))
    }

    /// Where the pair's requests must arrive.
    pub fn path(&self, pair: Pair) -> String {
        let is_own = !self.layout.configured && pair.kind.types().is_some();
        if is_own { format!("/{}/{}", pair.kind.name(), pair.source) } else { format!("/{}", pair.kind.name()) }
    }

    pub fn tally(&self) -> Tally {
        self.tally.lock().clone()
    }
}

/// The most that it can have been on its way: its timestamp is in whole seconds.
fn longest_transit(request: &Request) -> Duration {
    let signed = request.header(HEADER_WEBHOOK_TIMESTAMP).and_then(|seconds| seconds.parse().ok()).unwrap_or(0);
    (UNIX_EPOCH + secs(signed)).elapsed().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use standardwebhooks::Webhook;

    use super::super::credentials::KEY_HEADER;
    use super::super::layout::Kind;
    use super::*;
    use crate::millis;

    fn request(path: &str, key: Credentials, signers: &[Credentials], at: Instant) -> Result<Request> {
        let now = UNIX_EPOCH.elapsed()?.as_secs() as i64;
        let sign = |signer: &Credentials| Ok(Webhook::new(&signer.secret())?.sign("1", now, b"{}")?);
        let (head, ()) = http::Request::post(path)
            .header(KEY_HEADER, key.key())
            .header("webhook-id", "1")
            .header("webhook-timestamp", now)
            .header("webhook-signature", signers.iter().map(sign).collect::<Result<Vec<_>>>()?.join(" "))
            .body(())?
            .into_parts();
        let http::request::Parts { version, method, uri, headers, .. } = head;
        Ok(Request { at, origin: 0, tls: false, version, method, uri, headers, body: "{}".into(), status: 0 })
    }

    #[test]
    fn only_a_pairs_own_and_recent_credentials_pass() -> Result<()> {
        let (layout, changed) = (Layout::mirrored(2), Instant::now());
        let (inspector, pair) = (Inspector::new(layout), layout.pair(0));
        let [old, new, other] = [pair, pair, layout.pair(1)].map(|pair| inspector.issue(pair));
        inspector.acknowledge(new, changed);
        let (shared, unissued) = (Credentials::of_destination(Kind::Partner, 0), Credentials { version: 2, ..new });
        let (soon, late) = (changed + millis(900), changed + millis(1_100));
        for (request, foreign, stale) in [
            (request("/orders/0", new, &[new], late)?, 0, 0),
            (request("/orders/0", old, &[old], soon)?, 0, 0),
            (request("/orders/0", old, &[old], late)?, 0, 1),
            (request("/orders/1", new, &[new], late)?, 1, 0),
            (request("/orders/0", other, &[other], late)?, 1, 0),
            (request("/orders/0", new, &[other], late)?, 1, 0),
            (request("/orders/0", new, &[new, shared], late)?, 1, 0),
            (request("/orders/0", new, &[], late)?, 1, 0),
            (request("/orders/0", unissued, &[unissued], late)?, 1, 0),
        ] {
            let before = inspector.tally();
            inspector.inspect(&request, Some(pair));
            let after = inspector.tally();
            assert_eq!((after.foreign - before.foreign, after.stale - before.stale), (foreign, stale), "{request:?}");
        }
        Ok(())
    }
}
