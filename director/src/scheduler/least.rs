use std::time::Duration;

/// The least of the recent samples: those of this period and the one before.
#[derive(Clone, Copy, Debug)]
pub struct Least {
    periods: [Duration; 2],
    period: i64,
}

impl Default for Least {
    fn default() -> Self {
        Self { periods: [Duration::MAX; 2], period: 0 }
    }
}

impl Least {
    /// Adds a sample in the period of this number, and returns the least.
    pub fn add(&mut self, sample: Duration, period: i64) -> Duration {
        if std::mem::replace(&mut self.period, period) != period {
            self.periods = [Duration::MAX, self.periods[0]];
        }
        self.periods[0] = self.periods[0].min(sample);
        self.periods[0].min(self.periods[1])
    }
}
