//! Which records are read but not yet safe, and so which offsets may be committed and whether more may be read.
//! It does no I/O.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use centrifuge_schemas::Name;

use super::offset_store::{Behind, Landmark, TopicOffsets};
use super::pass::{Pass, Progress, Stored};
use crate::kafka::TopicId;

/// With this many batches under way, records collect in the prefetch queue, so the next batch is large.
const PIPELINE_DEPTH: usize = 4;
/// A batch this old no longer counts against the pipeline, so one slow Director does not stop the others' jobs.
const OVERDUE_AFTER: Duration = Duration::from_millis(100);
/// All batches under way, overdue ones included.
const MAX_BATCHES: usize = 512;
const MAX_BYTES: usize = 32 << 20;
/// Further batches of ordered jobs join the last. While their slot has no holder, only their bytes stop the reading.
const MAX_ORDERED_BATCHES: usize = 64;
/// A batch that has been refused for this long is not waited for on a revoke or a stop.
pub const REFUSED_TOO_LONG: Duration = Duration::from_secs(2);

pub type Partition = (Name, i32);
pub type BatchId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchKind {
    Jobs,
    OrderedJobs,
    Rejects,
}

/// Why no more may be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backpressure {
    /// The usual state under load: it ends with the next acknowledgement, or after this long.
    Pipeline(Duration),
    NoDirector,
    SlowDirector,
    RejectsTopic,
}

/// A batch on its way to the Directors or to the rejects topic.
struct InFlight {
    kind: BatchKind,
    /// Its first offset in each partition that is still assigned.
    starts: Vec<(Partition, i64)>,
    bytes: usize,
    began: Instant,
    /// How many batches it stands for.
    parts: usize,
    refused_at: Option<Instant>,
}

#[derive(Default)]
struct Position {
    /// Where reading goes on; `None` until it is known where the partition starts.
    next: Option<i64>,
    committed: Option<i64>,
    last_read: Option<Landmark>,
    pass: Option<Pass>,
    /// The offset of the last ordered record.
    last_ordered: Option<i64>,
    /// The unordered records that earlier readers have stored.
    stored_earlier: Option<Stored>,
    /// The latest timestamp of an unordered record.
    newest_unordered: Option<i64>,
    /// `Stored::before`, as it was last committed.
    committed_unordered: Option<i64>,
    topic_id: Option<TopicId>,
    /// The client is elsewhere, and must be moved to `next`.
    needs_seek: bool,
    /// The offset of a record that was read, and waits for its schema.
    parked: Option<i64>,
    /// The offset that a fetch did not find.
    missed: Option<i64>,
    /// The offsets that were last deleted unread.
    lost: Range<i64>,
}

impl Position {
    fn move_to(&mut self, next: i64) {
        self.next = Some(if self.lost.contains(&next) { self.lost.end } else { next });
    }
}

#[derive(Default)]
pub struct OffsetTracker {
    partitions: BTreeMap<Partition, Position>,
    batches: BTreeMap<BatchId, InFlight>,
    last_id: BatchId,
}

impl OffsetTracker {
    pub fn assign(&mut self, partitions: &[Partition]) {
        self.partitions.extend(partitions.iter().map(|partition| (partition.clone(), Position::default())));
    }

    /// The client starts the partition at `next`, which is the group's offset or beyond it.
    pub fn resume_at(&mut self, partition: &Partition, committed: i64, next: i64) {
        if let Some(position) = self.partitions.get_mut(partition) {
            (position.next, position.committed) = (Some(next), Some(committed));
        }
    }

    /// Follows `resume_at` or `start_at`. Without a pass to go on with, one begins, and is committed at the next chance.
    pub fn set_progress(&mut self, partition: &Partition, progress: Option<Progress>) {
        if let Some(position) = self.partitions.get_mut(partition).filter(|position| position.pass.is_none()) {
            position.committed = position.committed.filter(|_| progress.is_some());
            position.pass = Some(progress.map_or_else(Pass::begin, |progress| progress.pass));
            position.stored_earlier = progress.and_then(|progress| progress.unordered);
        }
    }

