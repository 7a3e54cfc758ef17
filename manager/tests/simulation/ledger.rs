//! The jobs, what their endpoints answer, and the account of what became of each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use centrifuge_schemas::order::{Arrival, Order};
use centrifuge_schemas::{Destination, Job, JobId, JobOutcome, Name, Origin, QueueKey, State, StoredJob, Timestamp};
use parking_lot::Mutex;

use crate::keys::Keys;
use crate::world::{World, secs};

pub const RETRY_AFTER: Duration = secs(12);
/// One of the sources, which a test may pause.
pub const HELD_SOURCE: &str = "shop-0";

/// What a job's endpoint does with it. Each is a destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Healthy,
    /// 503 for the first attempt.
    Flaky,
    /// 429 with `RETRY_AFTER` for the first attempt.
    Throttled,
    Refused,
    /// Healthy, under a `rate_limit`.
    Paced,
    /// Healthy, under a `max_concurrency`.
    Narrow,
    /// In batches, a quarter of which get 503.
    Batched,
    /// At the same destination. A batch with it gets 422.
    Spoiling,
}

impl Fate {
    pub const ALL: [Self; 7] =
        [Self::Healthy, Self::Flaky, Self::Throttled, Self::Refused, Self::Paced, Self::Narrow, Self::Batched];

    pub fn destination(self) -> String {
        format!("{:?}", if self == Self::Spoiling { Self::Batched } else { self }).to_lowercase()
    }

    pub fn is_refused(self) -> bool {
        matches!(self, Self::Refused | Self::Spoiling)
    }
}

pub struct Account {
    pub job: Arc<Job>,
    pub fate: Fate,
    pub sent_at: Timestamp,
    /// When each attempt arrived, and its number or, in a batch, the size of that.
    pub attempts: Vec<(Timestamp, u32)>,
    pub succeeded: u32,
    pub archived: u32,
    /// As the JobDB that was written to last has it.
    stored: Option<StoredJob>,
    pub moves: u32,
    /// Each end that a JobDB has committed, and each record on the outcomes topic.
    pub ends: Vec<JobOutcome>,
    pub on_topic: Vec<JobOutcome>,
}

impl Account {
    pub fn is_done(&self) -> bool {
        if self.fate.is_refused() { self.archived > 0 } else { self.succeeded > 0 }
    }
}

pub struct Ledger {
    world: Arc<World>,
    pub accounts: Mutex<BTreeMap<JobId, Account>>,
    pub keys: Mutex<Keys>,
    /// Until a fault is injected, nothing may happen twice.
    faultless: AtomicBool,
    held: AtomicBool,
    with_pairs: Mutex<BTreeSet<Name>>,
}

impl Ledger {
    pub fn new(world: Arc<World>) -> Arc<Self> {
        Arc::new(Self {
            world,
            accounts: Mutex::default(),
            keys: Mutex::default(),
            faultless: AtomicBool::new(true),
            held: AtomicBool::new(false),
            with_pairs: Mutex::default(),
        })
    }

    pub fn allow_duplicates(&self) {
        self.faultless.store(false, Ordering::Relaxed);
    }

    /// While it is set, no job of `HELD_SOURCE` may be attempted.
    pub fn set_held(&self, held: bool) {
        self.held.store(held, Ordering::Relaxed);
    }

    pub fn is_strict(&self) -> bool {
        self.faultless.load(Ordering::Relaxed)
    }

    /// From now on, these sources' attempts must go by their pairs.
    pub fn expect_pairs(&self, sources: BTreeSet<Name>) {
        *self.with_pairs.lock() = sources;
    }

    pub fn has_pairs(&self, source: &Name) -> bool {
        self.with_pairs.lock().contains(source)
    }

    /// Its payload has `padding` bytes more than it needs.
    pub fn new_job(&self, fate: Fate, padding: usize) -> Arc<Job> {
        self.add(self.draft_job(format!("shop-{}", self.world.pick(0..40)).into(), fate, padding), fate)
    }

    /// `add` must follow before the next.
    pub fn draft_job(&self, source: Name, fate: Fate, padding: usize) -> Job {
        let number = self.accounts.lock().len() as u32;
        let id = JobId::new(self.world.now(), u128::from(number).to_be_bytes());
        let queue = QueueKey { source, destination: Destination::Named(fate.destination().into()) };
        let mut job = Job::new(id, queue, [&b"\xff\0"[..], &number.to_be_bytes(), &vec![0; padding]].concat().into());
        job.idempotency_key = Some(format!("key-{number}"));
        job.headers = vec![("x-number".parse().unwrap(), number.into())];
        if fate.destination() == Fate::Batched.destination() {
            (job.payload, job.headers) = (format!("\"{id}\"").into(), Vec::new());
        }
        job.overrides.timeout = Some(secs(7));
        job.origin = Some(Origin { topic: "jobs".into(), partition: 0, offset: number.into() });
        job
    }

    pub fn add(&self, job: Job, fate: Fate) -> Arc<Job> {
        let job = Arc::new(job);
        let (attempts, succeeded, archived, stored, moves, ends, on_topic) = Default::default();
        let sent_at = self.world.now();
        let account =
            Account { job: job.clone(), fate, sent_at, attempts, succeeded, archived, stored, moves, ends, on_topic };
        self.accounts.lock().insert(job.id, account);
        job
    }

