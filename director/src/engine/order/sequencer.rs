//! Numbers a JobDB's new ordered jobs, tells repeats, and remembers what is in doubt while a commit is under way.

use std::sync::Arc;

use centrifuge_schemas::order::{KeyHash, Slot, Watermarks};
use centrifuge_schemas::{Job, Timestamp};

#[derive(Default)]
pub struct Sequencer {
    /// They cover the jobs of the latest commit, and those that are `inherited`.
    pub watermarks: Watermarks,
    /// Jobs that were in doubt in the JobDB before. They go with the next commit.
    pub inherited: Vec<Arc<Job>>,
    /// The new jobs of the latest commit, and the keys of which it has an end or a drained job.
    latest_jobs: Vec<Arc<Job>>,
    pub latest_keys: Vec<KeyHash>,
}

impl Sequencer {
    /// `ended` are the keys whose ends it has. Returns the jobs that it must store before any other.
    pub fn begin_commit(&mut self, ended: Vec<KeyHash>) -> Vec<Arc<Job>> {
        (self.latest_keys, self.latest_jobs) = (ended, std::mem::take(&mut self.inherited));
        self.latest_jobs.clone()
    }

    /// False if the job has been stored before.
    pub fn number(&mut self, job: &mut Arc<Job>, wall: Timestamp) -> bool {
        let (slot, id) = (Slot::of(&job.queue), job.id);
        let Some(order) = &mut Arc::make_mut(job).order else { return true };
        if order.position().is_some_and(|position| self.watermarks.covers(slot, position, id)) {
            return false;
        }
        order.sequence = self.watermarks.next_sequence(wall);
        self.watermarks.note(slot, order.position(), id, order.sequence);
        self.latest_jobs.push(job.clone());
        true
    }

    /// If the latest commit hangs: the jobs that the watermarks cover though they may not be stored, and every key that
    /// the JobDB may have live though the scheduler does not.
    pub fn in_doubt(&self) -> (Vec<Arc<Job>>, Vec<KeyHash>) {
        let jobs = [&self.latest_jobs[..], &self.inherited].concat();
        let keys = jobs.iter().filter_map(|job| job.key_hash());
        let keys = keys.chain(self.latest_keys.iter().copied()).collect();
        (jobs, keys)
    }
}
