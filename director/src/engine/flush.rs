//! Follows what has ended so far through the journal, the archiver and the history, while more keeps coming.

use super::lifecycle::Lifecycle;
use super::owned_jobdb::OwnedJobDb;
use crate::scheduler::Generation;

/// How much of a part's work is done, and how much it has been given.
type Progress = fn(&OwnedJobDb) -> (u64, u64);

/// Each feeds the next.
const STAGES: [Progress; 3] =
    [|jobdb| jobdb.journal.progress(), |jobdb| jobdb.archiver.progress(), OwnedJobDb::history_progress];

#[derive(Default)]
pub struct Flush {
    begun_stages: usize,
    /// What each JobDB must reach in the latest of them.
    goals: Vec<(Generation, u64)>,
}

impl Flush {
    /// `None` once it is over.
    pub fn advance(mut self, jobdbs: &Lifecycle) -> Option<Self> {
        loop {
            if let Some(stage) = self.begun_stages.checked_sub(1).map(|stage| STAGES[stage]) {
                self.goals.retain(|(owned, goal)| jobdbs.owned.get(owned).is_some_and(|jobdb| stage(jobdb).0 < *goal));
            }
            if !self.goals.is_empty() {
                return Some(self);
            }
            let stage = STAGES.get(self.begun_stages)?;
            self.goals = jobdbs.owned.values().map(|jobdb| (jobdb.generation, stage(jobdb).1)).collect();
            self.begun_stages += 1;
        }
    }

    /// Whether the stage that it waits for would gather more work first. The journal is prompt by itself.
    pub fn needs_hurry(&self) -> bool {
        self.begun_stages > 1
    }
}
