//! Ordered jobs are archived in no order. A replay notes where they are, and reads them again once it knows them all.

use std::collections::{BTreeMap, HashSet};

use centrifuge_schemas::archive::Line;
use centrifuge_schemas::{Job, JobId};

/// The jobs that are in memory at once.
const PART_BYTES: u64 = 64 << 20;

/// A key's jobs end in their order. So one that has been replayed before is older than one that has not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    is_original: bool,
    sequence: u64,
    id: JobId,
}

impl Rank {
    /// `None` unless the line's job is ordered.
    pub fn of(line: &Line, job: &Job) -> Option<Self> {
        Some(Self { is_original: line.replay_of.is_none(), sequence: job.order.as_ref()?.sequence, id: line.id })
    }
}

#[derive(Default)]
pub struct OrderedJobs {
    keys: Vec<String>,
    /// Each with its size, and its object's position in `keys`.
    jobs: BTreeMap<Rank, (u32, usize)>,
}

impl OrderedJobs {
    pub fn add(&mut self, rank: Rank, size: u32, key: &str) {
        if self.keys.last().is_none_or(|last| last != key) {
            self.keys.push(key.to_owned());
        }
        self.jobs.insert(rank, (size, self.keys.len() - 1));
    }

    /// Takes the earliest jobs: the ids of their lines, by their objects' keys.
    pub fn next_part(&mut self) -> Option<BTreeMap<String, HashSet<JobId>>> {
        let (mut part, mut bytes) = (BTreeMap::<usize, HashSet<JobId>>::new(), 0);
        while bytes < PART_BYTES
            && let Some((rank, (size, object))) = self.jobs.pop_first()
        {
            part.entry(object).or_default().insert(rank.id);
            bytes += u64::from(size);
        }
        (!part.is_empty()).then(|| part.into_iter().map(|(object, ids)| (self.keys[object].clone(), ids)).collect())
    }
}
