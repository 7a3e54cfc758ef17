//! Quantiles of many durations, in little memory.

use std::collections::HashMap;
use std::time::Duration;

/// Durations in milliseconds, rounded up to three digits, and how many there are of each.
#[derive(Clone, Debug, Default)]
pub struct Histogram(HashMap<u64, u64, foldhash::fast::FixedState>);

impl Histogram {
    pub fn add(&mut self, duration: Duration) {
        let millis = (duration.as_micros() as u64).div_ceil(1000).max(1);
        *self.0.entry(millis.next_multiple_of(10u64.pow(millis.ilog10().saturating_sub(2)))).or_default() += 1;
    }

    /// By nearest rank; `None` of nothing.
    pub fn quantile(&self, quantile: f64) -> Option<Duration> {
        let mut buckets: Vec<_> = self.0.iter().collect();
        buckets.sort_unstable();
        let (rank, mut passed) = ((self.0.values().sum::<u64>() as f64 * quantile).ceil() as u64, 0);
        let reaches_rank = |(_, count): &(_, &u64)| {
            passed += **count;
            passed >= rank
        };
        buckets.into_iter().find(reaches_rank).map(|(millis, _)| Duration::from_millis(*millis))
    }
}
