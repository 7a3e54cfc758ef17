//! What a queue remembers of a few of its jobs, beyond their entries. A restart forgets it, which costs some requests.

use centrifuge_schemas::JobId;
use foldhash::HashMap;

use super::entry::Entry;

#[derive(Clone, Copy, Debug, Default)]
pub struct Note {
    /// The half of a batch that it is in, or zero.
    pub half: u64,
    /// Its attempts after which their batch was halved.
    pub halvings: u32,
    /// Those that failed on the way to the endpoint. They are counted only under `max_attempts`.
    pub failed_on_the_way: u32,
}

#[derive(Debug, Default)]
pub struct Notes(Option<Box<Noted>>);

#[derive(Debug, Default)]
struct Noted {
    jobs: HashMap<JobId, Note>,
    last_half: u64,
    in_halves: usize,
}

impl Notes {
    pub fn of(&self, entry: &Entry) -> Note {
        self.0.as_ref().and_then(|noted| noted.jobs.get(&entry.id)).copied().unwrap_or_default()
    }

    pub fn edit(&mut self, entry: &Entry) -> &mut Note {
        self.0.get_or_insert_default().jobs.entry(entry.id).or_default()
    }

    pub fn halve(&mut self, batch: &[Entry]) {
        for half in batch.chunks(batch.len().div_ceil(2)) {
            let Noted { jobs, last_half, in_halves } = &mut **self.0.get_or_insert_default();
            *last_half += 1;
            for entry in half {
                *in_halves +=
                    usize::from(std::mem::replace(&mut jobs.entry(entry.id).or_default().half, *last_half) == 0);
            }
        }
    }

    pub fn has_halves(&self) -> bool {
        self.0.as_ref().is_some_and(|noted| noted.in_halves > 0)
    }

    pub fn forget(&mut self, entry: &Entry) {
        self.0.take_if(|noted| {
            noted.in_halves -= usize::from(noted.jobs.remove(&entry.id).is_some_and(|note| note.half != 0));
            noted.jobs.is_empty()
        });
    }
}
