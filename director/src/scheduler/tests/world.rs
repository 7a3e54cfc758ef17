//! A scheduler with scripted endpoints, and a clock that jumps to whatever happens next.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::control::{Member, QueueInfo, QueueQuery};
use centrifuge_schemas::order::{KeyHash, Rank};
use centrifuge_schemas::settings::{DestinationSettings, Limits, Settings, Timing};
use centrifuge_schemas::{Destination, JobId, QueueKey, Reason, Timestamp};

use crate::scheduler::{Capacity, Entry, Exit, Generation, Next, Ordered, QueueSurvey, Scheduler, Start, Survey};
use crate::{Failure, Outcome};

pub const CAPACITY: Capacity = Capacity { slots: 8192, bytes: 64 << 20, window: 256, jobs: 5_000_000 };
const EPOCH: i64 = 1_800_000_000_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// Seconds since the start.
    pub at: f64,
    pub source: u32,
    pub destination: u32,
    pub job: usize,
    pub attempt: u32,
    /// Attempts that were open at its destination, this one included.
    pub open: u32,
    pub status: u16,
}

#[derive(Clone, Copy, Debug)]
pub struct Fate {
    pub source: u32,
    pub destination: u32,
    pub produced: f64,
    pub delivered: Option<f64>,
    pub left: Option<Exit>,
}

type Endpoint = Box<dyn FnMut(&Call) -> Outcome>;

pub struct World {
    pub scheduler: Scheduler,
    pub timing: Timing,
    pub generation: Generation,
    pub size: u32,
    pub calls: Vec<Call>,
    /// The jobs of each call.
    pub batches: Vec<Vec<usize>>,
    /// A call with any of these jobs gets this status.
    pub bad: (Vec<usize>, u16),
    pub jobs: Vec<Fate>,
    pub now: Timestamp,
    endpoint: Endpoint,
    replies: BTreeMap<(Timestamp, usize), (Start, Outcome)>,
    open: BTreeMap<u32, u32>,
}

pub fn answer(status: u16, millis: u64) -> Outcome {
    Outcome { latency: Duration::from_millis(millis), ..Outcome::from_status(status) }
}

pub fn answer_after(status: u16, seconds: f64) -> Outcome {
    Outcome { retry_after: Some(Duration::from_secs_f64(seconds)), ..answer(status, 1) }
}

pub fn hang() -> Outcome {
    Outcome { latency: Duration::from_secs(10), ..Outcome::from_failure(Failure::Timeout, "timed out".into()) }
}

pub fn key(source: u32, destination: u32) -> QueueKey {
    QueueKey { source: format!("s{source}").into(), destination: Destination::Named(format!("d{destination}").into()) }
}

/// Destination 0 has `limits`; the 199 others have none.
pub fn settings(limits: Limits) -> Arc<Settings> {
    let mut settings = Settings::default();
    settings.destinations.extend((1..200).map(|number| (format!("d{number}").into(), Arc::default())));
    settings.destinations.insert("d0".into(), Arc::new(DestinationSettings { limits, ..Default::default() }));
    Arc::new(settings)
}

pub fn member(id: &str, has_share: bool) -> Member {
    Member { id: id.into(), address: String::new(), accepting: true, has_share }
}

/// A token bucket.
pub fn allowance(rate: f64, burst: f64) -> impl FnMut(f64) -> bool {
    let (mut tokens, mut filled) = (burst, 0.0);
    move |at| {
        (tokens, filled) = ((tokens + (at - filled) * rate).min(burst), at);
        let allowed = tokens >= 1.0;
        tokens -= f64::from(allowed);
        allowed
    }
}

/// The most calls in any `span` seconds.
pub fn busiest<'a>(calls: impl IntoIterator<Item = &'a Call>, span: f64) -> f64 {
    let times: Vec<f64> = calls.into_iter().map(|call| call.at).collect();
    let within = |(index, at): (usize, &f64)| times.partition_point(|later| *later < at + span) - index;
    times.iter().enumerate().map(within).max().unwrap_or(0) as f64
}

impl World {
    pub fn new(endpoint: impl FnMut(&Call) -> Outcome + 'static) -> Self {
        Self::with(Limits::default(), CAPACITY, endpoint)
    }

    pub fn with(limits: Limits, capacity: Capacity, endpoint: impl FnMut(&Call) -> Outcome + 'static) -> Self {
        let mut scheduler = Scheduler::new("me".into(), capacity, settings(limits), 7);
        scheduler.set_members(&[member("me", false)], Timestamp::ZERO);
        Self {
            scheduler,
            timing: Timing::default(),
            generation: Generation(0),
            size: 1000,
            calls: Vec::new(),
            batches: Vec::new(),
            bad: (Vec::new(), 400),
            jobs: Vec::new(),
            now: Timestamp::from_micros(EPOCH),
            endpoint: Box::new(endpoint),
            replies: BTreeMap::new(),
            open: BTreeMap::new(),
        }
    }

    pub fn seconds(&self) -> f64 {
        (self.now.as_micros() - EPOCH) as f64 / 1e6
    }

    pub fn entry(&mut self, source: u32, destination: u32) -> Entry {
        let id = JobId::new(Timestamp::ZERO, (self.jobs.len() as u128).to_be_bytes());
        self.jobs.push(Fate { source, destination, produced: self.seconds(), delivered: None, left: None });
        let (now, generation, expire_at) = (self.now, self.generation, self.now + self.timing.expire_after);
        Entry {
            id,
            place: centrifuge_storage::jobdb::Place(self.jobs.len() as i64),
            generation,
            attempts: 0,
            size: self.size,
            created_at: now,
            expire_at,
            waiting_since: now,
        }
    }