    /// What goes with the safe offset.
    pub fn progress(&self, partition: &Partition) -> Option<Progress> {
        let (position, safe) = (self.partitions.get(partition)?, self.safe(partition)?);
        let before = self.safe_of(partition, |kind| kind != BatchKind::OrderedJobs)?;
        let own = position.newest_unordered.map(|timestamp| Stored { before, timestamp });
        let furthest = own.into_iter().chain(position.stored_earlier).max_by_key(|stored| stored.before);
        Some(Progress { pass: position.pass?, unordered: furthest.filter(|stored| stored.before > safe) })
    }

    /// Notes an unordered record. False if an earlier reader has stored its jobs.
    pub fn is_new(&mut self, partition: &Partition, offset: i64, timestamp: i64) -> bool {
        let Some(position) = self.partitions.get_mut(partition) else { return true };
        position.newest_unordered = position.newest_unordered.max(Some(timestamp));
        position.stored_earlier.is_none_or(|stored| offset >= stored.before || timestamp > stored.timestamp)
    }

    /// That of an ordered record. If its offset has fallen, Kafka has given old offsets to new records.
    pub fn pass_at(&mut self, partition: &Partition, offset: i64) -> Pass {
        let Some(position) = self.partitions.get_mut(partition) else { return Pass::begin() };
        let has_fallen = position.last_ordered.replace(offset).is_some_and(|last| last >= offset);
        *position.pass.insert(position.pass.filter(|_| !has_fallen).unwrap_or_else(Pass::begin))
    }

    /// The partitions whose start is not known yet.
    pub fn without_start(&self) -> Vec<Partition> {
        let without_start = self.partitions.iter().filter(|(_, position)| position.next.is_none());
        without_start.map(|(partition, _)| partition.clone()).collect()
    }

    /// Gives one of [`Self::without_start`] its start.
    pub fn start_at(&mut self, partition: &Partition, offset: i64) {
        if let Some(position) = self.partitions.get_mut(partition).filter(|position| position.next.is_none()) {
            (position.next, position.needs_seek) = (Some(offset), true);
        }
    }

    /// What is still under way for these partitions no longer counts, even if they come back.
    pub fn revoke(&mut self, partitions: &[Partition]) {
        self.partitions.retain(|partition, _| !partitions.contains(partition));
        for batch in self.batches.values_mut() {
            batch.starts.retain(|(partition, _)| !partitions.contains(partition));
        }
    }

    pub fn assigned(&self) -> Vec<Partition> {
        self.partitions.keys().cloned().collect()
    }

    /// Returns whether the topic was made again since one of its partitions was assigned. Those then start at 0, and
    /// their batches go on: the old topic's records are nowhere else.
    pub fn note_topic_id(&mut self, topic: &str, id: TopicId) -> bool {
        let mut changed = false;
        for (_, position) in self.partitions.iter_mut().filter(|((name, _), _)| **name == *topic) {
            if position.topic_id.replace(id).is_some_and(|known| known != id) {
                *position = Position {
                    next: Some(0),
                    needs_seek: true,
                    topic_id: Some(id),
                    pass: Some(Pass::begin()),
                    ..Position::default()
                };
                changed = true;
            }
        }
        changed
    }

    /// The partitions that the client must be moved in, and to where.
    pub fn seeks(&self) -> Vec<(Partition, i64)> {
        let needs_seek = self.partitions.iter().filter(|(_, position)| position.needs_seek);
        needs_seek.filter_map(|(partition, position)| Some((partition.clone(), position.next?))).collect()
    }

    pub fn note_seek(&mut self, partition: &Partition, offset: i64) {
        if let Some(position) = self.partitions.get_mut(partition).filter(|position| position.next == Some(offset)) {
            position.needs_seek = false;
        }
    }

    /// Where the client reads on in the partition; `None` while it must not.
    pub fn next(&self, partition: &Partition) -> Option<i64> {
        self.partitions.get(partition).filter(|position| !position.needs_seek)?.next
    }

    /// Notes that a fetch did not find this offset. Returns false for a fetch from before the partition's start.
    pub fn note_missed(&mut self, partition: &Partition, offset: i64) -> bool {
        let current = self.next(partition).is_some_and(|next| next <= offset);
        if let Some(position) = self.partitions.get_mut(partition).filter(|_| current) {
            position.missed.get_or_insert(offset);
        }
        current
    }

    /// The offsets that may have been deleted unread. While reading is `paused`, nothing is prefetched or fetched.
    pub fn possibly_lost(&self, paused: bool) -> BTreeMap<Partition, i64> {
        let offset = |(partition, position): (&Partition, &Position)| {
            Some((partition.clone(), self.next(partition).filter(|_| paused).or(position.missed)?))
        };
        self.partitions.iter().filter_map(offset).collect()
    }

