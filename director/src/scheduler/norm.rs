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

    pub fn is_worse(&self) -> bool {
        let expected = self.replies as f32 * (1.0 - self.usual);
        self.failures as f32 > expected + 2.0 * (expected * self.usual).sqrt() + 1.0
    }

    /// Judges the window, which must have a reply, and starts the next.
    pub fn close(&mut self) -> Health {
        let replies = self.replies as f32;
        let share = 1.0 - self.failures as f32 / replies;
        let health = if share < DOWN {
            Health::Down
        } else if self.is_worse() {
            Health::Worse(1.0 - share / self.usual)
        } else {
            Health::Usual
        };
        // Good news is believed sooner, so that a spell of overload does not become the norm.
        let weight =
            if share > self.usual { 0.5 * replies / (replies + 8.0) } else { 0.2 * replies / (replies + 16.0) };
        *self = Self { usual: self.usual + (share - self.usual) * weight, replies: 0, failures: 0 };
        health
    }
}
