//! Looks up hosts' names. A lookup holds a thread and cannot be cancelled, so the threads are shared out.

use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Arc, Weak};

use centrifuge_schemas::Name;
use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore, oneshot};

/// Threads for sources' lookups beyond the one that each may have.
const EXTRA_THREADS: usize = 192;
const EXTRA_THREADS_PER_SOURCE: usize = EXTRA_THREADS / 2;

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot resolve the host: {0}")]
pub struct Unresolved(String);

type Answer = Result<Vec<IpAddr>, Unresolved>;
type Resolve = dyn Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync;
type Lookup = Shared<BoxFuture<'static, Answer>>;

pub struct Lookups {
    resolve: Arc<Resolve>,
    /// All who ask for a name share its lookup, so one that hangs holds one thread.
    running: Arc<Mutex<HashMap<String, Lookup>>>,
    threads: Threads,
    shares: Mutex<HashMap<Name, Weak<Threads>>>,
}

struct Threads {
    first: Arc<Semaphore>,
    extra: Arc<Semaphore>,
}

impl Threads {
    fn new(first: usize, extra: usize) -> Self {
        Self { first: Arc::new(Semaphore::new(first)), extra: Arc::new(Semaphore::new(extra)) }
    }
}

/// The right to a thread.
struct Turn {
    _share: Arc<Threads>,
    _permits: [OwnedSemaphorePermit; 2],
}

impl Lookups {
    /// Up to `sources` can have lookups that hang, and no other source waits.
    pub fn system(sources: usize) -> Self {
        Self::new(sources, |host| Ok((host, 0).to_socket_addrs()?.map(|address| address.ip()).collect()))
    }

    pub fn new(sources: usize, resolve: impl Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync + 'static) -> Self {
        let threads = Threads::new(sources, EXTRA_THREADS);
        Self { resolve: Arc::new(resolve), running: Arc::default(), threads, shares: Mutex::default() }
    }

    /// `source` is the one that chose the host; the operator's own hosts are few, and wait for no turn.
    pub async fn find(&self, host: &str, source: Option<&Name>) -> Answer {
        let running = self.running.lock().get(host).cloned();
        let lookup = match (running, source) {
            (Some(lookup), _) => lookup,
            (None, Some(source)) => self.start(host, Some(self.turn(source).await.map_err(unresolved)?))?,
            (None, None) => self.start(host, None)?,
        };
        lookup.await
    }

    async fn turn(&self, source: &Name) -> Result<Turn, AcquireError> {
        let share = self.share(source);
        let permits = tokio::select! {
            biased;
            permits = both(&share.first, &self.threads.first) => permits?,
            permits = both(&share.extra, &self.threads.extra) => permits?,
        };
        Ok(Turn { _share: share, _permits: permits })
    }

    fn share(&self, source: &Name) -> Arc<Threads> {
        let mut shares = self.shares.lock();
        shares.get(source).and_then(Weak::upgrade).unwrap_or_else(|| {
            if shares.len() == shares.capacity() {
                shares.retain(|_, share| share.strong_count() > 0);
            }
            let share = Arc::new(Threads::new(1, EXTRA_THREADS_PER_SOURCE));
            shares.insert(source.clone(), Arc::downgrade(&share));
            share
        })
    }

    /// On a thread of its own, since Tokio's blocking threads are few and other work needs them.
    fn start(&self, host: &str, turn: Option<Turn>) -> Result<Lookup, Unresolved> {
        let mut running = self.running.lock();
        if let Some(lookup) = running.get(host) {
            return Ok(lookup.clone());
        }
        let (resolve, all, name) = (self.resolve.clone(), self.running.clone(), host.to_owned());
        let (sender, answer) = oneshot::channel();
        let look_up = move || {
            let found = resolve(&name).map_err(unresolved);
            all.lock().remove(&name);
            drop(turn);
            // Its attempts may have timed out.
            _ = sender.send(found);
        };
        std::thread::Builder::new().name("lookup".into()).spawn(look_up).map_err(unresolved)?;
        let lookup = answer.map(|answer| answer.map_err(unresolved)?).boxed().shared();
        running.insert(host.to_owned(), lookup.clone());
        Ok(lookup)
    }
}

async fn both(own: &Arc<Semaphore>, all: &Arc<Semaphore>) -> Result<[OwnedSemaphorePermit; 2], AcquireError> {
    Ok([own.clone().acquire_owned().await?, all.clone().acquire_owned().await?])
}

fn unresolved(cause: impl ToString) -> Unresolved {
    Unresolved(cause.to_string())
}
