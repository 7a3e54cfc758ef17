//! How many attempts one queue may have open.

use std::time::Duration;

use centrifuge_schemas::Timestamp;

use super::norm::{Health, Norm};

/// What a queue starts with, and the least that slow replies alone reduce it to.
const INITIAL: f32 = 8.0;
/// Prompt failures leave this many: they cost the endpoint little, and show at once when it recovers.
const FAILING: f32 = 2.0;
/// Replies may be this much slower, beyond a multiple of their best, before it counts as queueing.
const NOISE: f32 = 0.005;

/// It grows while replies stay as quick and as good as they were, and shrinks when they do not.
#[derive(Clone, Copy, Debug)]
pub struct Concurrency {
    limit: f32,
    /// What the next good window adds, as a share of the limit. It starts small again after each cut.
    growth: f32,
    norm: Norm,
    /// Seconds: the sum over this window, and the mean of the best window.
    latency: f32,
    best_latency: f32,
    /// Whether the limit held a job back in this window. An unused limit proves nothing.
    reached: bool,
    cut_at: Timestamp,
}

impl Default for Concurrency {
    fn default() -> Self {
        Self {
            limit: INITIAL,
            growth: 1.0,
            norm: Norm::default(),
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

    pub fn reach(&mut self) {
        self.reached = true;
    }

    pub fn timed_out(&mut self, started: Timestamp, now: Timestamp) {
        if started >= self.cut_at {
            self.cut(0.5, 1.0, now);
        }
    }

    pub fn replied(&mut self, failed: bool, latency: Duration, started: Timestamp, now: Timestamp) {
        // An attempt from before the last cut says nothing about the present limit.
        if started < self.cut_at {
            return;
        }
        self.norm.count(failed);
        self.latency += latency.as_secs_f32();
        if self.norm.replies() >= self.limit().max(4) || (failed && self.norm.is_worse()) {
            self.adjust(now);
        }
    }

    fn adjust(&mut self, now: Timestamp) {
        let latency = std::mem::take(&mut self.latency) / self.norm.replies() as f32;
        let reached = std::mem::take(&mut self.reached);
        if self.norm.close(self.limit <= INITIAL) != Health::Usual {
            return self.cut(0.75, FAILING, now);
        }
        // A small limit causes no queueing, so what it sees is the endpoint's own speed, even if that has changed.
        self.best_latency = if self.limit <= INITIAL { latency } else { self.best_latency.min(latency) };
        if latency > 3.0 * self.best_latency + 2.0 * NOISE {
            self.cut(0.9, INITIAL, now);
        } else if reached && latency <= 1.5 * self.best_latency + NOISE {
            self.limit *= 1.0 + self.growth;
            self.growth = (self.growth * 1.5).min(1.0);
        }
    }

    fn cut(&mut self, factor: f32, floor: f32, now: Timestamp) {
        self.limit = (self.limit * factor).max(floor.min(self.limit));
        self.growth = 0.01;
        self.cut_at = now;
    }
}
