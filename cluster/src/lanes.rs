//! Takes ordered jobs to the Directors that hold their slots, in order: each slot has a lane, with one call at a time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::Submission;
use centrifuge_schemas::order::{Arrival, Position, Slot};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout_at};

use crate::peers::{Peer, Peers};
use crate::rendezvous::slot_weight;

/// A call takes no further jobs once it has this much.
const CALL_JOBS: usize = 4_000;
const CALL_BYTES: usize = 4 << 20;
/// No more is lined up from Kafka while this much waits.
const MAX_BYTES: usize = 32 << 20;
/// The pause after a call that has failed grows by the first, up to the second.
const PAUSE: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(100)];

#[derive(Clone)]
pub(crate) struct Lanes {
    peers: Peers,
    state: Arc<Mutex<State>>,
}

struct State {
    lanes: BTreeMap<LaneId, Lane>,
    /// The ids of the Directors that the lanes were last sent to choose from.
    directors: Vec<String>,
    /// For the next job that brings none.
    position: Position,
}

/// Drained jobs have lanes of their own: a full Director may take only those.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct LaneId {
    slot: Slot,
    is_drain: bool,
}

#[derive(Default)]
struct Lane {
    parts: VecDeque<Part>,
    /// In its parts.
    bytes: usize,
    is_sending: bool,
    /// The id of the Director that took its last call.
    holder: Option<String>,
    failures: u32,
    /// Since when its calls fail, and why the last one to the slot's home did.
    trouble: Option<(Instant, String)>,
}

/// Jobs of one slot, which are stored together.
#[derive(Default)]
struct Part {
    jobs: Vec<Submission>,
    bytes: usize,
    stored: Option<oneshot::Sender<()>>,
    /// Its stream is read again after a fault, when a later job's watermark would pass for its own.
    is_from_kafka: bool,
}

/// Tells when jobs that are in the lanes are durable.
#[derive(Default)]
pub struct Pending(Vec<(Slot, oneshot::Receiver<()>)>);

#[derive(Default)]
struct Call {
    /// Each with the number of its parts that go.
    lanes: Vec<(LaneId, usize)>,
    jobs: Vec<Submission>,
    bytes: usize,
}

impl Pending {
    pub(crate) fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// It never returns if the process ends first.
    pub async fn stored(self) {
        for (_, part) in self.0 {
            if part.await.is_err() {
                std::future::pending().await
            }
        }
    }

    /// The slots whose jobs are not all durable by then.
    pub(crate) async fn missing_at(self, deadline: Instant) -> BTreeSet<Slot> {
        let mut missing = BTreeSet::new();
        for (slot, part) in self.0 {
            if !matches!(timeout_at(deadline, part).await, Ok(Ok(()))) {
                missing.insert(slot);
            }
        }
        missing
    }
}

impl Lanes {
    pub fn new(peers: Peers, stream: u64) -> Self {
        let state = State { lanes: BTreeMap::new(), directors: Vec::new(), position: Position { stream, offset: 0 } };
        Self { peers, state: Arc::new(Mutex::new(state)) }
    }

    /// The jobs must have slots. Those that bring a position are sent until they are stored; the others, until the
    /// pending is dropped.
    pub fn push(&self, mut jobs: Vec<Submission>) -> Pending {
        let position = |job: &Submission| job.job().order.as_ref().and_then(|order| order.position());
        for siblings in jobs.chunk_by_mut(|one, other| position(one).is_some() && position(one) == position(other)) {
            siblings.sort_by_key(|job| job.job().id.digest());
        }
        let (mut state, mut parts) = (self.state.lock(), BTreeMap::<LaneId, Vec<Part>>::new());
        for mut job in jobs {
            let (slot, is_drain) = (Slot::of(&job.job().queue), matches!(job, Submission::Moved(_)));
            let is_from_kafka = position(&job).is_some();
            if !is_from_kafka
                && let Submission::New(job) = &mut job
                && let Some(order) = &mut Arc::make_mut(job).order
            {
                order.arrival = Arrival::Stream(state.position);
                state.position.offset += 1;
            }
            let parts = parts.entry(LaneId { slot, is_drain }).or_default();
            let mut part = parts.pop_if(|part| part.bytes < CALL_BYTES).unwrap_or_default();
            part.bytes += job.job().size() as usize;
            part.is_from_kafka |= is_from_kafka;
            part.jobs.push(job);
            parts.push(part);
        }
        let mut pending = Pending::default();
        for (id, part) in parts.into_iter().flat_map(|(id, parts)| parts.into_iter().map(move |part| (id, part))) {
            let (stored, awaited) = oneshot::channel();
            let lane = state.lanes.entry(id).or_default();
            lane.bytes += part.bytes;
            lane.parts.push_back(Part { stored: Some(stored), ..part });
            pending.0.push((id.slot, awaited));
        }
        self.send_all(&mut state);
        pending
    }

    /// Waits while the lanes are full.
    pub async fn room(&self) {
        while self.state.lock().lanes.values().map(|lane| lane.bytes).sum::<usize>() >= MAX_BYTES {
            sleep(PAUSE[0]).await;
        }
    }

