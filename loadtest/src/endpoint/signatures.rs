//! Checks Standard Webhooks signatures as a receiver does, with that standard's own library.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use parking_lot::Mutex;
use standardwebhooks::{HEADER_WEBHOOK_SIGNATURE, Webhook};

use super::Request;

/// Verifying every request would take the CPU from the sender that is being measured.
const VERIFY_ONE_IN: u64 = 100;

/// Clones share one tally.
#[derive(Clone)]
pub struct Signatures {
    webhook: Arc<Webhook>,
    tally: Arc<Mutex<Tally>>,
}

#[derive(Default)]
struct Tally {
    requests: u64,
    first_fault: Option<anyhow::Error>,
}

impl Signatures {
    pub fn new(secret: &str) -> Result<Self> {
        Ok(Self { webhook: Arc::new(Webhook::new(secret)?), tally: Arc::default() })
    }

    /// Every request must have come over TLS with a signature, and a sample of those is verified.
    pub fn inspect(&self, request: &Request) {
        let mut tally = self.tally.lock();
        if let Err(fault) = self.judge(request, tally.requests.is_multiple_of(VERIFY_ONE_IN)) {
            tally.first_fault.get_or_insert(fault);
        }
        tally.requests += 1;
    }

    fn judge(&self, request: &Request, verify: bool) -> Result<()> {
        ensure!(request.tls, "it came without TLS");
        ensure!(request.headers.contains_key(HEADER_WEBHOOK_SIGNATURE), "it has no signature");
        if verify {
            self.webhook.verify(&request.body, &request.headers)?;
        }
        Ok(())
    }

    /// Fails unless at least `requests` were inspected, and all passed.
    pub fn check(&self, requests: u64) -> Result<()> {
        let tally = self.tally.lock();
        if let Some(fault) = &tally.first_fault {
            bail!("a receiver would refuse a request: {fault:#}");
        }
        ensure!(tally.requests >= requests, "only {} of {requests} requests were inspected", tally.requests);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Instant, UNIX_EPOCH};

    use super::*;

    const SECRET: &str = "whsec_c2VjcmV0";

    fn signed(secret: &str) -> Result<Request> {
        let now = UNIX_EPOCH.elapsed()?.as_secs() as i64;
        let (head, ()) = http::Request::post("/")
            .header("webhook-id", "1")
            .header("webhook-timestamp", now)
            .header("webhook-signature", Webhook::new(secret)?.sign("1", now, b"{}")?)
            .body(())?
            .into_parts();
        let http::request::Parts { version, method, uri, headers, .. } = head;
        let (at, body) = (Instant::now(), "{}".into());
        Ok(Request { at, origin: 0, tls: true, version, method, uri, headers, body, status: 0 })
    }

    #[test]
    fn only_requests_over_tls_with_the_right_signature_pass() -> Result<()> {
        for (requests, passes) in [
            (vec![signed(SECRET)?], true),
            (vec![], false),
            (vec![signed("whsec_b3RoZXI=")?], false),
            (vec![signed(SECRET)?, Request { tls: false, ..signed(SECRET)? }], false),
            (vec![signed(SECRET)?, Request { headers: http::HeaderMap::new(), ..signed(SECRET)? }], false),
        ] {
            let signatures = Signatures::new(SECRET)?;
            requests.iter().for_each(|request| signatures.inspect(request));
            assert_eq!(signatures.check(1).is_ok(), passes, "{requests:?}");
        }
        Ok(())
    }
}
