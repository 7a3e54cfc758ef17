//! A cycle, while the slots go from the old JobDB to the new. The new one claims them first, and the old one then lets
//! them go, which also shows that they were still its own.
//!
//! An old JobDB whose server is down can show nothing. Its lock in the registry then stands in, and what it would have
//! handed over is taken from memory. Otherwise its slots' jobs would hold Kafka back until the server returns.

use std::time::Duration;

use centrifuge_schemas::Timestamp;

use super::claims::Step;
use crate::engine::lifecycle::Lifecycle;
use crate::engine::owned_jobdb::Stage;
use crate::scheduler::Generation;

const CHECK_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Passing {
    pub from: Generation,
    pub to: Generation,
    check_at: Timestamp,
}

impl Passing {
    /// The newest JobDB has just been activated. `None` if the one before it has no slots.
    pub fn begin(jobdbs: &mut Lifecycle) -> Option<Self> {
        let mut newest_first = jobdbs.owned.values_mut().rev();
        let (new, old) = newest_first.next().zip(newest_first.next())?;
        // Without watermarks it has had no ordered job for a day, and holding slots makes a JobDB cycle sooner.
        if new.stage != Stage::Active || old.order.slots().is_empty() || old.order.sequencer.watermarks.is_empty() {
            return None;
        }
        new.order.claims.inherit(&mut old.order.claims);
        new.order.writer.request();
        Some(Self { from: old.generation, to: new.generation, check_at: Timestamp::ZERO })
    }

    pub fn is_possible(&self, jobdbs: &Lifecycle) -> bool {
        jobdbs.active().is_some_and(|jobdb| jobdb.generation == self.to) && jobdbs.owned.contains_key(&self.from)
    }

    pub fn is_claimed(&self, jobdbs: &Lifecycle) -> bool {
        jobdbs.owned.get(&self.to).is_some_and(|new| new.order.claims.step() == Step::Inheriting { is_committed: true })
    }

    pub fn is_stalled(&self, jobdbs: &Lifecycle, now: Timestamp) -> bool {
        self.is_claimed(jobdbs)
            && jobdbs.owned.get(&self.from).is_some_and(|old| old.journal.stalled_for(now).is_some())
    }

    /// Whether to ask now if the old JobDB's lock has been kept.
    pub fn begin_check(&mut self, jobdbs: &Lifecycle, now: Timestamp) -> bool {
        let is_due = now >= self.check_at && self.is_stalled(jobdbs, now);
        self.check_at = if is_due { now + CHECK_PAUSE } else { self.check_at };
        is_due
    }
}
