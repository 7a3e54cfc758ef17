//! A Kafka partition of ordered jobs, and the ingest that reads it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::FanOut;
use centrifuge_schemas::order::{Arrival, Position};
use centrifuge_schemas::{Job, Submission};
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::cluster::{Cluster, submit};
use crate::world::{Mishap, Process, secs};

#[derive(Default)]
pub struct Log {
    records: Mutex<Vec<Submission>>,
    committed: Mutex<usize>,
}

pub struct Partition {
    pub log: Arc<Log>,
    reader: Reader,
}

struct Reader {
    process: Arc<Process>,
    revoked: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl Log {
    pub fn produce(&self, job: &Job) {
        let (mut records, mut job) = (self.records.lock(), job.clone());
        let position = Position { stream: 1, offset: records.len() as i64 };
        job.order.iter_mut().for_each(|order| order.arrival = Arrival::Stream(position));
        records.push(Submission::New(Arc::new(job)));
    }
}

impl Partition {
    pub fn new(cluster: &mut Cluster) -> Self {
        let log = Arc::default();
        Self { reader: Reader::start(cluster, &log), log }
    }

    /// The reader commits what it has sent, and another goes on.
    pub async fn rebalance(&mut self, cluster: &mut Cluster) {
        self.reader.revoked.cancel();
        let is_settled = tokio::time::timeout(secs(10), &mut self.reader.task).await.is_ok();
        assert!(is_settled || !cluster.ledger.is_strict(), "the reader's batches were not taken");
        self.reader = Reader::start(cluster, &self.log);
    }

    /// Another goes on from the last commit. One that thaws still sends what it had read.
    pub fn lose_reader(&mut self, cluster: &mut Cluster, mishap: Mishap) {
        self.reader.process.suffer(mishap);
        self.reader = Reader::start(cluster, &self.log);
    }
}

impl Reader {
    fn start(cluster: &mut Cluster, log: &Arc<Log>) -> Self {
        let ((process, fan_out), revoked) = (cluster.start_ingest(), CancellationToken::new());
        let task = tokio::spawn(read(log.clone(), process.clone(), fan_out, revoked.clone()));
        Self { process, revoked, task: AbortOnDropHandle::new(task) }
    }
}

async fn read(log: Arc<Log>, process: Arc<Process>, fan_out: FanOut, revoked: CancellationToken) {
    let mut next = *log.committed.lock();
    let (mut safe, mut batches) = (next, VecDeque::<(usize, JoinHandle<()>)>::new());
    while !(revoked.is_cancelled() && batches.is_empty()) {
        let jobs =
            Vec::from_iter(log.records.lock().iter().skip(next).take(process.world.pick(1..12) as usize).cloned());
        if !jobs.is_empty() && !revoked.is_cancelled() {
            next += jobs.len();
            let sent = match jobs[0].slot() {
                Some(_) => tokio::spawn(fan_out.line_up(&jobs).await.unwrap().stored()),
                None => tokio::spawn(submit(fan_out.clone(), jobs)),
            };
            batches.push_back((next, sent));
        }
        while let Some((end, _)) = batches.pop_front_if(|(_, stored)| stored.is_finished()) {
            safe = end;
        }
        // Seldom, so that a fault leaves much to read again.
        if process.world.pick(0..100) == 0 || revoked.is_cancelled() {
            *log.committed.lock() = safe;
        }
        sleep(Duration::from_millis(50)).await;
    }
}
