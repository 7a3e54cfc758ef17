//! What the engine calls. Each method passes an event or a question on to the parts that it concerns.

use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::sources::Update;
use centrifuge_schemas::batch::Batch;
use centrifuge_schemas::control::{Demand, Member, Shares, Wait};
use centrifuge_schemas::pair::{LoadedPair, SourceTable};
use centrifuge_schemas::settings::{Settings, Timing};
use centrifuge_schemas::{QueueKey, Reason, Selector, Timestamp, Transition};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::attempt::{Start, Ticket};
use super::backoff::{Ending, Next};
use super::departures::Exit;
use super::dispatcher::Dispatcher;
use super::entry::{Entry, Generation, Ordered, RetryAt};
use super::keys::Keys;
use super::overflow::Overflow;
use super::queues::Queues;
use super::rules::Rules;
use super::sweep::Sweep;
use super::tuning::Capacity;
use super::turns::Turns;
use crate::clock::Offset;
use crate::delivery::Outcome;

pub struct Scheduler {
    pub(super) queues: Queues,
    turns: Turns,
    dispatcher: Dispatcher,
    rules: Rules,
    overflow: Overflow,
    sweep: Sweep,
    /// The sweep has ended a round since the last `poll`.
    swept: bool,
    random: SmallRng,
}

impl Scheduler {
    pub fn new(director: String, capacity: Capacity, settings: Arc<Settings>, seed: u64) -> Self {
        Self {
            queues: Queues::default(),
            turns: Turns::default(),
            dispatcher: Dispatcher::new(capacity),
            rules: Rules::new(director, settings),
            overflow: Overflow::new(capacity.jobs),
            sweep: Sweep::default(),
            swept: false,
            random: SmallRng::seed_from_u64(seed),
        }
    }

    /// Takes a job that is durable. Returns whether it is likely to start soon.
    pub fn accept(
        &mut self,
        key: &QueueKey,
        entry: Entry,
        retry: Option<RetryAt>,
        ordered: Option<Ordered>,
        now: Timestamp,
    ) -> bool {
        let id =
            self.queues.find(key).unwrap_or_else(|| self.rules.add_queue(key, &mut self.queues, &mut self.turns, now));
        let queue = &mut self.queues.all[id];
        queue.active_at = now;
        queue.retry_after = queue.retry_after.max(retry.and_then(|retry| retry.not_before).unwrap_or_default());
        let soon = retry.is_none() && queue.is_short(now);
        let is_first = ordered.is_none_or(|ordered| self.queues.line_up(id, entry, retry, ordered));
        if is_first {
            self.queues.push(id, entry, retry, &mut self.turns);
        } else if self.queues.all[id].wait == Some(Wait::Batch) {
            self.queues.all[id].wake(id, &mut self.turns);
        }
        soon && is_first
    }

