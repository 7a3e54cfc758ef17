//! A process's presence in the registry. It says which keys it wants to hold, and a task makes that so: again after
//! an outage, a lapse or a loss of data.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::control::Member;
use centrifuge_storage::{Result, StorageError};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::key::{self, to_json};
use super::view::{RETRY, mark_format};
use super::{DirectorRecord, Fleet, Holder, SESSION_TTL, SessionId, View};

/// Several renewals may fail before the session is at risk.
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// Every process reads them.
const REPORTED_PROBLEMS: usize = 20;

/// Dropping it without `close` leaves its keys to lapse, as a crash would.
pub struct Session {
    shared: Arc<Shared>,
    task: AbortOnDropHandle<()>,
}

struct Shared {
    fleet: Fleet,
    holder: Holder,
    state: Mutex<State>,
    /// Held across each exchange with the registry, so that a release cannot overtake an acquisition.
    exchange: tokio::sync::Mutex<()>,
    wake: Notify,
}

#[derive(Default)]
struct State {
    wanted: BTreeMap<String, String>,
    /// With the time at which its latest successful renewal was sent.
    current: Option<(SessionId, Instant)>,
    /// When the current one was known to exist.
    opened_at: Option<Instant>,
    closed: bool,
}

/// A key that the session keeps taking back until this is released or dropped.
pub struct Lock {
    shared: Arc<Shared>,
    key: String,
}

impl Session {
    /// Does not wait for the registry.
    pub fn open(fleet: Fleet, holder: Holder) -> Self {
        let shared = Arc::new(Shared {
            fleet,
            holder,
            state: Mutex::default(),
            exchange: Default::default(),
            wake: Notify::new(),
        });
        Self { task: AbortOnDropHandle::new(tokio::spawn(maintain(shared.clone()))), shared }
    }

    /// `None` if it is taken.
    pub async fn lock_jobdb(&self, name: &str) -> Result<Option<Lock>> {
        self.lock(format!("{}{name}", key::JOBDBS)).await
    }

    /// Whether it has the JobDB's lock now, in a session that was open at that time.
    pub async fn has_locked_since(&self, name: &str, since: Instant) -> Result<bool> {
        let view = self.shared.fleet.look().await?;
        let holder = view.entries.get(&format!("{}{name}", key::JOBDBS)).and_then(|entry| entry.session.as_ref());
        let State { current, opened_at, .. } = &*self.shared.state.lock();
        Ok(current.as_ref().is_some_and(|(session, _)| Some(session) == holder)
            && opened_at.is_some_and(|at| at <= since))
    }

    /// Stands for election as the leading Manager, from now on.
    pub fn campaign(&self) {
        self.want(key::LEADER.to_owned(), to_json(&self.shared.holder));
    }

    /// Whether this is the leading Manager, as far as can be known.
    pub fn leads(&self) -> bool {
        self.shared.holds(key::LEADER)
    }

    /// Lets the standby Managers, which serve the API too, say what troubles this one.
    pub fn report(&self, problems: &[String]) {
        let problems = &problems[..problems.len().min(REPORTED_PROBLEMS)];
        self.want(format!("{}{}", key::PROBLEMS, self.shared.holder.id), to_json(&problems));
    }

    pub(super) fn announce(&self, member: &Member) {
        self.want(format!("{}{}", key::MEMBERS, member.id), to_json(member));
    }

    fn want(&self, key: String, value: String) {
        self.shared.state.lock().wanted.insert(key, value);
        self.shared.wake.notify_one();
    }

    async fn lock(&self, key: String) -> Result<Option<Lock>> {
        let shared = &self.shared;
        let _exchange = shared.exchange.lock().await;
        let value = to_json(&shared.holder);
        if shared.state.lock().wanted.insert(key.clone(), value.clone()).is_some() {
            return Ok(None);
        }
        // Made first: if the reply is lost or this call is cancelled, dropping it has the key released.
        let lock = Lock { shared: shared.clone(), key };
        Ok(shared.acquire(&lock.key, &value).await?.then_some(lock))
    }

    /// Gives up every key at once.
    pub async fn close(&self) {
        self.task.abort();
        let _exchange = self.shared.exchange.lock().await;
        let current = {
            let mut state = self.shared.state.lock();
            state.closed = true;
            state.current.take()
        };
        let registry = self.shared.fleet.registry();
        let leave = async {
            if let Some((key, _)) = self.shared.record() {
                registry.delete(&key).await?;
            }
            match current {
                Some((session, _)) => registry.close_session(&session).await,
                None => Ok(()),
            }
        };
        if let Err(error) = leave.await {
            tracing::warn!(%error, "could not end the session; its locks will lapse by themselves");
        }
    }
}

impl Lock {
    /// Returns once others can take the key. If the registry is out of reach, it is released later.
    pub async fn release(self) {
        let (shared, key) = (self.shared.clone(), self.key.clone());
        let _exchange = shared.exchange.lock().await;
        drop(self);
        if let Some(session) = shared.session()
            && let Err(error) = shared.fleet.registry().release(&key, &session).await
        {
            tracing::debug!(%error, key, "the lock will be released when the registry is back");
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.shared.state.lock().wanted.remove(&self.key);
        self.shared.wake.notify_one();
    }
}

impl Shared {
    fn session(&self) -> Option<SessionId> {
        self.state.lock().current.as_ref().map(|(session, _)| session.clone())
    }

