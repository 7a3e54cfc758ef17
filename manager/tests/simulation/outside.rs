//! What a process reaches besides the registry and the JobDBs: endpoints, the archive, and other Directors.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use centrifuge_cluster::{Dialer, Link, LinkError};
use centrifuge_director::{Attempt, Director, Outcome, Transport};
use centrifuge_schemas::Submission;
use centrifuge_schemas::archive::ObjectReader;
use centrifuge_schemas::control::{Member, Reply, Request};
use centrifuge_storage::StorageError;
use centrifuge_storage::archive::Archive;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::ledger::{Fate, Ledger, RETRY_AFTER};
use crate::world::{Outage, Process, secs};

pub struct Outside {
    pub ledger: Arc<Ledger>,
    pub archive_outage: Outage,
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
    async fn deliver(&self, Attempt { job, number, .. }: Attempt) -> Outcome {
        let Process { world, id, .. } = &*self.process;
        self.process.io().await;
        let status = self.outside.ledger.attempted(&job, number);
        world.note(format_args!("{id} gets {status} for attempt {number} at {}", job.id));
        let narrow = u32::from(**job.queue.destination.name() == Fate::Narrow.destination());
        {
            let mut open = self.outside.narrow.lock();
            *open = (open.0 + narrow, open.1.max(open.0 + narrow));
        }
        sleep(world.millis(5..200)).await;
        self.outside.narrow.lock().0 -= narrow;
        self.process.io().await;
        let mut outcome = Outcome::from_status(status);
        if status == 429 {
            outcome.retry_after = Some(RETRY_AFTER);
        }
        outcome
    }
}

#[async_trait]
impl Archive for Client {
    fn location(&self) -> &str {
        "memory"
    }

    async fn put(&self, _key: &str, body: Bytes) -> Result<(), StorageError> {
        self.process.io().await;
        if self.outside.archive_outage.is_on() {
            return Err(StorageError::Unavailable("the archive is down".into()));
        }
        for line in ObjectReader::new(body).unwrap() {
            self.outside.ledger.archived(line.unwrap().job().unwrap());
        }
        self.process.io().await;
        Ok(())
    }

    async fn list(&self, _prefix: &str, _after: Option<&str>) -> Result<Vec<String>, StorageError> {
        // A Director looks for jobs that were set aside, and no row is damaged here.
        Ok(Vec::new())
    }

    async fn get(&self, _key: &str) -> Result<Bytes, StorageError> {
        unreachable!("only a replay reads the archive")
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
