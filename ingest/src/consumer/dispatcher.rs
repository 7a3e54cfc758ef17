//! Takes batches to the Directors and to the rejects topic, and tries until they are safe.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use centrifuge_cluster::FanOut;
use centrifuge_schemas::Submission;
use centrifuge_storage::retry::backoff;
use parking_lot::{Condvar, Mutex};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::metrics::Metrics;
use super::offset_store::Landmark;
use super::rejects::{Reject, RejectsTopic};
use super::tracker::{Backpressure, BatchId, BatchKind, OffsetTracker, Partition, REFUSED_TOO_LONG};
use crate::kafka::Throttle;
use crate::{KafkaOptions, batch};

/// The wait before a refused batch is tried again doubles between these.
const RETRY: Range<Duration> = Duration::from_millis(10)..Duration::from_millis(500);
/// A Director that is starting or cycling refuses for a moment, which is not worth a warning.
const WARN_AFTER: Duration = Duration::from_secs(3);
const ORDERED_WARN_AFTER: Duration = Duration::from_secs(10);
/// How long a revoke or a stop waits for batches. The whole group's rebalance waits with it.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(10);

/// What has been read since the last dispatch.
#[derive(Default)]
pub struct Batch {
    pub read: Vec<(Partition, Range<i64>)>,
    /// For each of `read`, its last record.
    pub last_read: Vec<Landmark>,
    pub unordered: Jobs,
    pub ordered: Jobs,
    /// Each partition's first ordered record. Only those offsets wait for the ordered jobs.
    pub ordered_from: Vec<(Partition, Range<i64>)>,
    pub rejects: Vec<Reject>,
    pub reject_bytes: usize,
}

#[derive(Default)]
pub struct Jobs {
    pub jobs: Vec<Submission>,
    pub bytes: usize,
    /// Fewer than the jobs where a route has several destinations.
    pub records: u64,
}

impl Batch {
    pub fn is_full(&self) -> bool {
        let Self { unordered, ordered, .. } = self;
        unordered.jobs.len() + ordered.jobs.len() + self.rejects.len() >= batch::JOBS
            || unordered.bytes + ordered.bytes + self.reject_bytes >= batch::BYTES
    }
}

pub struct Dispatcher {
    pub tracker: Mutex<OffsetTracker>,
    pub metrics: Metrics,
    /// Ends the tasks that are still trying.
    pub abandoned: CancellationToken,
    pub runtime: Handle,
    completed: Condvar,
    fan_out: FanOut,
    rejects: RejectsTopic,
    /// Tells when the latest batch of ordered jobs is in the lanes.
    last_lined_up: Mutex<Option<oneshot::Receiver<()>>>,
    /// Why the Directors have been refusing, once that has lasted.
    refusal: Mutex<Option<String>>,
    /// Why the rejects topic cannot be written, while that lasts.
    pub rejects_problem: Mutex<Option<String>>,
    rejects_warning: Throttle,
    ordered_warning: Throttle,
}

impl Dispatcher {
    pub fn new(options: &KafkaOptions, fan_out: FanOut, metrics: Metrics, runtime: Handle) -> Self {
        Self {
            tracker: Mutex::default(),
            metrics,
            abandoned: CancellationToken::new(),
            runtime,
            completed: Condvar::new(),
            fan_out,
            rejects: RejectsTopic::new(options),
            last_lined_up: Mutex::default(),
            refusal: Mutex::default(),
            rejects_problem: Mutex::default(),
            rejects_warning: Throttle::default(),
            ordered_warning: Throttle::default(),
        }
    }

    /// Why jobs cannot be handed over, if so.
    pub fn refusal(&self) -> Option<String> {
        let missing = || (!self.fan_out.router.has_director()).then(|| "no Director takes jobs".to_owned());
        self.refusal.lock().clone().or_else(missing)
    }

    /// Why some ordered jobs are not taken, once that has lasted longer than a failover.
    pub fn ordered_problem(&self) -> Option<String> {
        let cause = self.fan_out.router.ordered_trouble(ORDERED_WARN_AFTER)?;
        let problem = format!("no Director takes some ordered jobs, so their partitions' offsets stay behind: {cause}");
        if self.ordered_warning.due() {
            tracing::warn!("{problem}");
        }
        Some(problem)
    }

    pub fn dispatch(self: &Arc<Self>, batch: Batch) {
        let (mut tracker, now) = (self.tracker.lock(), Instant::now());
        if !batch.unordered.jobs.is_empty() {
            let id = tracker.begin(BatchKind::Jobs, &batch.read, batch.unordered.bytes, now);
            self.spawn(id, Arc::clone(self).submit(id, batch.unordered));
        }
        if !batch.ordered.jobs.is_empty() {
            let id = tracker.begin(BatchKind::OrderedJobs, &batch.ordered_from, batch.ordered.bytes, now);
            let (lined_up, next) = oneshot::channel();
            let before = self.last_lined_up.lock().replace(next);
            self.spawn(id, Arc::clone(self).submit_in_order(id, batch.ordered, before, lined_up));
        }
        if !batch.rejects.is_empty() {
            let id = tracker.begin(BatchKind::Rejects, &batch.read, batch.reject_bytes, now);
            self.spawn(id, Arc::clone(self).reject(id, batch.rejects));
        }
        for ((partition, offsets), last) in batch.read.iter().zip(batch.last_read) {
            tracker.note_last_read(partition, last);
            tracker.advance(partition, offsets.end);
        }
    }

