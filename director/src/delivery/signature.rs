//! Standard Webhooks signatures.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

/// `webhook-id`, `webhook-timestamp` and `webhook-signature`.
pub fn headers<'a>(
    keys: impl Iterator<Item = &'a [u8]>,
    idempotency_key: &str,
    seconds: i64,
    body: &[u8],
) -> [(&'static str, String); 3] {
    // Dots separate the signed parts, so one in the id would let two messages share a signature.
    let id = match idempotency_key.contains('.') {
        true => URL_SAFE_NO_PAD.encode(Sha256::digest(idempotency_key)),
        false => idempotency_key.to_owned(),
    };
    let sign = |key: &[u8]| {
        let mac = Hmac::<Sha256>::new_from_slice(key).ok()?.chain_update(format!("{id}.{seconds}.")).chain_update(body);
        Some(format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes())))
    };
    let signatures = keys.filter_map(sign).collect::<Vec<_>>().join(" ");
    [("webhook-id", id), ("webhook-timestamp", seconds.to_string()), ("webhook-signature", signatures)]
}
