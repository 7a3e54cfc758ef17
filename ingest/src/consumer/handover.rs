//! Takes batches to the Directors and to the rejects topic, and tries until they are safe.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use centrifuge_cluster::Router;
use centrifuge_schemas::Submission;
use parking_lot::{Condvar, Mutex};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::ledger::{Cargo, FlightId, Hold, Ledger, Partition};
use super::metrics::Metrics;
use super::rejects::{Reject, RejectsTopic};
use crate::kafka::Throttle;
use crate::{KafkaOptions, batch};

/// The wait before a refused batch is tried again doubles between these.
const RETRY: Range<Duration> = Duration::from_millis(10)..Duration::from_millis(500);
/// A Director that is starting or cycling refuses for a moment, which is not worth a warning.
const WORRYING: Duration = Duration::from_secs(3);
/// How long a revoke or a stop waits for batches. The whole group's rebalance waits with it.
const SETTLE: Duration = Duration::from_secs(10);

/// What has been read since the last hand-over.
#[derive(Default)]
pub struct Batch {
    pub read: Vec<(Partition, Range<i64>)>,
    pub jobs: Vec<Submission>,
    pub job_bytes: usize,
    /// Fewer than the jobs where a route has several destinations.
    pub job_records: u64,
    pub rejects: Vec<Reject>,
    pub reject_bytes: usize,
}

impl Batch {
    pub fn is_full(&self) -> bool {
        self.jobs.len() + self.rejects.len() >= batch::JOBS || self.job_bytes + self.reject_bytes >= batch::BYTES
    }
}

pub struct Handover {
    pub ledger: Mutex<Ledger>,
    pub metrics: Metrics,
    /// Ends the tasks that are still trying.
    pub abandoned: CancellationToken,
    pub runtime: Handle,
    landed: Condvar,
    router: Router,
    rejects: RejectsTopic,
    /// Why the Directors have been refusing, once that has lasted.
    refusal: Mutex<Option<String>>,
    /// Why the rejects topic cannot be written, while that lasts.
    rejects_trouble: Mutex<Option<String>>,
    rejects_warning: Throttle,
}

impl Handover {
    pub fn new(options: &KafkaOptions, router: Router, metrics: Metrics, runtime: Handle) -> Self {
        Self {
            ledger: Mutex::default(),
            metrics,
            abandoned: CancellationToken::new(),
            runtime,
            landed: Condvar::new(),
            router,
            rejects: RejectsTopic::new(options),
            refusal: Mutex::default(),
            rejects_trouble: Mutex::default(),
            rejects_warning: Throttle::default(),
        }
    }

    /// Why jobs cannot be handed over, if so.
    pub fn refusal(&self) -> Option<String> {
        let missing = || (!self.router.has_director()).then(|| "no Director takes jobs".to_owned());
        self.refusal.lock().clone().or_else(missing)
    }

    pub fn rejects_trouble(&self) -> Option<String> {
        self.rejects_trouble.lock().clone()
    }

    pub fn dispatch(self: &Arc<Self>, batch: Batch) {
        let (mut ledger, now) = (self.ledger.lock(), Instant::now());
        if !batch.jobs.is_empty() {
            let flight = ledger.launch(Cargo::Jobs, &batch.read, batch.job_bytes, now);
            self.fly(flight, Arc::clone(self).submit(flight, batch.jobs, batch.job_records));
        }
        if !batch.rejects.is_empty() {
            let flight = ledger.launch(Cargo::Rejects, &batch.read, batch.reject_bytes, now);
            self.fly(flight, Arc::clone(self).reject(flight, batch.rejects));
        }
        for (partition, offsets) in &batch.read {
            ledger.advance(partition, offsets.end);
        }
    }

    fn fly(self: &Arc<Self>, flight: FlightId, work: impl Future<Output = ()> + Send + 'static) {
        let this = Arc::clone(self);
        self.runtime.spawn(async move {
            if this.abandoned.run_until_cancelled(work).await.is_some() {
                this.ledger.lock().land(flight);
                this.landed.notify_all();
            }
        });
    }

    async fn submit(self: Arc<Self>, flight: FlightId, mut jobs: Vec<Submission>, records: u64) {
        let (began, mut wait) = (Instant::now(), RETRY.start);
        while let Err(untaken) = self.router.submit(jobs).await {
            if began.elapsed() >= WORRYING {
                self.note_refusal(Some(format!("no Director takes jobs: {}", untaken.cause)));
            }
            // A partition that has gone to another ingest is read again there.
            let wanted = self.back_off(flight, &mut wait).await;
            jobs = untaken.jobs;
            jobs.retain(|submission| {
                let origin = submission.job().origin.as_ref();
                origin.is_none_or(|origin| wanted.contains(&(origin.topic.clone(), origin.partition)))
            });
            if jobs.is_empty() {
                return self.note_refusal(None);
            }
        }
        self.metrics.accepted.inc_by(records);
        self.note_refusal(None);
    }

    fn note_refusal(&self, refusal: Option<String>) {
        let mut known = self.refusal.lock();
        match (&*known, &refusal) {
            (None, Some(cause)) => tracing::warn!("{cause}; records wait in Kafka"),
            (Some(_), None) => tracing::info!("records no longer wait for a Director"),
            _ => {}
        }
        *known = refusal;
    }

    async fn reject(self: Arc<Self>, flight: FlightId, mut rejects: Vec<Reject>) {
        let mut wait = RETRY.start;
        while !rejects.is_empty() {
            let before = rejects.len();
            let outcome = self.rejects.copy(&mut rejects).await;
            self.metrics.rejected.inc_by((before - rejects.len()) as u64);
            if let Err(error) = outcome {
                let trouble = format!("{error}; offsets stay behind the rejected records");
                if self.rejects_warning.due() {
                    tracing::warn!("{trouble}");
                }
                *self.rejects_trouble.lock() = Some(trouble);
                let wanted = self.back_off(flight, &mut wait).await;
                rejects.retain(|reject| wanted.contains(&reject.partition()));
            }
        }
        *self.rejects_trouble.lock() = None;
    }

    async fn back_off(&self, flight: FlightId, wait: &mut Duration) -> Vec<Partition> {
        self.ledger.lock().refuse(flight, Instant::now());
        tokio::time::sleep(*wait).await;
        *wait = RETRY.end.min(*wait * 2);
        self.ledger.lock().refuse(flight, Instant::now())
    }

    /// Blocks until more may be read, or for `patience`. Returns what still holds reading back.
    pub fn wait_for_room(&self, patience: Duration) -> Option<Hold> {
        let (mut ledger, deadline) = (self.ledger.lock(), Instant::now() + patience);
        loop {
            let now = Instant::now();
            let hold = ledger.hold(now)?;
            match hold {
                Hold::Pipeline(at_most) => self.landed.wait_for(&mut ledger, at_most),
                _ if now >= deadline => return Some(hold),
                _ => self.landed.wait_until(&mut ledger, deadline),
            };
            self.metrics.held(hold, now.elapsed());
        }
    }

    /// Blocks while batches with records of these partitions may still land.
    pub fn settle(&self, partitions: &[Partition]) {
        let (mut ledger, deadline) = (self.ledger.lock(), Instant::now() + SETTLE);
        while Instant::now() < deadline && ledger.awaits(partitions, Instant::now()) {
            self.landed.wait_for(&mut ledger, RETRY.end);
        }
    }
}
