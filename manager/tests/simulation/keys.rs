//! The order of each key's jobs, as their endpoints see it.

use std::collections::BTreeMap;

use centrifuge_schemas::{JobId, Name, QueueKey};

type Key = (QueueKey, Name);

#[derive(Default)]
pub struct Keys {
    lines: BTreeMap<Key, Line>,
    /// With their places in their lines.
    jobs: BTreeMap<JobId, (Key, usize)>,
    violations: Vec<String>,
}

#[derive(Default)]
struct Line {
    sent: usize,
    /// So many of its first jobs have had their last reply.
    finished: usize,
    open: usize,
    latest: Option<usize>,
}

impl Keys {
    pub fn sent(&mut self, job: JobId, key: Key) {
        let line = self.lines.entry(key.clone()).or_default();
        self.jobs.insert(job, (key, line.sent));
        line.sent += 1;
    }

    /// After a fault a key may go back, and a dead Director's attempt may still be open. It never skips a job.
    pub fn began(&mut self, job: JobId, is_strict: bool) {
        let Some((key, place)) = self.jobs.get(&job) else { return };
        let line = self.lines.get_mut(key).unwrap();
        if *place > line.finished || (is_strict && (*place < line.finished || line.open > 0)) {
            let Line { finished, open, .. } = line;
            self.violations
                .push(format!("{job}, number {place} of {key:?}, began with {finished} finished and {open} open"));
        }
        (line.open, line.latest) = (line.open + 1, Some(*place));
    }

    pub fn replied(&mut self, job: JobId, is_final: bool) {
        let Some((key, place)) = self.jobs.get(&job) else { return };
        let line = self.lines.get_mut(key).unwrap();
        line.open -= 1;
        line.finished = line.finished.max(place + usize::from(is_final));
    }

    /// Once every job has ended.
    pub fn violations(&self) -> Vec<String> {
        let stale = self.lines.iter().filter(|(_, line)| line.latest != Some(line.sent - 1));
        let stale = stale.map(|(key, line)| format!("{key:?} ends on number {:?} of {}", line.latest, line.sent));
        self.violations.iter().cloned().chain(stale).collect()
    }
}
