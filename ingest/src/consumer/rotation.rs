//! Round robin among the partitions that a backlog starves. It does no I/O.
//!
//! A fetch is small, so one partition with a backlog fills it, and librdkafka begins with the same partition whenever
//! its queue has been full. The others get their turn while that one is paused.

use std::collections::BTreeMap;

use super::tracker::Partition;

/// A partition with no more unread records than this catches up within a turn.
const SMALL_LAG: i64 = 5_000;
/// A pause throws away what was prefetched, so partitions that have a backlog themselves get only every fourth turn.
const BUSY_EVERY: u64 = 4;
/// So does one that has let this many turns pass, as when it cannot be fetched.
const STUCK_AFTER: u64 = 2;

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

/// Counted while none of a partition's unread records comes.
#[derive(Clone, Copy, Default)]
struct Wait {
    rounds: u64,
    silent_turns: u64,
}

#[derive(Default)]
pub struct Rotation {
    /// As of the last round.
    partitions: BTreeMap<Partition, (Progress, Wait)>,
    /// Those whose turn it is.
    starved: Vec<Partition>,
    /// Where the starved partitions were at this turn's last tick.
    ticked: Option<Vec<Option<i64>>>,
    rounds: u64,
}

impl Rotation {
    /// Ends the current turn, and gives the next to the partitions that have waited longest while others were read.
    pub fn round(&mut self, measured: impl IntoIterator<Item = (Partition, Progress)>) {
        let measured: BTreeMap<_, _> = measured.into_iter().collect();
        let stood = |partition| measured.get(partition).is_none_or(|now| now.next == self.partitions[partition].0.next);
        if self.starved.iter().all(stood) {
            self.note_silence();
        }
        let (before, mut reading) = (std::mem::take(&mut self.partitions), false);
        for (partition, now) in measured {
            let known = before.get(&partition);
            reading |= known.is_some_and(|(then, _)| then.next != now.next);
            let waiting = known.filter(|(then, _)| then.next == now.next && then.unread() > 0);
            let wait = waiting.map(|(_, wait)| Wait { rounds: wait.rounds + 1, ..*wait });
            self.partitions.insert(partition, (now, wait.unwrap_or_default()));
        }
        self.rounds += 1;
        let due = self.partitions.iter().filter(|(_, (progress, wait))| {
            let quiet = progress.unread() <= SMALL_LAG && wait.silent_turns < STUCK_AFTER;
            reading && wait.rounds > 0 && (quiet || self.rounds.is_multiple_of(BUSY_EVERY))
        });
        let longest = due.clone().map(|(_, (_, wait))| wait.rounds).max();
        let starved = due.filter(|(_, (_, wait))| Some(wait.rounds) == longest);
        self.starved = starved.map(|(partition, _)| partition.clone()).collect();
        self.ticked = None;
    }

    /// Ends a turn whose partitions have stood still since the last tick, whatever has come from the others.
    pub fn tick(&mut self, next: impl Fn(&Partition) -> Option<i64>) {
        let now = Some(self.starved.iter().map(next).collect());
        if self.ticked == now {
            self.note_silence();
        }
        self.ticked = now;
    }

    /// Ends the turn once its partitions have caught up; `next` tells where one is.
    pub fn note_reading(&mut self, next: impl Fn(&Partition) -> Option<i64>) {
        let behind = |partition| next(partition).is_some_and(|next| next < self.partitions[partition].0.end);
        if !self.starved.iter().any(behind) {
            self.starved.clear();
        }
    }

    /// Ends a turn that brings nothing. Its partitions go to the back of the line, or a stuck one would get them all.
    pub fn note_silence(&mut self) {
        for partition in self.starved.drain(..) {
            if let Some((_, wait)) = self.partitions.get_mut(&partition) {
                *wait = Wait { rounds: 0, silent_turns: wait.silent_turns + 1 };
            }
        }
    }

    pub fn is_on(&self) -> bool {
        !self.starved.is_empty()
    }

    /// Whether the partition must be paused for another's turn.
    pub fn yields(&self, partition: &Partition) -> bool {
        let has_unread = || self.partitions.get(partition).is_some_and(|(progress, _)| progress.unread() > 0);
        self.is_on() && !self.starved.contains(partition) && has_unread()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The round in which each partition is first read, if only the first one that has records and no pause ever is.
    fn first_read(ends: &[i64], stuck: Option<usize>) -> Vec<Option<u64>> {
        let partition = |id: usize| (centrifuge_schemas::Name::from("jobs"), id as i32);
        let (mut rotation, mut next, mut first) = (Rotation::default(), vec![0; ends.len()], vec![None; ends.len()]);
        for round in 0..30 {
            rotation.round((0..ends.len()).map(|id| (partition(id), Progress { next: next[id], end: ends[id] })));
            for _ in 0..10 {
                let fetched =
                    |id: &usize| next[*id] < ends[*id] && Some(*id) != stuck && !rotation.yields(&partition(*id));
                let Some(id) = (0..ends.len()).find(fetched) else {
                    rotation.note_silence();
                    continue;
                };
                next[id] = ends[id].min(next[id] + 1_000);
                first[id].get_or_insert(round);
                rotation.note_reading(|(_, id)| Some(next[*id as usize]));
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

    /// Of 40 rounds of 4 steps, the steps in which a backlog is read, beside a stuck partition and one that trickles.
    fn steps_for_the_backlog(ticks: bool) -> i64 {
        let partition = |id: usize| (centrifuge_schemas::Name::from("jobs"), id as i32);
        let (mut rotation, mut next) = (Rotation::default(), [0; 3]);
        for _ in 0..40 {
            let ends = [1_000_000, 1, next[2]];
            rotation.round((0..3).map(|id| (partition(id), Progress { next: next[id], end: ends[id] })));
            for _ in 0..4 {
                if ticks {
                    rotation.tick(|(_, id)| Some(next[*id as usize]));
                }
                next[0] += i64::from(!rotation.yields(&partition(0)));
                next[2] += 1;
                rotation.note_reading(|(_, id)| Some(next[*id as usize]));
            }
        }
        next[0]
    }

    #[test]
    fn a_partition_that_cannot_be_fetched_starves_no_backlog_while_another_trickles() {
        let (ticking, too_busy_to_tick) = (steps_for_the_backlog(true), steps_for_the_backlog(false));
        assert!(ticking >= 144 && too_busy_to_tick >= 108, "{ticking} and {too_busy_to_tick} of 160");
    }
}
