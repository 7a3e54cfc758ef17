//! When a JobDB's handover is written.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::Timestamp;
use centrifuge_schemas::order::{Handover, KeyHash, Slot, Watermarks};

use crate::engine::answer::Receipt;
use crate::engine::journal::Commit;

/// One that names live keys is written again as their jobs end, after this long and a microsecond for each byte.
const REFRESH: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct HandoverWriter {
    /// The latest that has been given to a commit.
    last: Option<Arc<Handover>>,
    is_wanted: bool,
    /// The scheduler lacks some of the JobDB's live jobs, so a handover would lack their keys.
    is_recovering: bool,
    /// Set once its last attempt has ended.
    at_rest: Option<bool>,
    /// Answered by the commit of the next.
    receipts: Vec<Receipt>,
    /// The transitions that the journal had been given when the last was made.
    transitions: u64,
    refresh_at: Timestamp,
}

impl HandoverWriter {
    pub fn new(is_recovering: bool) -> Self {
        Self { is_recovering, ..Self::default() }
    }

    pub fn last(&self) -> Option<&Arc<Handover>> {
        self.last.as_ref()
    }

    /// Whether the next commit is to make one.
    pub fn is_due(&self) -> bool {
        self.is_wanted && !self.is_recovering
    }

    pub fn request(&mut self) {
        self.is_wanted = true;
    }

    pub fn request_with(&mut self, receipt: Receipt) {
        self.receipts.push(receipt);
        self.request();
    }

    /// An adopted JobDB has this one. It is made anew after the recovery.
    pub fn adopt(&mut self, handover: Arc<Handover>) {
        self.last = Some(handover);
        self.request();
    }

    pub fn recovered(&mut self) {
        self.is_recovering = false;
    }

    /// No attempt is open, and none will start. Unless it is `at_rest`, the drainer makes the handover anew.
    pub fn end(&mut self, at_rest: bool) {
        self.is_wanted |= self.at_rest.is_none() && self.last.is_some();
        self.at_rest.get_or_insert(at_rest);
    }

    pub fn refresh(&mut self, transitions: u64, now: Timestamp) {
        let names_keys = self.last.as_ref().is_some_and(|last| !last.live_keys.is_empty());
        self.is_wanted |= names_keys && transitions != self.transitions && now >= self.refresh_at;
    }

    /// Adds it to the commit, if it says something new or somebody waits for it.
    pub fn write(
        &mut self,
        content: (BTreeSet<Slot>, Vec<KeyHash>, Watermarks),
        is_awaited: bool,
        transitions: u64,
        commit: &mut Commit,
    ) {
        let (claimed, live_keys, watermarks) = content;
        let handover = Handover { claimed, live_keys, watermarks, at_rest: self.at_rest == Some(true) };
        (self.is_wanted, self.transitions) = (false, transitions);
        self.refresh_at = commit.began + REFRESH + Duration::from_micros(handover.size());
        let is_same = self.last.as_deref().is_some_and(|last| {
            (&last.claimed, &last.live_keys, last.at_rest) == (&handover.claimed, &handover.live_keys, handover.at_rest)
        });
        if is_awaited || !is_same || !self.receipts.is_empty() {
            commit.batch.handover = Some(self.last.insert(Arc::new(handover)).clone());
            commit.receipts.append(&mut self.receipts);
        }
    }
}
