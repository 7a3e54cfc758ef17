//! What is remembered of waiting jobs' earlier attempts, so that their outcomes need no read of the JobDB.

use centrifuge_schemas::limits::LATEST_ATTEMPTS;
use centrifuge_schemas::{JobId, Transition};
use foldhash::{HashMap, HashSet};

pub struct Trails {
    /// All of a job's transitions so far, in the wall clock's time.
    steps: HashMap<JobId, Vec<Transition>>,
    bytes: u64,
    capacity: u64,
    /// Jobs that have a span only because an attempt failed. Their traces are owed an end.
    traced: HashSet<JobId>,
}

fn size(steps: &Vec<Transition>) -> u64 {
    let texts = steps.iter().flat_map(|step| [&step.error, &step.excerpt]).flatten().map(String::len);
    (size_of::<(JobId, Vec<Transition>)>() + steps.capacity() * size_of::<Transition>() + texts.sum::<usize>()) as u64
}

impl Trails {
    pub fn new(capacity: u64) -> Self {
        Self { steps: HashMap::default(), bytes: 0, capacity, traced: HashSet::default() }
    }

    /// Keeps them if there is room. A long history is left to the JobDB, which knows what to leave out of it.
    pub fn keep(&mut self, id: JobId, steps: Vec<Transition>) {
        let bytes = size(&steps);
        if self.bytes + bytes <= self.capacity && steps.last().is_some_and(|last| last.attempt < LATEST_ATTEMPTS) {
            self.bytes += bytes;
            self.bytes -= self.steps.insert(id, steps).as_ref().map_or(0, size);
        }
    }

    /// The transitions that led up to this attempt, if all are known.
    pub fn take(&mut self, id: &JobId, attempt: u32) -> Option<Vec<Transition>> {
        let steps = self.steps.remove(id)?;
        self.bytes -= size(&steps);
        Some(steps).filter(|steps| steps.last().is_some_and(|last| last.attempt + 1 == attempt))
    }

    pub fn note_traced(&mut self, id: JobId) {
        self.traced.insert(id);
    }

    pub fn is_traced(&self, id: &JobId) -> bool {
        self.traced.contains(id)
    }

    /// The job no longer waits here.
    pub fn forget(&mut self, id: &JobId) {
        self.take(id, 0);
        self.traced.remove(id);
    }
}

#[cfg(test)]
mod tests {
    use centrifuge_schemas::State;

    use super::super::fixtures::{NOW, id};
    use super::*;

    #[test]
    fn trails_stay_within_their_room_and_one_with_a_gap_is_not_used() {
        let steps = || vec![Transition::new(State::AwaitingRetry, NOW, 1)];
        let mut trails = Trails::new(2 * size(&steps()));
        (0..3).for_each(|number| trails.keep(id(number), steps()));
        assert_eq!(
            [trails.take(&id(0), 2), trails.take(&id(1), 3), trails.take(&id(2), 2)],
            [Some(steps()), None, None]
        );
        assert_eq!(trails.bytes, 0);
    }
}