    pub fn produce(&mut self, source: u32, destination: u32, count: usize) {
        let key = key(source, destination);
        for _ in 0..count {
            let entry = self.entry(source, destination);
            self.scheduler.accept(&key, entry, None, None, self.now);
        }
    }

    /// Jobs of source 0 to destination 0, whose sequence numbers are their own.
    pub fn produce_ordered(&mut self, order_key: &str, count: usize, is_blocked: bool) {
        for _ in 0..count {
            let rank = Rank { key: KeyHash::of(&key(0, 0), order_key), sequence: self.jobs.len() as u64 };
            let entry = self.entry(0, 0);
            self.scheduler.accept(&key(0, 0), entry, None, Some(Ordered { rank, is_blocked }), self.now);
        }
    }

    /// Calls `tick` every `step` seconds.
    pub fn run_with(&mut self, seconds: f64, step: f64, mut tick: impl FnMut(&mut Self)) {
        for _ in 0..(seconds / step).round() as usize {
            tick(self);
            self.run(step);
        }
    }

    pub fn run(&mut self, seconds: f64) {
        let end = self.now + Duration::from_secs_f64(seconds);
        loop {
            self.step();
            // Real timers fire on whole milliseconds.
            let timer = self.scheduler.next_deadline(true).map(|at| (at.as_micros() + 999) / 1000 * 1000);
            let reply = self.replies.first_key_value().map(|((at, _), _)| *at);
            let next = timer.map(Timestamp::from_micros).into_iter().chain(reply).min().unwrap_or(Timestamp::NEVER);
            assert!(next > self.now, "the scheduler would spin at {}", self.seconds());
            self.now = next.min(end);
            if next >= end {
                return;
            }
        }
    }

    fn step(&mut self) {
        while let Some(reply) = self.replies.first_entry().filter(|reply| reply.key().0 <= self.now) {
            let (start, outcome) = reply.remove();
            let (at, jobs) = (self.seconds(), self.jobs_of(&start));
            *self.open.entry(self.jobs[jobs[0]].destination).or_default() -= 1;
            let (first, others) = self.scheduler.finish(start.ticket, &outcome, &self.timing, self.now).unwrap();
            for (job, next) in jobs.into_iter().zip([first].into_iter().chain(others)) {
                match next {
                    Next::Succeeded => assert!(self.jobs[job].delivered.replace(at).is_none(), "delivered twice"),
                    Next::Archive(reason) => self.jobs[job].left = Some(Exit::Archive(reason)),
                    Next::Retry(_) => {}
                }
            }
        }
        self.scheduler.upkeep(self.now);
        let mut starts = Vec::new();
        self.scheduler.poll(self.now, &mut starts);
        starts.into_iter().for_each(|start| self.call(start));
        while let Some((exit, entry)) = self.scheduler.next_leaving() {
            assert!(self.jobs[number(&entry)].left.replace(exit).is_none(), "left twice");
        }
    }

    fn jobs_of(&self, start: &Start) -> Vec<usize> {
        [&start.entry].into_iter().chain(self.scheduler.companions(start.ticket).1).map(number).collect()
    }

    fn call(&mut self, start: Start) {
        let (job, at, attempt) = (number(&start.entry), self.seconds(), start.entry.attempts);
        let Fate { source, destination, .. } = self.jobs[job];
        let open = self.open.entry(destination).or_default();
        *open += 1;
        let call = Call { at, source, destination, job, attempt, open: *open, status: 0 };
        let jobs = self.jobs_of(&start);
        let has_bad_job = self.bad.0.iter().any(|bad| jobs.contains(bad));
        let outcome = if has_bad_job { answer(self.bad.1, 10) } else { (self.endpoint)(&call) };
        self.batches.push(jobs);
        self.calls.push(Call { status: outcome.status.unwrap_or(0), ..call });
        self.replies.insert((self.now + outcome.latency, self.calls.len()), (start, outcome));
    }

    /// When the last of these jobs was delivered: infinity if one was not.
    pub fn done_at(&self, which: impl Fn(&Fate) -> bool) -> f64 {
        self.worst(which, |_| 0.0)
    }

    pub fn worst_latency(&self, which: impl Fn(&Fate) -> bool) -> f64 {
        self.worst(which, |job| job.produced)
    }

    fn worst(&self, which: impl Fn(&Fate) -> bool, from: impl Fn(&Fate) -> f64) -> f64 {
        let jobs = self.jobs.iter().filter(|job| which(job));
        jobs.map(|job| job.delivered.unwrap_or(f64::INFINITY) - from(job)).reduce(f64::max).expect("no such job")
    }

    pub fn share_of(&self, status: u16) -> f64 {
        self.calls.iter().filter(|call| call.status == status).count() as f64 / self.calls.len() as f64
    }

    pub fn archived(&self, source: u32, reason: Reason) -> usize {
        self.jobs.iter().filter(|job| job.source == source && job.left == Some(Exit::Archive(reason))).count()
    }

    pub fn queues(&self, query: QueueQuery) -> Vec<QueueInfo> {
        let mut survey = Survey::<QueueSurvey>::new(query);
        while !survey.step(&self.scheduler, self.now) {}
        survey.finish(Default::default()).items
    }

    pub fn longest(&self) -> QueueInfo {
        self.queues(QueueQuery { limit: 1, ..QueueQuery::default() }).remove(0)
    }
}

fn number(entry: &Entry) -> usize {
    u128::from_be_bytes(entry.id.as_bytes()[4..].try_into().unwrap()) as usize
}

/// Asserts that a figure is in a range, and names it if not.
#[track_caller]
pub fn expect(what: &str, figure: f64, range: impl std::ops::RangeBounds<f64> + std::fmt::Debug) {
    println!("{what}: {figure:.3}");
    assert!(range.contains(&figure), "{what} is {figure}, outside {range:?}");
}