    /// Skips offsets that Kafka no longer has. Returns how many of them were not counted before.
    pub fn mark_lost(&mut self, partition: &Partition, gone: Range<i64>) -> u64 {
        let Some(position) = self.partitions.get_mut(partition).filter(|position| !position.needs_seek) else {
            return 0;
        };
        position.missed = None;
        if gone.is_empty() {
            return 0;
        }
        let known = (gone.end.min(position.lost.end) - gone.start.max(position.lost.start)).max(0);
        position.lost = gone.clone();
        if let Some(next) = position.next {
            position.move_to(next);
        }
        (gone.end - gone.start - known).unsigned_abs()
    }

    /// Holds the offsets in `read` back until [`Self::complete`].
    pub fn begin(&mut self, kind: BatchKind, read: &[(Partition, Range<i64>)], bytes: usize, now: Instant) -> BatchId {
        let mut starts = Vec::from_iter(read.iter().map(|(partition, offsets)| (partition.clone(), offsets.start)));
        let mut ordered =
            self.batches.iter_mut().filter(|(_, batch)| batch.kind == kind && kind == BatchKind::OrderedJobs);
        if let Some((id, last)) = ordered.nth(MAX_ORDERED_BATCHES - 1) {
            starts.retain(|(partition, start)| {
                !last.starts.iter().any(|(other, first)| other == partition && first <= start)
            });
            last.starts.extend(starts);
            (last.bytes, last.parts) = (last.bytes + bytes, last.parts + 1);
            return *id;
        }
        self.last_id += 1;
        self.batches.insert(self.last_id, InFlight { kind, starts, bytes, began: now, parts: 1, refused_at: None });
        self.last_id
    }

    /// Every record before `next` is in a batch, or needs none.
    pub fn advance(&mut self, partition: &Partition, next: i64) {
        if let Some(position) = self.partitions.get_mut(partition).filter(|position| !position.needs_seek) {
            position.move_to(next.min(position.parked.unwrap_or(next)));
        }
    }

    /// Keeps the partition at this offset, or with `None` lets it go on.
    pub fn park(&mut self, partition: &Partition, offset: Option<i64>) {
        if let Some(position) = self.partitions.get_mut(partition) {
            position.parked = offset;
        }
    }

    /// `None` too if the partition has gone since, or has begun anew.
    pub fn parked(&self, partition: &Partition) -> Option<i64> {
        self.partitions.get(partition)?.parked
    }

    pub fn note_last_read(&mut self, partition: &Partition, record: Landmark) {
        if let Some(position) = self.partitions.get_mut(partition) {
            position.last_read = Some(record);
        }
    }

    /// So many bytes of a batch of ordered jobs are in the lanes now, which have a bound of their own.
    pub fn lined_up(&mut self, batch: BatchId, bytes: usize) {
        self.batches.entry(batch).and_modify(|batch| batch.bytes -= bytes);
    }

    pub fn complete(&mut self, batch: BatchId) {
        match self.batches.get_mut(&batch) {
            Some(InFlight { parts: parts @ 2.., .. }) => *parts -= 1,
            _ => drop(self.batches.remove(&batch)),
        }
    }

    /// Notes that a batch must try again, and returns the partitions for which that is still wanted.
    pub fn refuse(&mut self, batch: BatchId, now: Instant) -> Vec<Partition> {
        let Some(batch) = self.batches.get_mut(&batch) else { return Vec::new() };
        batch.refused_at.get_or_insert(now);
        batch.starts.iter().map(|(partition, _)| partition.clone()).collect()
    }

    /// The offset before which every record of the partition is safe; `None` until its start is known.
    pub fn safe(&self, partition: &Partition) -> Option<i64> {
        self.safe_of(partition, |_| true)
    }

    fn safe_of(&self, partition: &Partition, counts: impl Fn(BatchKind) -> bool) -> Option<i64> {
        let starts = self.batches.values().filter(|batch| counts(batch.kind)).flat_map(|batch| &batch.starts);
        let open = starts.filter(|(other, _)| other == partition).map(|(_, start)| *start);
        Some(open.fold(self.partitions.get(partition)?.next?, i64::min))
    }

