//! What a process reaches besides the registry and the JobDBs: endpoints, the archive, the topic and other Directors.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use centrifuge_cluster::{Dialer, Link, LinkError};
use centrifuge_director::{Attempt, Director, Failure, Outcome, Transport};
use centrifuge_schemas::archive::{ObjectReader, is_object};
use centrifuge_schemas::control::{Member, Reply, Request};
use centrifuge_schemas::{JobOutcome, Submission};
use centrifuge_storage::StorageError;
use centrifuge_storage::archive::{Archive, Listed};
use centrifuge_storage::jobdb::Mark;
use centrifuge_storage::sink::Sink;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::ledger::{Fate, Ledger, RETRY_AFTER};
use crate::sources::check_credentials;
use crate::world::{Outage, Process, secs};

pub struct Outside {
    pub ledger: Arc<Ledger>,
    pub archive_outage: Outage,
    /// The archive's and the history's.
    pub objects: Mutex<BTreeMap<String, Bytes>>,
    pub topic_outage: Outage,
    /// By address.
    pub listening: Mutex<BTreeMap<String, (Arc<Process>, Director)>>,
    /// Attempts open at the narrow destination: now, and at most.
    pub narrow: Mutex<(u32, u32)>,
}

#[derive(Clone)]
pub struct Client {
    pub outside: Arc<Outside>,
    pub process: Arc<Process>,
}

#[async_trait]
impl Transport for Client {
    async fn deliver(&self, attempt: Attempt) -> Outcome {
        check_credentials(&attempt, self.outside.ledger.has_pairs(&attempt.job.queue.source));
        let Attempt { job, number, lease, .. } = attempt;
        let Process { world, id, .. } = &*self.process;
        self.process.io().await;
        if lease.is_some_and(|lease| lease.has_lapsed()) {
            return Outcome::from_failure(Failure::Lease, "the lease has lapsed".into());
        }
        let (jobs, status) = match **job.queue.destination.name() == Fate::Batched.destination() {
            true => self.outside.ledger.attempted_batch(&job),
            false => (vec![job.id], self.outside.ledger.attempted(&job, number)),
        };
        world.note(format_args!("{id} gets {status} for attempt {number} at {}", job.id));
        let narrow = u32::from(**job.queue.destination.name() == Fate::Narrow.destination());
        {
            let mut open = self.outside.narrow.lock();
            *open = (open.0 + narrow, open.1.max(open.0 + narrow));
        }
        sleep(world.millis(5..200)).await;
        self.outside.narrow.lock().0 -= narrow;
        let is_final = status == 200 || (jobs.len() == 1 && !matches!(status, 429 | 503));
        jobs.into_iter().for_each(|job| self.outside.ledger.keys.lock().replied(job, is_final));
        self.process.io().await;
        let mut outcome = Outcome::from_status(status);
        if status == 429 {
            outcome.retry_after = Some(RETRY_AFTER);
        }
        outcome
    }
}

impl Client {
    async fn store<T>(&self, call: impl FnOnce(&mut BTreeMap<String, Bytes>) -> T) -> Result<T, StorageError> {
        self.process.io().await;
        if self.outside.archive_outage.is_on() {
            return Err(StorageError::Unavailable("the archive is down".into()));
        }
        let reply = call(&mut self.outside.objects.lock());
        self.process.io().await;
        Ok(reply)
    }
}

#[async_trait]
impl Archive for Client {
    fn location(&self) -> &str {
        "memory"
    }

    async fn put(&self, key: &str, body: Bytes) -> Result<(), StorageError> {
        self.store(|objects| {
            // An erasure writes an object again.
            if objects.insert(key.to_owned(), body.clone()).is_none() && is_object(key) {
                ObjectReader::new(body)
                    .unwrap()
                    .for_each(|line| self.outside.ledger.archived(line.unwrap().job().unwrap()));
            }
        })
        .await
    }

    /// In short pages, so that merges fall between them.
    async fn objects(&self, prefix: &str, after: Option<&str>) -> Result<Vec<Listed>, StorageError> {
        self.store(|objects| {
            let wanted = objects.iter().filter(|(key, _)| key.starts_with(prefix) && Some(key.as_str()) > after);
            wanted.take(8).map(|(key, body)| Listed { key: key.clone(), size: body.len() as u64 }).collect()
        })
        .await
    }

    async fn get(&self, key: &str) -> Result<Bytes, StorageError> {
        self.store(|objects| objects.get(key).cloned()).await?.ok_or_else(|| StorageError::Missing(key.into()))
    }

    async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Bytes, StorageError> {
        Ok(self.get(key).await?.slice(range.start as usize..range.end as usize))
    }

    async fn delete(&self, key: &str) -> Result<(), StorageError> {
        self.store(|objects| drop(objects.remove(key))).await
    }
}

#[async_trait]
impl Sink for Client {
    fn mark(&self) -> Mark {
        Mark::Topic
    }

    fn describe(&self) -> String {
        "the topic".into()
    }

    fn delay(&self) -> Duration {
        Duration::from_millis(200)
    }

    async fn write(&self, outcomes: &[Arc<JobOutcome>]) -> Result<(), StorageError> {
        self.process.io().await;
        if self.outside.topic_outage.is_on() {
            return Err(StorageError::Unavailable("Kafka is down".into()));
        }
        outcomes.iter().for_each(|outcome| self.outside.ledger.published(outcome));
        self.process.io().await;
        Ok(())
    }
}

impl Dialer for Client {
    fn dial(&self, member: &Member) -> Result<Arc<dyn Link>, LinkError> {
        Ok(Arc::new(Connection { client: self.clone(), member: member.clone() }))
    }
}

struct Connection {
    client: Client,
    member: Member,
}

impl Connection {
    /// The Director's side runs in a task of its own, so a request that was sent is served even if its sender dies.
    async fn call<T, F>(&self, call: impl FnOnce(Director) -> F + Send + 'static) -> Result<T, LinkError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, LinkError>> + Send,
    {
        let Member { id, address, .. } = &self.member;
        let listening = self.client.outside.listening.lock().get(address).cloned();
        let Some((peer, director)) = listening.filter(|(peer, _)| peer.id == *id && !peer.dead.is_cancelled()) else {
            return Err(LinkError::Gone(format!("nothing listens at {address}")));
        };
        let served = tokio::spawn(async move {
            let serve = async {
                peer.io().await;
                let reply = call(director).await;
                peer.io().await;
                reply
            };
            peer.dead.run_until_cancelled(serve).await
        });
        let reply = timeout(secs(10), served).await.ok().and_then(Result::unwrap);
        reply.unwrap_or_else(|| Err(LinkError::Failed(format!("{address} did not answer"))))
    }
}

#[async_trait]
impl Link for Connection {
    async fn submit(&self, jobs: Vec<Submission>) -> Result<(), LinkError> {
        self.client.process.step().await;
        let reply = self.call(|director| async move { director.submit(jobs).await }).await;
        self.client.process.step().await;
        reply
    }

    async fn control(&self, request: Request) -> Result<Reply, LinkError> {
        self.client.process.io().await;
        let reply = self.call(|director| async move { director.control(request).await }).await;
        self.client.process.io().await;
        reply
    }
}
