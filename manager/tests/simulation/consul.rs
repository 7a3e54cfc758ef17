//! The local registry, made to behave like Consul: sessions lapse, it goes down, and it loses its data.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use centrifuge_cluster::registry::{Listing, LocalRegistry, Registry, SESSION_TTL, SessionId};
use centrifuge_storage::{Result, StorageError};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::world::{Outage, Process, secs};

#[derive(Default)]
pub struct Consul {
    store: Mutex<Arc<LocalRegistry>>,
    renewed: Mutex<BTreeMap<SessionId, Instant>>,
    outage: Outage,
    /// Whether calls time out during the outage, rather than being refused.
    hangs: Mutex<bool>,
    went_down: Notify,
    /// By the id of the process that uses each.
    agent_outages: Mutex<BTreeMap<String, Outage>>,
}

#[derive(Clone, Copy, Debug)]
pub enum Failure {
    /// Sessions survive, and their timers start anew.
    Restart,
    /// Calls time out, and sessions lapse meanwhile.
    Partition,
    DataLoss,
}

impl Consul {
    pub fn start() -> Arc<Self> {
        let consul = Arc::new(Self::default());
        tokio::spawn(Self::end_lapsed_sessions(Arc::downgrade(&consul)));
        consul
    }

    pub fn fail(&self, failure: Failure, length: Duration) {
        self.outage.begin(length);
        self.went_down.notify_waiters();
        *self.hangs.lock() = matches!(failure, Failure::Partition);
        match failure {
            Failure::Restart => self.renewed.lock().values_mut().for_each(|at| *at = Instant::now() + length),
            Failure::Partition => {}
            Failure::DataLoss => *self.store.lock() = Arc::default(),
        }
    }

    /// The agent leaves the cluster, which ends the sessions that were made through it.
    pub async fn restart_agent(&self, process: &Process, length: Duration) {
        process.world.note(format_args!("the agent of {} is away for {length:?}", process.id));
        self.agent_outages.lock().entry(process.id.clone()).or_default().begin(length);
        let holder = format!("{}@", process.id);
        let ended: Vec<_> = self.renewed.lock().extract_if(.., |session, _| session.0.starts_with(&holder)).collect();
        for (session, _) in ended {
            self.store().close_session(&session).await.unwrap();
        }
    }

    pub fn store(&self) -> Arc<LocalRegistry> {
        self.store.lock().clone()
    }

    /// As late as the real one does.
    async fn end_lapsed_sessions(consul: Weak<Self>) {
        while let Some(consul) = consul.upgrade() {
            sleep(Duration::from_millis(500)).await;
            let lapsed: Vec<_> =
                consul.renewed.lock().extract_if(.., |_, at| at.elapsed() >= SESSION_TTL * 2).collect();
            for (session, _) in lapsed {
                consul.store().close_session(&session).await.unwrap();
            }
        }
    }
}

pub struct Client {
    pub consul: Arc<Consul>,
    pub process: Arc<Process>,
}

impl Client {
    async fn call<T, F: Future<Output = Result<T>>>(&self, call: impl FnOnce(Arc<LocalRegistry>) -> F) -> Result<T> {
        self.process.io().await;
        if self.consul.agent_outages.lock().get(&self.process.id).is_some_and(Outage::is_on) {
            return Err(StorageError::Unavailable("the agent is down".into()));
        }
        let mut reply = None;
        if !self.consul.outage.is_on() {
            reply = tokio::select! {
                biased;
                () = self.consul.went_down.notified() => None,
                reply = call(self.consul.store()) => Some(reply),
            };
        }
        self.process.io().await;
        if let Some(reply) = reply.filter(|_| !self.consul.outage.is_on()) {
            return reply;
        }
        if *self.consul.hangs.lock() {
            sleep(secs(3)).await;
        }
        Err(StorageError::Unavailable("Consul is down".into()))
    }

    fn touch(&self, session: &SessionId) {
        self.consul.renewed.lock().insert(session.clone(), Instant::now());
    }
}

#[async_trait]
impl Registry for Client {
    async fn open_session(&self, holder: &str) -> Result<SessionId> {
        // Consul never gives an id twice, even after losing its data.
        let holder = &format!("{holder}@{}", self.process.world.now().as_micros());
        self.call(|store| async move { store.open_session(holder).await.inspect(|session| self.touch(session)) }).await
    }

    async fn renew(&self, session: &SessionId) -> Result<()> {
        self.call(|store| async move { store.renew(session).await.map(|()| self.touch(session)) }).await
    }

    async fn close_session(&self, session: &SessionId) -> Result<()> {
        self.call(|store| async move { store.close_session(session).await }).await
    }

    async fn acquire(&self, key: &str, value: &str, session: &SessionId) -> Result<bool> {
        self.call(|store| async move { store.acquire(key, value, session).await }).await
    }

    async fn release(&self, key: &str, session: &SessionId) -> Result<()> {
        self.call(|store| async move { store.release(key, session).await }).await
    }

    async fn put(&self, key: &str, value: &str) -> Result<()> {
        self.call(|store| async move { store.put(key, value).await }).await
    }

    async fn delete(&self, key: &str) -> Result<()> {
        self.call(|store| async move { store.delete(key).await }).await
    }

    async fn list(&self, prefix: &str, after: Option<u64>) -> Result<Listing> {
        self.call(|store| async move { store.list(prefix, after).await }).await
    }
}
