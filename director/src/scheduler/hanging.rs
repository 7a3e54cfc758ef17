//! Whether one queue's attempts hang. Queues whose attempts do are confined to a part of the pool: a bulkhead.

use centrifuge_schemas::Timestamp;

use super::attempt::Feedback;

#[derive(Clone, Copy, Debug, Default)]
pub struct HangDetector {
    /// Open attempts that are overdue.
    pub overdue: u32,
    /// It has an overdue attempt, or has had no prompt reply since one.
    pub hanging: bool,
    /// Its latest attempt got a reply before it was overdue.
    pub prompt: bool,
    /// It has had its turn among the hanging queues, and has not used it yet.
    admitted: bool,
}

impl HangDetector {
    /// `has_turn` says that the bulkhead has room, and that nobody waits ahead. A turn keeps while `pool_has_room`, or
    /// a queue that must also wait for its destination's limit would seldom have both at once.
    pub fn check(&mut self, has_turn: bool, pool_has_room: bool) -> Result<(), Timestamp> {
        self.admitted = self.hanging && (has_turn || (self.admitted && pool_has_room));
        if self.hanging && !self.admitted { Err(Timestamp::NEVER) } else { Ok(()) }
    }

    pub fn on_start(&mut self) {
        self.admitted = false;
    }

    pub fn on_overdue(&mut self) {
        self.overdue += 1;
        self.hanging = true;
    }

    /// An attempt is no longer open, with or without an outcome.
    pub fn release(&mut self, overdue: bool) {
        self.overdue -= u32::from(overdue);
        self.hanging &= overdue || self.overdue > 0;
    }

    pub fn on_end(&mut self, end: &Feedback) {
        if end.status.is_none() {
            self.prompt = false;
        } else if self.overdue == 0 {
            // One slow spell does not put a healthy queue in line with those that hang.
            self.hanging &= !self.prompt;
            self.prompt = !end.overdue;
        }
    }
}
