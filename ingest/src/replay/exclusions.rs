//! The jobs that a replay leaves out though its filter picks them. They go by the id that they first had.

use std::collections::HashMap;

use centrifuge_schemas::archive::Line;
use centrifuge_schemas::{JobId, Reason, State, Timestamp};
use centrifuge_storage::markers::{FANNED_OUT, Replays, WAITING};

use super::Report;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    Cancelled,
    Delivered,
    Waiting,
}

impl Cause {
    fn count(self, report: &mut Report) -> &mut u64 {
        match self {
            Self::Cancelled => &mut report.cancelled,
            Self::Delivered => &mut report.already_delivered,
            Self::Waiting => &mut report.still_waiting,
        }
    }
}

pub struct Exclusions {
    wants_cancelled: bool,
    /// When a replay of the job was last cancelled. Its earlier lines would send it all the same.
    cancelled_replays: HashMap<JobId, Timestamp>,
    replays: Replays,
    left_out: HashMap<JobId, Cause>,
}

impl Exclusions {
    pub fn new(wants_cancelled: bool, replays: Replays) -> Self {
        Self { wants_cancelled, cancelled_replays: HashMap::new(), replays, left_out: HashMap::new() }
    }

    /// Whether every line must come to `note` before any is asked about.
    pub fn needs_lines(&self) -> bool {
        !self.wants_cancelled || self.replays.has_waiting()
    }

    /// A replay's line is there some seconds before the marker of its end.
    pub fn note(&mut self, line: &Line) {
        let Some(first_id) = line.replay_of else { return };
        if self.replays.has(&first_id, WAITING) || self.replays.has(&first_id, FANNED_OUT) {
            self.replays.note(first_id, line.id, line.reason.final_state());
        }
        if line.reason == Reason::Cancelled {
            let latest = self.cancelled_replays.entry(first_id).or_insert(line.archived_at);
            *latest = line.archived_at.max(*latest);
        }
    }

    /// Counts each job that is left out once. One that was cancelled, replayed and then given up is no longer cancelled.
    pub fn leaves_out(&mut self, line: &Line, first_id: JobId, report: &mut Report) -> bool {
        let was_cancelled = line.reason == Reason::Cancelled
            || self.cancelled_replays.get(&first_id).is_some_and(|at| *at >= line.archived_at);
        let causes = [
            (
                self.replays.has(&first_id, State::Succeeded) || self.replays.has(&first_id, FANNED_OUT),
                Cause::Delivered,
            ),
            (self.replays.has(&first_id, WAITING), Cause::Waiting),
            (was_cancelled && !self.wants_cancelled, Cause::Cancelled),
        ];
        let cause = causes.into_iter().find_map(|(applies, cause)| applies.then_some(cause));
        self.left_out.remove(&first_id).into_iter().for_each(|earlier| *earlier.count(report) -= 1);
        cause.inspect(|cause| *cause.count(report) += 1).map(|cause| self.left_out.insert(first_id, cause)).is_some()
    }
}
