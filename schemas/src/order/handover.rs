//! What a JobDB says to the others about its ordered jobs.

use std::collections::BTreeSet;

use super::{KeyHash, Slot, Watermarks};
use crate::wire::proto;

/// It is written in a commit, so it is true of exactly what that commit and those before it have stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Handover {
    /// The slots that it holds, or is about to. No other JobDB may take them.
    pub claimed: BTreeSet<Slot>,
    /// The keys that have unfinished jobs in it, sorted, but for those of the slots that it holds. Later jobs of these
    /// keys wait, wherever they are.
    pub live_keys: Vec<KeyHash>,
    /// Whole for every slot that it has let go.
    pub watermarks: Watermarks,
    /// No Director starts attempts from it any more, or has one open.
    pub at_rest: bool,
}

impl Handover {
    pub fn has_key(&self, key: KeyHash) -> bool {
        self.live_keys.binary_search(&key).is_ok()
    }

    pub fn has_keys_in(&self, slot: Slot) -> bool {
        self.live_keys.binary_search_by_key(&slot, |key| key.slot()).is_ok()
    }

    /// About the bytes that it takes in a JobDB.
    pub fn size(&self) -> u64 {
        const WATERMARK_BYTES: usize = 48;
        (size_of_val(&self.live_keys[..]) + self.watermarks.len() * WATERMARK_BYTES) as u64
    }
}

impl From<&Handover> for proto::Handover {
    fn from(handover: &Handover) -> Self {
        Self {
            claimed: handover.claimed.iter().map(|slot| slot.0).collect(),
            live_keys: handover.live_keys.iter().map(|key| key.0).collect(),
            watermarks: Some(handover.watermarks.encode()),
            at_rest: handover.at_rest,
        }
    }
}

impl From<proto::Handover> for Handover {
    fn from(encoded: proto::Handover) -> Self {
        Self {
            claimed: encoded.claimed.into_iter().map(Slot).collect(),
            live_keys: encoded.live_keys.into_iter().map(KeyHash).collect(),
            watermarks: Watermarks::decode(encoded.watermarks.unwrap_or_default()),
            at_rest: encoded.at_rest,
        }
    }
}
