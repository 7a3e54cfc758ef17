//! A key header and a signing secret, as a function of whose they are and how often they have been changed.

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use standardwebhooks::{HEADER_WEBHOOK_SIGNATURE, Webhook};

use super::layout::{Kind, ORIGINS};
use crate::Request;
use crate::traffic::scramble;

pub const KEY_HEADER: &str = "x-api-key";
/// Above the number of any pair.
const FIRST_DESTINATION: u64 = 1 << 30;

#[derive(Clone, Copy, Debug)]
pub struct Credentials {
    /// A pair's number, or one that stands for a configured destination.
    pub owner: u64,
    pub version: usize,
}

impl Credentials {
    pub fn of_destination(kind: Kind, origin: u64) -> Self {
        Self { owner: FIRST_DESTINATION + kind as u64 * ORIGINS + origin, version: 0 }
    }

    /// Those that `request` has. Fails unless it has one key, and one signature by the secret that goes with that key.
    pub fn shown_by(request: &Request) -> Result<Self> {
        let only = |name| {
            ensure!(request.headers.get_all(name).iter().count() == 1, "it has no {name}, or several");
            request.header(name).with_context(|| format!("its {name} is no text"))
        };
        let key = only(KEY_HEADER)?;
        let shown = Self::from_key(key).with_context(|| format!("{key:?} is nobody's key"))?;
        ensure!(!only(HEADER_WEBHOOK_SIGNATURE)?.contains(' '), "it is signed with several secrets");
        let verified = Webhook::new(&shown.secret())?.verify(&request.body, &request.headers);
        verified.with_context(|| format!("it is not signed with the secret that goes with {key}"))?;
        Ok(shown)
    }

    fn from_key(key: &str) -> Option<Self> {
        let (owner, version) = key.strip_prefix("key_")?.split_once('_')?;
        Some(Self { owner: owner.parse().ok()?, version: version.parse().ok()? })
    }

    /// All have one length, so that requests have one size.
    pub fn key(self) -> String {
        format!("key_{:016}_{:011}", self.owner, self.version)
    }

    pub fn secret(self) -> String {
        let seed = scramble(self.owner << 32 | self.version as u64);
        let bytes = [0, 1, 2, 3].map(|word| scramble(seed ^ word).to_le_bytes());
        format!("whsec_{}", BASE64_STANDARD.encode(bytes.as_flattened()))
    }
}
