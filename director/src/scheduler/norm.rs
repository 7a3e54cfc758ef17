/// Below this share of successes an endpoint counts as down: sending it more would mostly add failures.
const DOWN: f32 = 0.35;

/// How a window of replies compares with what is usual for an endpoint.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Usual,
    /// More failed than chance explains: this share of the successes that were expected is missing.
    Worse(f32),
    Down,
}

/// Tells failures that load causes from failures that an endpoint has anyway. Backing off cures the first kind. The
/// second kind stays, and so becomes the norm.
#[derive(Clone, Copy, Debug)]
pub struct Norm {
    usual: f32,
    replies: u32,
    failures: u32,
}

impl Default for Norm {
    fn default() -> Self {
        Self { usual: 1.0, replies: 0, failures: 0 }
    }
}

impl Norm {
    pub fn replies(&self) -> u32 {
        self.replies
    }

    pub fn count(&mut self, failed: bool) {
        self.replies += 1;
        self.failures += u32::from(failed);
    }

    /// Failures beyond those that were to be expected.
    fn surplus(&self) -> f32 {
        self.failures as f32 - self.replies as f32 * (1.0 - self.usual)
    }

    fn noise(&self) -> f32 {
        2.0 * (self.replies as f32 * self.usual * (1.0 - self.usual)).sqrt() + 1.0
    }

    pub fn is_worse(&self) -> bool {
        self.surplus() > self.noise()
    }

    /// Judges the window, which must have a reply, and starts the next. `unloaded` says that too little was sent to
    /// have caused its failures.
    pub fn close(&mut self, unloaded: bool) -> Health {
        let replies = self.replies as f32;
        let share = 1.0 - self.failures as f32 / replies;
        let health = if share < DOWN {
            Health::Down
        } else if self.is_worse() {
            Health::Worse(1.0 - share / self.usual)
        } else {
            Health::Usual
        };
        // Under load, failures that creep up must not become the norm.
        let trust = if unloaded || self.failures == 0 || self.surplus() < -self.noise() { 0.4 } else { 0.01 };
        let weight = trust * replies / (replies + 16.0);
        *self = Self { usual: self.usual + (share - self.usual) * weight, replies: 0, failures: 0 };
        health
    }
}