    /// For what concerns the lines of order keys.
    pub fn keys(&mut self) -> Keys<'_> {
        Keys { queues: &mut self.queues, turns: &mut self.turns }
    }

    /// A job that it has just accepted had failed elsewhere, or before a restart.
    pub fn recall_failure(&mut self, key: &QueueKey, entry: &Entry, failure: &Transition) {
        if let Some(id) = self.queues.find(key) {
            self.queues.all[id].recall_failure(entry, failure);
        }
    }

    pub fn upkeep(&mut self, now: Timestamp) {
        if now >= self.sweep.next_at {
            self.dispatcher.advance(&mut self.queues, now);
            self.rules.place_queues(&mut self.queues, &mut self.turns, now);
            self.swept |= self.sweep.step(&mut self.queues, &mut self.turns, &mut self.overflow, now);
            self.shed(now);
        }
    }

    /// Adds to `starts` the attempts that may start now.
    pub fn poll(&mut self, now: Timestamp, starts: &mut Vec<Start>) {
        self.dispatcher.advance(&mut self.queues, now);
        self.turns.fire_timers(now);
        self.dispatcher.hand_out_turns(&mut self.queues, &mut self.turns, now, starts);
        // Only after the other turns, so that the lines keep their order.
        if std::mem::take(&mut self.swept) {
            self.turns.call_all();
            self.dispatcher.hand_out_turns(&mut self.queues, &mut self.turns, now, starts);
        }
    }

    /// What becomes of the attempt's job, and of its companions. `None` if the ticket is not open.
    pub fn finish(
        &mut self,
        ticket: Ticket,
        outcome: &Outcome,
        timing: &Timing,
        now: Timestamp,
    ) -> Option<(Next, Vec<Next>)> {
        let Self { dispatcher, queues, turns, random, .. } = self;
        dispatcher.advance(queues, now);
        let (attempt, end) = dispatcher.close(ticket, Some(outcome), queues, turns, now)?;
        let ending =
            Ending::new(&attempt, outcome.verdict, end?, timing, &mut queues.all[attempt.queue], || random.random());
        let mut settle = |entry: &Entry| {
            let next = ending.next(entry, &mut queues.all[attempt.queue].notes);
            match next {
                Next::Retry(retry) => {
                    queues.push(attempt.queue, Entry { waiting_since: now, ..*entry }, Some(retry), turns)
                }
                _ => queues.end(attempt.queue, entry, turns),
            }
            next
        };
        Some((settle(&attempt.entry), attempt.companions.iter().map(settle).collect()))
    }

    /// The settings of an open attempt that is a batch, and its jobs but for the first.
    pub fn companions(&self, ticket: Ticket) -> (Option<&Arc<Batch>>, &[Entry]) {
        self.dispatcher.pool.get(ticket).map_or((None, &[]), |attempt| {
            (self.queues.all[attempt.queue].batching.as_ref().map(|batching| &batching.settings), &attempt.companions)
        })
    }

    /// Takes back the companions that are not `kept`.
    pub fn trim(&mut self, ticket: Ticket, kept: &[bool]) {
        let Some(attempt) = self.dispatcher.pool.get_mut(ticket) else { return };
        let (mut kept, before) = (kept.iter(), attempt.companions.len());
        for entry in attempt.companions.extract_if(.., |_| kept.next() != Some(&true)) {
            self.queues.push(attempt.queue, Entry { attempts: entry.attempts - 1, ..entry }, None, &mut self.turns);
        }
        if let Some(batching) = &mut self.queues.all[attempt.queue].batching {
            batching.on_launch(1 + attempt.companions.len(), before - attempt.companions.len());
        }
    }

    /// Takes back an attempt that was never made.
    pub fn put_back(&mut self, ticket: Ticket, now: Timestamp) {
        self.take_back(ticket, 1, now);
    }

    /// The same for one whose start is written down. It keeps its number, as after a crash.
    pub fn cut_off(&mut self, ticket: Ticket, now: Timestamp) {
        self.take_back(ticket, 0, now);
    }

    fn take_back(&mut self, ticket: Ticket, uncounted: u32, now: Timestamp) {
        if let Some((attempt, _)) = self.dispatcher.close(ticket, None, &mut self.queues, &mut self.turns, now) {
            for entry in attempt.entries() {
                self.queues.push(
                    attempt.queue,
                    Entry { attempts: entry.attempts - uncounted, ..entry },
                    None,
                    &mut self.turns,
                );
            }
        }
    }

    /// Drops an open attempt's jobs without an outcome.
    pub fn abandon(&mut self, ticket: Ticket, now: Timestamp) {
        self.dispatcher.close(ticket, None, &mut self.queues, &mut self.turns, now);
    }

    pub fn has_leaving(&self) -> bool {
        !self.queues.departures.is_empty()
    }

    /// A job that is given up must be in the journal before the next `poll`, which may start the next of its key.
    pub fn next_leaving(&mut self) -> Option<(Exit, Entry)> {
        let (exit, queue, entry) = self.queues.departures.pop()?;
        if exit != Exit::Forgotten {
            self.queues.end(queue, &entry, &mut self.turns);
        } else if let Some(queue) = self.queues.all.get_mut(queue) {
            queue.notes.forget(&entry);
        }
        Some((exit, entry))
    }

    /// When `poll` or `upkeep` next has something to do, if no event comes first.
    pub fn next_deadline(&self, may_start: bool) -> Option<Timestamp> {
        let starts = self.turns.next_timer().into_iter().chain(self.dispatcher.next_deadline());
        let sweep = (!self.queues.destinations.is_empty()).then_some(self.sweep.next_at);
        starts.filter(|_| may_start).chain(sweep).min()
    }

    /// The jobs that follow an open attempt in its queue, when it is time to fetch their payloads.
    pub fn upcoming(&mut self, ticket: Ticket, now: Timestamp) -> Vec<Entry> {
        let Some(attempt) = self.dispatcher.pool.get(ticket) else { return Vec::new() };
        self.queues.all[attempt.queue].upcoming(attempt, now)
    }

    /// Whether an open attempt's timing matters: its queue is paced, or has been stopped since it began.
    pub fn is_timed(&self, ticket: Ticket, now: Timestamp) -> bool {
        self.dispatcher.pool.get(ticket).map(|attempt| &self.queues.all[attempt.queue]).is_some_and(|queue| {
            let limit = queue.rate_limit.or(self.queues.destinations[queue.destination].rate_limit);
            limit.is_some() || queue.paused || queue.retry_after > now
        })
    }

    /// Whether the settings of an open attempt's queue have come to rule it out.
    pub fn is_ruled_out(&self, ticket: Ticket) -> bool {
        self.dispatcher.pool.get(ticket).is_some_and(|attempt| {
            let queue = &self.queues.all[attempt.queue];
            queue.unusable.is_some() || attempt.entries().any(|entry| queue.exit_for(&entry).is_some())
        })
    }

    /// Takes back an open attempt, and sends its job away, if its queue is closed to jobs from when that was first sent.
    /// It was meant for a pair that has been removed, and the config's destination of that name is not that pair.
    pub fn turn_away_replay(&mut self, ticket: Ticket, first_sent: Timestamp, now: Timestamp) -> bool {
        let leaving = self.dispatcher.pool.get(ticket).and_then(|attempt| {
            let entry = Entry { attempts: attempt.entry.attempts - 1, ..attempt.entry };
            Some((
                self.queues.all[attempt.queue].exit_for(&Entry { created_at: first_sent, ..entry })?,
                attempt.queue,
                entry,
            ))
        });
        let Some((exit, queue, entry)) = leaving else { return false };
        self.trim(ticket, &[]);
        self.abandon(ticket, now);
        self.queues.departures.push(exit, queue, vec![entry]);
        true
    }

    /// Whether an open attempt's queue turns away any jobs, which `turn_away_replay` must then see one by one.
    pub fn is_closed(&self, ticket: Ticket) -> bool {
        self.dispatcher.pool.get(ticket).is_some_and(|attempt| self.queues.all[attempt.queue].closed.is_some())
    }

    /// That of an open attempt's queue.
    pub fn pair(&self, ticket: Ticket) -> Option<Arc<LoadedPair>> {
        self.queues.all[self.dispatcher.pool.get(ticket)?.queue].pair.clone()
    }

    /// Archives the waiting jobs, and those in flight if their attempt fails.
    pub fn cancel(&mut self, selector: &Selector) -> usize {
        self.dispatcher.pool.cancel(|id| selector.matches(&self.queues.all[id].key));
        let (ids, exit) = (self.queues.select(selector), Exit::Archive(Reason::Cancelled));
        ids.into_iter().map(|id| self.queues.dismiss(id, exit, |backlog| backlog.extract(|_| true))).sum()
    }

    /// Ends backoffs and, since an operator asks for it, `Retry-After` too. Limits and the retry budget still hold.
    pub fn retry(&mut self, selector: &Selector) -> usize {
        let mut jobs = 0;
        for id in self.queues.select(selector) {
            let queue = &mut self.queues.all[id];
            queue.backlog.bring_forward(Timestamp::NEVER);
            queue.backlog.lines.iter_mut().for_each(|lines| lines.end_backoffs());
            queue.retry_after = Timestamp::ZERO;
            jobs += queue.backlog.len();
            queue.wake(id, &mut self.turns);
        }
        jobs
    }

    /// New jobs now come in `generation`; older ones are on their way out.
    pub fn begin(&mut self, generation: Generation) {
        self.dispatcher.newest = generation;
    }

    /// Drops the generation's waiting jobs, and those in flight when their attempts end. Queues keep what they learned.
    pub fn forget(&mut self, generation: Generation) {
        self.queues.departures.forget(generation);
        for id in self.queues.select(&Selector::default()) {
            self.queues.dismiss(id, Exit::Forgotten, |backlog| backlog.extract(|entry| entry.generation == generation));
        }
    }

    /// Whether the generation has attempts open, and whether any of them may hang.
    pub fn open_attempts(&self, generation: Generation) -> (bool, bool) {
        let open = self.dispatcher.pool.attempts().filter(|attempt| attempt.entry.generation == generation);
        open.fold((false, false), |(_, slow), attempt| (true, slow || self.queues.all[attempt.queue].hang.hanging))
    }

    pub fn settings(&self) -> &Arc<Settings> {
        &self.rules.settings
    }

    pub fn set_settings(&mut self, settings: Arc<Settings>, now: Timestamp) {
        self.rules.settings = settings;
        self.rules.apply(true, &mut self.queues, &mut self.turns, now);
    }

    pub fn sources(&self) -> &SourceTable {
        &self.rules.pairs.table
    }

    pub fn expire_after(&self, queue: &QueueKey) -> Duration {
        self.rules.pairs.expire_after(queue, &self.rules.settings)
    }

    pub fn update_pairs(&mut self, update: Update, offset: Offset, now: Timestamp) {
        self.rules.update_pairs(update, offset, &mut self.queues, &mut self.turns, now);
    }

    /// Why some jobs wait for their pairs.
    pub fn pairs_problem(&self) -> Option<String> {
        self.rules.pairs.problem.clone()
    }

    pub fn set_pauses(&mut self, pauses: Vec<Selector>) {
        self.rules.set_pauses(pauses, &mut self.queues, &mut self.turns);
    }

    pub fn set_members(&mut self, members: &[Member], now: Timestamp) {
        if self.rules.shares.set_members(members) {
            self.apply_shares(true, now);
        }
    }

    pub fn propose_shares(&mut self, shares: Shares, now: Timestamp) {
        let queues_changed = self.rules.shares.propose(shares);
        self.apply_shares(queues_changed, now);
    }

    /// False if no such shares were proposed.
    pub fn confirm_shares(&mut self, epoch: u64, now: Timestamp) -> bool {
        self.rules.shares.confirm(epoch).map(|queues_changed| self.apply_shares(queues_changed, now)).is_some()
    }

    fn apply_shares(&mut self, queues_changed: bool, now: Timestamp) {
        self.rules.apply(queues_changed && self.rules.has_limits(), &mut self.queues, &mut self.turns, now);
    }

    pub fn has_share(&self) -> bool {
        self.rules.shares.from_manager
    }

    /// Whether it has a part of the limits, or needs none.
    pub fn can_deliver(&self) -> bool {
        self.rules.shares.has_part() || !self.rules.settings.has_limits()
    }

    pub fn demand(&self, now: Timestamp) -> Demand {
        self.rules.demand(&self.queues, &self.turns, now)
    }

    /// A queue is long by `max_bytes`. Jobs overflow beyond `overflow_bytes`, which is more where that frees nothing.
    pub fn set_room(&mut self, max_bytes: u64, overflow_bytes: u64) {
        self.overflow.set_room(max_bytes, overflow_bytes);
    }

    /// Makes room in a full Director, from the longest queues that something other than the Director holds back.
    pub fn shed(&mut self, now: Timestamp) {
        self.overflow.shed(&mut self.queues, now);
    }

    pub fn is_full(&self) -> bool {
        self.queues.jobs > self.overflow.max_jobs
    }

    /// Whether any of these queues has a large part of the bytes that may wait, or had a moment ago.
    pub fn has_long_queue<'a>(&self, mut keys: impl Iterator<Item = &'a QueueKey>, now: Timestamp) -> bool {
        keys.any(|key| self.overflow.is_long(key, &self.queues, now))
    }

    /// Whether jobs are waiting only for the Director itself.
    pub fn is_saturated(&self) -> bool {
        self.turns.has_next()
    }

    pub fn in_flight(&self) -> usize {
        self.dispatcher.pool.attempts().len()
    }

    pub fn queue_count(&self) -> usize {
        self.queues.all.len()
    }

    pub fn waiting_bytes(&self) -> u64 {
        self.queues.bytes
    }

    /// For how long the oldest waiting job has been here.
    pub fn oldest_age(&self, now: Timestamp) -> Duration {
        self.sweep.oldest.map_or(Duration::ZERO, |accepted| now.since(accepted))
    }
}
