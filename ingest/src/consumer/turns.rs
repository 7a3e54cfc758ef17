//! Turns for the partitions that a backlog crowds out. It does no I/O.
//!
//! A fetch is small, so one partition with a backlog fills it, and librdkafka begins with the same partition whenever
//! its queue has been full. The others get their turn while that one is paused.

use std::collections::BTreeMap;

use super::ledger::Partition;

/// A partition with no more unread records than this catches up within a turn.
const QUIET: i64 = 5_000;
/// A pause throws away what was prefetched, so partitions that have a backlog themselves get only every fourth turn.
const BUSY_EVERY: u64 = 4;

#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub next: i64,
    pub end: i64,
}

impl Progress {
    pub fn unread(self) -> i64 {
        self.end - self.next
    }
}

#[derive(Default)]
pub struct Turns {
    /// As of the last round, and for how many rounds none of the unread records has come.
    partitions: BTreeMap<Partition, (Progress, u64)>,
    favoured: Vec<Partition>,
    rounds: u64,
}

impl Turns {
    /// Ends the current turn, and gives the next to the partitions that have waited longest while others were read.
    pub fn round(&mut self, measured: impl IntoIterator<Item = (Partition, Progress)>) {
        let (before, mut reading) = (std::mem::take(&mut self.partitions), false);
        for (partition, now) in measured {
            let known = before.get(&partition);
            reading |= known.is_some_and(|(then, _)| then.next != now.next);
            let waiting = known.filter(|(then, _)| then.next == now.next && then.unread() > 0);
            self.partitions.insert(partition, (now, waiting.map_or(0, |(_, waited)| waited + 1)));
        }
        self.rounds += 1;
        let due = self.partitions.iter().filter(|(_, (progress, waited))| {
            reading && *waited > 0 && (progress.unread() <= QUIET || self.rounds.is_multiple_of(BUSY_EVERY))
        });
        let longest = due.clone().map(|(_, (_, waited))| waited).max();
        let favoured = due.filter(|(_, (_, waited))| Some(waited) == longest);
        self.favoured = favoured.map(|(partition, _)| partition.clone()).collect();
    }

    /// Ends the turn once its partitions have caught up; `next` tells where one is.
    pub fn note_reading(&mut self, next: impl Fn(&Partition) -> Option<i64>) {
        let behind = |partition| next(partition).is_some_and(|next| next < self.partitions[partition].0.end);
        if !self.favoured.iter().any(behind) {
            self.favoured.clear();
        }
    }

    /// Ends a turn that brings nothing. Its partitions go to the back of the line, or a stuck one would get them all.
    pub fn note_silence(&mut self) {
        for partition in self.favoured.drain(..) {
            self.partitions.entry(partition).and_modify(|(_, waited)| *waited = 0);
        }
    }

    pub fn is_on(&self) -> bool {
        !self.favoured.is_empty()
    }

    /// Whether the partition must be paused for another's turn.
    pub fn yields(&self, partition: &Partition) -> bool {
        let has_unread = || self.partitions.get(partition).is_some_and(|(progress, _)| progress.unread() > 0);
        self.is_on() && !self.favoured.contains(partition) && has_unread()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The round in which each partition is first read, if only the first one that has records and no pause ever is.
    fn first_read(ends: &[i64], stuck: Option<usize>) -> Vec<Option<u64>> {
        let partition = |id: usize| (centrifuge_schemas::Name::from("jobs"), id as i32);
        let (mut turns, mut next, mut first) = (Turns::default(), vec![0; ends.len()], vec![None; ends.len()]);
        for round in 0..30 {
            turns.round((0..ends.len()).map(|id| (partition(id), Progress { next: next[id], end: ends[id] })));
            for _ in 0..10 {
                let fetched =
                    |id: &usize| next[*id] < ends[*id] && Some(*id) != stuck && !turns.yields(&partition(*id));
                let Some(id) = (0..ends.len()).find(fetched) else {
                    turns.note_silence();
                    continue;
                };
                next[id] = ends[id].min(next[id] + 1_000);
                first[id].get_or_insert(round);
                turns.note_reading(|(_, id)| Some(next[*id as usize]));
            }
        }
        first
    }

    #[test]
    fn quiet_partitions_pass_backlogs_at_once_and_backlogs_take_turns() {
        let backlog = 1_000_000;
        assert_eq!(first_read(&[backlog, backlog, backlog, 1, 1], None), [0, 3, 7, 1, 1].map(Some));
        assert_eq!(first_read(&[backlog, 1, backlog, 1], Some(1)), [Some(0), None, Some(3), Some(1)]);
    }
}
