//! The jobs that a replay leaves out because they were cancelled.

use std::collections::{HashMap, HashSet};

use centrifuge_schemas::archive::Line;
use centrifuge_schemas::{JobId, Reason, Timestamp};

/// Jobs go by the id that they first had.
#[derive(Default)]
pub struct Cancelled {
    /// When a replay of the job was last cancelled. Its earlier lines would send it all the same.
    replays: HashMap<JobId, Timestamp>,
    pub left_out: HashSet<JobId>,
}

impl Cancelled {
    /// Every line comes here before any is asked about.
    pub fn note(&mut self, line: &Line) {
        if let Some(first_id) = line.replay_of.filter(|_| line.reason == Reason::Cancelled) {
            let latest = self.replays.entry(first_id).or_insert(line.archived_at);
            *latest = line.archived_at.max(*latest);
        }
    }

    pub fn covers(&self, line: &Line, first_id: JobId) -> bool {
        line.reason == Reason::Cancelled || self.replays.get(&first_id).is_some_and(|at| *at >= line.archived_at)
    }
}