    fn spawn(self: &Arc<Self>, id: BatchId, work: impl Future<Output = ()> + Send + 'static) {
        let this = Arc::clone(self);
        self.runtime.spawn(async move {
            if this.abandoned.run_until_cancelled(work).await.is_some() {
                this.tracker.lock().complete(id);
                this.completed.notify_all();
            }
        });
    }

    async fn submit(self: Arc<Self>, id: BatchId, Jobs { mut jobs, records, .. }: Jobs) {
        let began = Instant::now();
        for pause in backoff(RETRY.start, RETRY.end) {
            let Err(untaken) = self.fan_out.submit(jobs).await else { break };
            if began.elapsed() >= WARN_AFTER {
                self.note_refusal(Some(format!("no Director takes jobs: {}", untaken.cause)));
            }
            // A partition that has gone to another ingest is read again there.
            let wanted = self.back_off(id, pause).await;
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

    /// They go out even if their partition goes to another ingest: a gap would pass for stored once a later job is.
    async fn submit_in_order(
        self: Arc<Self>,
        id: BatchId,
        batch: Jobs,
        before: Option<oneshot::Receiver<()>>,
        lined_up: oneshot::Sender<()>,
    ) {
        if let Some(before) = before
            && before.await.is_err()
        {
            // It was abandoned, and so is this.
            return std::future::pending().await;
        }
        let began = Instant::now();
        let pending = loop {
            match self.fan_out.line_up(&batch.jobs).await {
                Ok(pending) => break pending,
                Err(cause) if began.elapsed() >= WARN_AFTER => self.note_refusal(Some(cause)),
                Err(_) => {}
            }
            tokio::time::sleep(RETRY.end).await;
        };
        drop(batch.jobs);
        self.tracker.lock().lined_up(id, batch.bytes);
        self.completed.notify_all();
        // The next batch may have been abandoned.
        _ = lined_up.send(());
        pending.stored().await;
        self.metrics.accepted.inc_by(batch.records);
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

    async fn reject(self: Arc<Self>, id: BatchId, mut rejects: Vec<Reject>) {
        for pause in backoff(RETRY.start, RETRY.end) {
            let before = rejects.len();
            let outcome = self.rejects.copy(&mut rejects).await;
            self.metrics.rejected.inc_by((before - rejects.len()) as u64);
            if let Err(error) = outcome {
                let problem = format!("{error}; offsets stay behind the rejected records");
                if self.rejects_warning.due() {
                    tracing::warn!("{problem}");
                }
                *self.rejects_problem.lock() = Some(problem);
                let wanted = self.back_off(id, pause).await;
                rejects.retain(|reject| wanted.contains(&reject.partition()));
            }
            if rejects.is_empty() {
                break;
            }
        }
        *self.rejects_problem.lock() = None;
    }

    /// Returns the partitions whose records are still wanted after the pause.
    async fn back_off(&self, id: BatchId, pause: Duration) -> Vec<Partition> {
        self.tracker.lock().refuse(id, Instant::now());
        tokio::time::sleep(pause).await;
        self.tracker.lock().refuse(id, Instant::now())
    }

    /// Blocks until more may be read, or for `limit`. Returns what still holds reading back.
    pub fn wait_for_room(&self, limit: Duration) -> Option<Backpressure> {
        let (mut tracker, deadline) = (self.tracker.lock(), Instant::now() + limit);
        loop {
            let now = Instant::now();
            let cause = tracker.backpressure(now)?;
            match cause {
                Backpressure::Pipeline(at_most) => self.completed.wait_for(&mut tracker, at_most),
                _ if now >= deadline => return Some(cause),
                _ => self.completed.wait_until(&mut tracker, deadline),
            };
            self.metrics.held(cause, now.elapsed());
        }
    }

    /// Blocks while batches with records of these partitions may still complete.
    pub fn settle(&self, partitions: &[Partition]) {
        let (mut tracker, deadline) = (self.tracker.lock(), Instant::now() + SETTLE_TIMEOUT);
        let are_lanes_stuck = || self.fan_out.router.ordered_trouble(REFUSED_TOO_LONG).is_some();
        while Instant::now() < deadline && tracker.awaits(partitions, are_lanes_stuck(), Instant::now()) {
            self.completed.wait_for(&mut tracker, RETRY.end);
        }
    }
}
