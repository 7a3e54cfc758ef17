//! How many attempts one queue may have open: a congestion window. It grows by slow start while replies stay as quick
//! and as good as they were, and is cut by a factor on timeouts, on new failures and, as in TCP Vegas, on delay.

use centrifuge_schemas::Timestamp;

use super::attempt::Feedback;
use super::baseline::{Baseline, Health};
use super::tuning::Tuning;

#[derive(Clone, Copy, Debug)]
pub struct Concurrency {
    limit: f32,
    /// What the next good sample adds, as a share of the limit.
    growth: f32,
    baseline: Baseline,
    /// Seconds: the sum over this sample, and the mean of the best sample.
    latency: f32,
    best_latency: f32,
    /// Whether the limit held a job back in this sample. An unused limit proves nothing.
    reached: bool,
    cut_at: Timestamp,
}

impl Default for Concurrency {
    fn default() -> Self {
        Self {
            limit: Tuning::CONCURRENCY_INITIAL,
            growth: Tuning::CONCURRENCY_GROWTH_MAX,
            baseline: Baseline::default(),
            latency: 0.0,
            best_latency: f32::INFINITY,
            reached: false,
            cut_at: Timestamp::ZERO,
        }
    }
}

impl Concurrency {
    pub fn limit(&self) -> u32 {
        self.limit as u32
    }

    pub fn check(&mut self, in_flight: u32) -> Result<(), Timestamp> {
        let reached = in_flight >= self.limit();
        self.reached |= reached;
        if reached { Err(Timestamp::NEVER) } else { Ok(()) }
    }

    pub fn on_end(&mut self, end: &Feedback) {
        // Throttling is for the learned rate to answer, and an attempt from before the last cut is old news.
        if end.is_throttled() || end.started < self.cut_at {
            return;
        } else if end.timed_out {
            return self.cut(Tuning::CUT_ON_TIMEOUT, end.now);
        }
        self.baseline.count(end.failed);
        self.latency += end.latency.as_secs_f32();
        let is_complete = self.baseline.replies() >= self.limit().max(Tuning::CONCURRENCY_SAMPLE);
        if is_complete || (end.failed && self.baseline.is_worse()) {
            self.adjust(end.now);
        }
    }

    fn adjust(&mut self, now: Timestamp) {
        let latency = std::mem::take(&mut self.latency) / self.baseline.replies() as f32;
        let reached = std::mem::take(&mut self.reached);
        let unloaded = self.limit <= Tuning::CONCURRENCY_INITIAL;
        if self.baseline.judge(unloaded) != Health::Usual {
            return self.cut(Tuning::CUT_ON_FAILURES, now);
        }
        // A small limit causes no queueing, so what it sees is the endpoint's own speed, even if that has changed.
        self.best_latency = if unloaded { latency } else { self.best_latency.min(latency) };
        let (multiple, noise) = Tuning::LATENCY_TOLERANCE;
        let tolerated = multiple * self.best_latency + noise;
        if latency > 2.0 * tolerated {
            self.cut(Tuning::CUT_ON_QUEUEING, now);
        } else if reached && latency <= tolerated {
            self.limit *= 1.0 + self.growth;
            self.growth = (self.growth * Tuning::CONCURRENCY_ACCELERATION).min(Tuning::CONCURRENCY_GROWTH_MAX);
        }
    }

    fn cut(&mut self, (factor, floor): (f32, f32), now: Timestamp) {
        self.limit = (self.limit * factor).max(floor.min(self.limit));
        self.growth = Tuning::CONCURRENCY_GROWTH_AFTER_CUT;
        self.cut_at = now;
    }
}