    fn with<T>(&self, job: &Job, entry: impl FnOnce(&mut Account) -> T) -> T {
        let mut accounts = self.accounts.lock();
        let account = accounts.get_mut(&job.id).expect("a job that nobody sent");
        let order = job.order_key().cloned().map(Order::new);
        assert_eq!(*account.job, Job { order, ..job.clone() }, "a job was altered");
        entry(account)
    }

    /// An attempt has arrived. Returns its status.
    pub fn attempted(&self, job: &Job, number: u32) -> u16 {
        let now = self.world.now();
        assert!(!(self.held.load(Ordering::Relaxed) && &*job.queue.source == HELD_SOURCE), "{} is paused", job.id);
        self.keys.lock().began(job.id, self.is_strict());
        self.with(job, |account| {
            let Account { fate, attempts, .. } = account;
            if self.is_strict() {
                let most = if matches!(fate, Fate::Flaky | Fate::Throttled) { 2 } else { 1 };
                assert!(number as usize == attempts.len() + 1 && number <= most, "{}: {attempts:?}, {number}", job.id);
                let early = attempts.first().is_some_and(|(first, _)| now < *first + RETRY_AFTER);
                assert!(!(early && *fate == Fate::Throttled), "{} came before its Retry-After", job.id);
            }
            attempts.push((now, number));
            let status = match (*fate, attempts.len()) {
                (Fate::Flaky, 1) => 503,
                (Fate::Throttled, 1) => 429,
                (Fate::Refused, _) => 400,
                _ => 200,
            };
            account.succeeded += u32::from(status == 200);
            status
        })
    }

    /// A batch has arrived. Returns its jobs and its status.
    pub fn attempted_batch(&self, batch: &Job) -> (Vec<JobId>, u16) {
        let ids = str::from_utf8(&batch.payload).unwrap().lines().map(|line| line.trim_matches('"').parse().unwrap());
        let (ids, mut accounts) = (Vec::<JobId>::from_iter(ids), self.accounts.lock());
        assert!(!(self.held.load(Ordering::Relaxed) && &*batch.queue.source == HELD_SOURCE), "{} is paused", batch.id);
        let status = match ids.iter().any(|id| accounts[id].fate == Fate::Spoiling) {
            true => 422,
            false => [503, 200, 200, 200][self.world.pick(0..4) as usize],
        };
        for id in &ids {
            self.keys.lock().began(*id, self.is_strict());
            let account = accounts.get_mut(id).unwrap();
            assert!(
                account.job.queue == batch.queue && !(self.is_strict() && account.is_done()),
                "{id} does not belong"
            );
            account.attempts.push((self.world.now(), ids.len() as u32));
            account.succeeded += u32::from(status == 200);
        }
        (ids, status)
    }

    pub fn archived(&self, mut job: Job) {
        // The archive's reader gives the job to replay, which will have an origin of its own.
        job.origin = self.accounts.lock().get(&job.id).and_then(|account| account.job.origin.clone());
        let fate = self.with(&job, |account| {
            account.archived += 1;
            assert!(!self.is_strict() || account.archived == 1, "{} was archived twice", job.id);
            account.fate
        });
        assert!(fate.is_refused(), "{} could have been delivered", job.id);
    }

    /// A JobDB has taken the job.
    pub fn stored(&self, stored: &StoredJob) {
        self.with(&stored.job, |account| {
            if let Some(before) = account.stored.replace(stored.clone()) {
                account.moves += 1;
                assert!(
                    !self.is_strict() || unmoved(&before) == unmoved(stored),
                    "a move changed {before:#?} into {stored:#?}"
                );
            }
        });
    }

    /// A JobDB has added to the job's history.
    pub fn advanced(&self, stored: &StoredJob) {
        if stored.last().unwrap().state != State::Moved {
            self.with(&stored.job, |account| {
                account.stored = Some(stored.clone());
                account.ends.extend(JobOutcome::of(stored.clone()));
            });
        }
    }

    /// An outcome is on the topic. Whether it came from memory or was read back, it is what a JobDB has committed.
    pub fn published(&self, outcome: &JobOutcome) {
        let mut accounts = self.accounts.lock();
        let account = accounts.get_mut(&outcome.id).expect("a job that nobody sent");
        assert!(account.ends.contains(outcome), "{outcome:#?} is none of {:#?}", account.ends);
        assert!(!self.is_strict() || account.on_topic.is_empty(), "{} is on the topic twice", outcome.id);
        account.on_topic.push(outcome.clone());
    }

    pub fn count(&self, matches: impl Fn(&Account) -> bool) -> usize {
        self.accounts.lock().values().filter(|account| matches(account)).count()
    }

    /// The most attempts that a destination saw in any stretch of this length.
    pub fn busiest(&self, fate: Fate, window: Duration) -> usize {
        let accounts = self.accounts.lock();
        let attempts = accounts.values().filter(|account| account.fate == fate).flat_map(|account| &account.attempts);
        let mut times: Vec<_> = attempts.map(|(at, _)| *at).collect();
        times.sort();
        let within = |(index, from): (usize, &Timestamp)| times.partition_point(|at| *at < *from + window) - index;
        times.iter().enumerate().map(within).max().unwrap_or(0)
    }
}

/// Without the way by which it came to its JobDB.
fn unmoved(stored: &StoredJob) -> StoredJob {
    let mut stored = stored.clone();
    Arc::make_mut(&mut stored.job).order.iter_mut().for_each(|order| order.arrival = Arrival::Unknown);
    stored
}