    /// The safe offsets, by topic.
    pub fn safe_offsets(&self) -> BTreeMap<Name, TopicOffsets> {
        let mut topics = BTreeMap::<Name, TopicOffsets>::new();
        for (partition @ (topic, id), position) in &self.partitions {
            let Some(safe) = self.safe(partition) else { continue };
            let saved = topics.entry(topic.clone()).or_default();
            saved.topic_id = saved.topic_id.or(position.topic_id);
            saved.offsets.insert(*id, safe);
            saved.progress.extend(self.progress(partition).map(|progress| (*id, progress)));
            let behind = position.committed.filter(|committed| *committed < safe).zip(position.last_read);
            saved.behind.extend(behind.map(|(committed, last_read)| (*id, Behind { committed, last_read })));
        }
        topics
    }

    pub fn uncommitted(&self) -> Vec<(Partition, i64)> {
        let moved = |(partition, position): (&Partition, &Position)| {
            let has_progress = self.unordered_before(partition) > position.committed_unordered;
            self.safe(partition)
                .filter(|safe| Some(*safe) != position.committed || has_progress)
                .map(|safe| (partition.clone(), safe))
        };
        self.partitions.iter().filter_map(moved).collect()
    }

    /// How far the safe offsets are ahead of the group's, in all.
    pub fn uncommitted_records(&self) -> i64 {
        let ahead = |(partition, position): (&Partition, &Position)| {
            let committed = position.committed?.max(position.committed_unordered.unwrap_or(0));
            Some(self.unordered_before(partition).or(self.safe(partition))? - committed)
        };
        self.partitions.iter().filter_map(ahead).sum()
    }

    fn unordered_before(&self, partition: &Partition) -> Option<i64> {
        Some(self.progress(partition)?.unordered?.before)
    }

    pub fn note_committed_progress(&mut self, partition: &Partition, progress: Option<Progress>) {
        if let Some(position) = self.partitions.get_mut(partition) {
            position.committed_unordered = progress.and_then(|progress| Some(progress.unordered?.before));
        }
    }

    pub fn note_committed(&mut self, offsets: &[(Partition, i64)]) {
        for (partition, offset) in offsets {
            if let Some(position) = self.partitions.get_mut(partition) {
                position.committed = Some(*offset);
            }
        }
    }

    /// Whether a batch that may yet complete has records of one of these partitions.
    pub fn awaits(&self, partitions: &[Partition], are_lanes_stuck: bool, now: Instant) -> bool {
        let awaited =
            self.batches.values().filter(|batch| batch.refused_at.is_none_or(|at| now < at + REFUSED_TOO_LONG));
        let awaited = awaited.filter(|batch| !(are_lanes_stuck && batch.kind == BatchKind::OrderedJobs));
        awaited.flat_map(|batch| &batch.starts).any(|(partition, _)| partitions.contains(partition))
    }

    pub fn backpressure(&self, now: Instant) -> Option<Backpressure> {
        let of = |kind| self.batches.values().filter(move |batch| batch.kind == kind);
        let bytes = |kind| of(kind).map(|batch| batch.bytes).sum::<usize>();
        if of(BatchKind::Jobs).any(|batch| batch.refused_at.is_some()) {
            return Some(Backpressure::NoDirector);
        }
        if self.batches.len() >= MAX_BATCHES
            || self.batches.values().map(|batch| batch.bytes).sum::<usize>() >= MAX_BYTES
        {
            let rejects = of(BatchKind::Rejects).count() > MAX_BATCHES / 2 || bytes(BatchKind::Rejects) > MAX_BYTES / 2;
            return Some(if rejects { Backpressure::RejectsTopic } else { Backpressure::SlowDirector });
        }
        // What is read at once makes a batch of each kind, so ordered jobs have a pipeline of their own.
        let oldest_in_pipeline = |is_ordered: bool| {
            let batches =
                self.batches.values().rev().filter(|batch| (batch.kind == BatchKind::OrderedJobs) == is_ordered);
            batches.map(|batch| batch.began).nth(PIPELINE_DEPTH - 1)
        };
        (oldest_in_pipeline(false).max(oldest_in_pipeline(true))? + OVERDUE_AFTER)
            .checked_duration_since(now)
            .map(Backpressure::Pipeline)
    }
}

#[cfg(test)]
mod tests;