    /// A Director's record, as a key and a value. Nobody else can ask after one whose registry is its own.
    fn record(&self) -> Option<(String, String)> {
        let wanted = &self.state.lock().wanted;
        let member = serde_json::from_str(wanted.get(&format!("{}{}", key::MEMBERS, self.holder.id))?).ok()?;
        let jobdbs = wanted.keys().filter_map(|key| Some(key.strip_prefix(key::JOBDBS)?.to_owned())).collect();
        let record = (DirectorRecord::key(&self.holder.id), to_json(&DirectorRecord { member, jobdbs }));
        self.fleet.registry().is_shared().then_some(record)
    }

    /// A process that was frozen has an old view; the age of its last renewal gives that away.
    fn holds(&self, key: &str) -> bool {
        let Some((session, renewed_at)) = self.state.lock().current.clone() else { return false };
        let view = self.fleet.watch();
        let view = view.borrow();
        let held = view.entries.get(key).is_some_and(|entry| entry.session.as_ref() == Some(&session));
        held && view.problem.is_none() && renewed_at.elapsed() < SESSION_TTL
    }

    async fn session_or_new(&self) -> Result<SessionId> {
        if let Some(session) = self.session() {
            return Ok(session);
        }
        if self.state.lock().closed {
            return Err(StorageError::Unavailable("this process has left the fleet".into()));
        }
        mark_format(self.fleet.registry()).await?;
        let sent_at = Instant::now();
        let session = self.fleet.registry().open_session(&self.holder.id).await?;
        let mut state = self.state.lock();
        (state.current, state.opened_at) = (Some((session.clone(), sent_at)), Some(Instant::now()));
        Ok(session)
    }

    fn lapse(&self) {
        tracing::warn!("the registry has ended this process's session; taking its locks back");
        self.state.lock().current = None;
    }

    async fn acquire(&self, key: &str, value: &str) -> Result<bool> {
        let registry = self.fleet.registry();
        match registry.acquire(key, value, &self.session_or_new().await?).await {
            Err(StorageError::Missing(_)) => self.lapse(),
            acquired => return acquired,
        }
        registry.acquire(key, value, &self.session_or_new().await?).await
    }

    /// Does not wait for `exchange`: a slow registry with many locks to see to must not cost the session.
    async fn renew(&self) -> Result<()> {
        let Some(session) = self.session() else { return Ok(()) };
        let sent_at = Instant::now();
        let renewed = self.fleet.registry().renew(&session).await;
        if self.session().as_ref() != Some(&session) {
            return Ok(());
        }
        match renewed {
            Ok(()) => self.state.lock().current = Some((session, sent_at)),
            Err(StorageError::Missing(_)) => {
                self.lapse();
                self.wake.notify_one();
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// A view that is behind costs only a repeated call, and another pass follows when it catches up.
    async fn reconcile(&self, view: &View) -> Result<()> {
        let _exchange = self.exchange.lock().await;
        let wanted = self.state.lock().wanted.clone();
        let session = self.session();
        for (key, value) in &wanted {
            let due = view
                .entries
                .get(key)
                .is_none_or(|entry| entry.session.is_none() || (entry.session == session && entry.value != *value));
            if due {
                self.acquire(key, value).await?;
            }
        }
        if let Some((key, value)) = self.record()
            && view.entries.get(&key).is_none_or(|entry| entry.value != value)
        {
            self.fleet.registry().put(&key, &value).await?;
        }
        let Some(session) = session else { return Ok(()) };
        for (key, entry) in &view.entries {
            if entry.session.as_ref() == Some(&session) && !wanted.contains_key(key) {
                self.fleet.registry().release(key, &session).await?;
            }
        }
        Ok(())
    }
}

async fn maintain(shared: Arc<Shared>) {
    tokio::join!(keep_alive(&shared), hold_keys(&shared));
}

async fn keep_alive(shared: &Shared) {
    loop {
        let began = Instant::now();
        match shared.renew().await {
            Ok(()) => sleep_until(began + RENEW_EVERY).await,
            Err(error) => {
                tracing::debug!(%error, "could not renew the session");
                sleep(RETRY).await;
            }
        }
    }
}

async fn hold_keys(shared: &Shared) {
    let mut views = shared.fleet.watch();
    let mut reported = None;
    loop {
        let view = views.borrow_and_update().clone();
        // During an outage the watcher is the one that retries and logs.
        if view.problem.is_none()
            && let Err(error) = shared.reconcile(&view).await
        {
            if reported.as_ref() != Some(&error) {
                tracing::warn!(%error, "could not update this process's keys in the registry");
            }
            reported = Some(error);
            sleep(RETRY).await;
            continue;
        }
        reported = None;
        tokio::select! {
            biased;
            () = shared.wake.notified() => {}
            Ok(()) = views.changed() => {}
        }
    }
}
