//! Notices the end of an outage, so that retries need not sit out a long backoff. It counts as a load balancer's health
//! check does: down after `fall` failures in a row, and up after `rise` successes in a row.

use centrifuge_schemas::Timestamp;

use super::tuning::RecoveryThresholds;

#[derive(Clone, Copy, Debug, Default)]
pub struct RecoveryDetector {
    pub failures_in_a_row: u32,
    successes_in_a_row: u32,
    down: bool,
    recoveries: u8,
    next_at: Timestamp,
}

impl RecoveryDetector {
    pub fn count(&mut self, failed: bool, thresholds: &RecoveryThresholds) {
        self.failures_in_a_row = if failed { self.failures_in_a_row.saturating_add(1) } else { 0 };
        self.successes_in_a_row = if failed { 0 } else { self.successes_in_a_row.saturating_add(1) };
        self.down |= self.failures_in_a_row >= thresholds.fall;
    }

    /// True once for each recovery.
    pub fn take_recovery(&mut self, thresholds: &RecoveryThresholds, now: Timestamp) -> bool {
        let recovered = self.down && self.successes_in_a_row >= thresholds.rise && now >= self.next_at;
        if recovered {
            let gap = thresholds.min_gap.saturating_mul(2_u32.saturating_pow(self.recoveries.into()));
            (self.down, self.next_at) = (false, now + gap.min(thresholds.max_gap));
            self.recoveries = self.recoveries.saturating_add(1);
        }
        recovered
    }

    /// Forgets past outages, unless the last was a moment ago.
    pub fn reset(&mut self, now: Timestamp) {
        if now >= self.next_at {
            *self = Self::default();
        }
    }
}
