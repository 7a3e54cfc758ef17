//! When a JobDB's handover is written.

use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::Timestamp;
use centrifuge_schemas::order::Handover;

/// One that names live keys is written again as their jobs end, after this long and a microsecond for each byte.
const REFRESH: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Publisher {
    /// The latest that has been given to a commit.
    pub last: Option<Arc<Handover>>,
    /// The next commit makes one, and writes it if it says something new.
    pub is_due: bool,
    /// The transitions that the journal had been given when the last was made.
    transitions: u64,
    refresh_at: Timestamp,
}

impl Publisher {
    pub fn names_keys(&self) -> bool {
        self.last.as_ref().is_some_and(|last| !last.live_keys.is_empty())
    }

    pub fn refresh(&mut self, transitions: u64, now: Timestamp) {
        self.is_due |= self.names_keys() && transitions != self.transitions && now >= self.refresh_at;
    }

    /// Returns it, if it is to be written.
    pub fn offer(
        &mut self,
        handover: Handover,
        is_awaited: bool,
        transitions: u64,
        now: Timestamp,
    ) -> Option<Arc<Handover>> {
        (self.is_due, self.transitions) = (false, transitions);
        self.refresh_at = now + REFRESH + Duration::from_micros(handover.size());
        let is_same = self.last.as_deref().is_some_and(|last| {
            (&last.claimed, &last.live_keys, last.at_rest) == (&handover.claimed, &handover.live_keys, handover.at_rest)
        });
        (is_awaited || !is_same).then(|| self.last.insert(Arc::new(handover)).clone())
    }
}