    /// Why some lane's jobs have not been taken for this long.
    pub fn trouble(&self, lasting: Duration) -> Option<String> {
        let state = self.state.lock();
        let mut troubles = state.lanes.values().filter_map(|lane| lane.trouble.as_ref());
        troubles.find(|(since, _)| since.elapsed() >= lasting).map(|(_, cause)| cause.clone())
    }

    /// Starts a call for each lane that has jobs and none.
    fn send_all(&self, state: &mut State) {
        let directors = self.peers.accepting();
        if !directors.iter().map(|peer| &peer.id).eq(&state.directors) {
            state.directors = directors.iter().map(|peer| peer.id.clone()).collect();
            for lane in state.lanes.values_mut() {
                lane.holder.take_if(|id| !state.directors.contains(id));
                lane.failures = 0;
            }
        }
        // A call is taken whole or not at all. So lanes that have found their holder go apart from those that look for
        // it, and one that has failed goes alone.
        let mut calls = BTreeMap::<(Option<usize>, bool, bool, Option<Slot>), Vec<Call>>::new();
        for (id, lane) in state.lanes.iter_mut().filter(|(_, lane)| !lane.is_sending) {
            lane.parts.retain(|part| part.is_from_kafka || part.stored.as_ref().is_some_and(|to| !to.is_closed()));
            lane.bytes = lane.parts.iter().map(|part| part.bytes).sum();
            if lane.parts.is_empty() {
                lane.trouble = None;
                continue;
            }
            let (target, alone) = (lane.target(id.slot, &directors), lane.trouble.as_ref().map(|_| id.slot));
            let calls = calls.entry((target, lane.holder.is_some(), id.is_drain, alone)).or_default();
            let mut call = calls.pop_if(|call| !call.is_full()).unwrap_or_default();
            call.add(*id, lane);
            calls.push(call);
        }
        for ((target, ..), calls) in calls {
            for call in calls {
                tokio::spawn(self.clone().send(call, target.map(|index| directors[index].clone())));
            }
        }
    }

    async fn send(self, call: Call, target: Option<Arc<Peer>>) {
        let taken = match &target {
            Some(peer) => peer.link.submit(call.jobs).await.map_err(|error| format!("Director {}: {error}", peer.id)),
            None => Err("no Director is running".to_owned()),
        };
        if let Err(cause) = &taken {
            let failures = self.note_failure(&call.lanes, cause);
            sleep((PAUSE[0] * failures).min(PAUSE[1])).await;
        }
        let mut state = self.state.lock();
        for (id, parts) in call.lanes {
            let lane = state.lanes.entry(id).or_default();
            lane.is_sending = false;
            if taken.is_ok() {
                (lane.holder, lane.failures, lane.trouble) = (target.as_ref().map(|peer| peer.id.clone()), 0, None);
                // One who has stopped waiting has taken the outcome as unknown.
                lane.parts.drain(..parts).filter_map(|part| part.stored).for_each(|to| _ = to.send(()));
            }
        }
        self.send_all(&mut state);
    }

    /// Returns how often in a row the lanes have failed, at least.
    fn note_failure(&self, lanes: &[(LaneId, usize)], cause: &str) -> u32 {
        let mut state = self.state.lock();
        let fail = |(id, _): &(LaneId, usize)| {
            let lane = state.lanes.entry(*id).or_default();
            if lane.detour().is_none() || lane.trouble.is_none() {
                let since = lane.trouble.as_ref().map_or_else(Instant::now, |(since, _)| *since);
                lane.trouble = Some((since, cause.to_owned()));
            }
            (lane.holder, lane.failures) = (None, lane.failures.saturating_add(1));
            lane.failures
        };
        lanes.iter().map(fail).min().unwrap_or(1)
    }
}

impl Lane {
    /// The Director that has the slot is as a rule its home. Every other try goes to one of the rest, in turn: the
    /// Directors may have another list of members than this process has.
    fn target(&self, slot: Slot, directors: &[Arc<Peer>]) -> Option<usize> {
        directors.iter().position(|peer| Some(&peer.id) == self.holder.as_ref()).or_else(|| {
            let mut ranked = Vec::from_iter(0..directors.len());
            ranked.sort_by_cached_key(|index| Reverse(slot_weight(slot, &directors[*index].id)));
            ranked.get(self.detour().unwrap_or(0).checked_rem(ranked.len())?).copied()
        })
    }

    fn detour(&self) -> Option<usize> {
        (self.failures > 0 && self.failures.is_multiple_of(2)).then_some(self.failures as usize / 2)
    }
}

impl Call {
    fn is_full(&self) -> bool {
        self.jobs.len() >= CALL_JOBS || self.bytes >= CALL_BYTES
    }

    fn add(&mut self, id: LaneId, lane: &mut Lane) {
        // One part is enough to find out whether the trouble is over.
        let (mut parts, most) = (0, if lane.trouble.is_some() { 1 } else { usize::MAX });
        while let Some(part) = lane.parts.get(parts).filter(|_| !self.is_full() && parts < most) {
            self.jobs.extend_from_slice(&part.jobs);
            (self.bytes, parts) = (self.bytes + part.bytes, parts + 1);
        }
        self.lanes.push((id, parts));
        lane.is_sending = true;
    }
}
