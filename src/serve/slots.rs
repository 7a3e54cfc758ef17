//! The HTTP listener's slots for connections. When all are taken, the connection that has kept the server waiting
//! longest makes way, so that no number of idle or slow clients shuts out a new one.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

/// Even while others wait for a slot, a client has this long for its next step.
const LEAST_WAIT: Duration = Duration::from_millis(500);
/// This much of a body is a step. A client that trickles makes none.
const STEP_BYTES: usize = 64 << 10;
const EVICT_EVERY: Duration = Duration::from_millis(20);

pub struct Slots {
    most: u32,
    free: Arc<Semaphore>,
    /// By the address of each.
    clients: Mutex<HashMap<usize, Arc<Client>>>,
}

/// One connection's, until it is dropped.
pub struct Slot {
    pub client: Arc<Client>,
    slots: Arc<Slots>,
    _permit: OwnedSemaphorePermit,
}

pub struct Client {
    /// The connection should end once its requests are answered.
    pub leave: CancellationToken,
    /// It should end now.
    pub evicted: CancellationToken,
    activity: Mutex<Activity>,
}

struct Activity {
    has_asked: bool,
    /// Requests that have no reply yet.
    requests: usize,
    /// Those of them that wait for their bodies.
    reading: usize,
    last_step: Instant,
}

impl Slots {
    pub fn new(most: u32) -> Arc<Self> {
        Arc::new(Self { most, free: Arc::new(Semaphore::new(most as usize)), clients: Mutex::default() })
    }

    pub async fn take(self: &Arc<Self>, leave: CancellationToken) -> Slot {
        let permit = loop {
            if self.free.available_permits() == 0 {
                self.evict_one();
            }
            if let Ok(Ok(permit)) = timeout(EVICT_EVERY, self.free.clone().acquire_owned()).await {
                break permit;
            }
        };
        let activity = Mutex::new(Activity { has_asked: false, requests: 0, reading: 0, last_step: Instant::now() });
        let client = Arc::new(Client { leave, evicted: CancellationToken::new(), activity });
        self.clients.lock().insert(Arc::as_ptr(&client).addr(), client.clone());
        Slot { client, slots: self.clone(), _permit: permit }
    }

    /// If every client is busy, one is asked to leave when it is done.
    fn evict_one(&self) {
        let (clients, now) = (self.clients.lock(), Instant::now());
        let waited_for = clients.values().map(|client| (client.awaited_for(now), client));
        if let Some((_, slowest)) = waited_for.filter(|(time, _)| *time >= LEAST_WAIT).max_by_key(|(time, _)| *time) {
            slowest.evicted.cancel();
        } else if let Some(busy) = clients.values().find(|client| client.has_asked() && !client.leave.is_cancelled()) {
            busy.leave.cancel();
        }
    }

    pub async fn all_free(&self) {
        drop(self.free.acquire_many(self.most).await);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.slots.clients.lock().remove(&Arc::as_ptr(&self.client).addr());
    }
}

impl Client {
    pub fn has_asked(&self) -> bool {
        self.activity.lock().has_asked
    }

    /// How long the server has waited for it: for a request, for more of a body, or to read a reply.
    fn awaited_for(&self, now: Instant) -> Duration {
        let activity = self.activity.lock();
        if activity.requests > activity.reading { Duration::ZERO } else { now - activity.last_step }
    }

    /// Returns once the server has waited for it this long.
    pub async fn stalled_for(&self, time: Duration) {
        while let Some(left) = time.checked_sub(self.awaited_for(Instant::now())).filter(|left| !left.is_zero()) {
            sleep(left).await;
        }
    }

    /// Follows a request, which is under way until the first value is dropped.
    pub fn follow(self: &Arc<Self>, body: Incoming) -> (Unanswered, Followed) {
        let mut activity = self.activity.lock();
        (activity.has_asked, activity.last_step) = (true, Instant::now());
        activity.requests += 1;
        (Unanswered(self.clone()), Followed { body, client: self.clone(), reading: false, since_step: 0 })
    }
}

pub struct Unanswered(Arc<Client>);

impl Drop for Unanswered {
    fn drop(&mut self) {
        let mut activity = self.0.activity.lock();
        activity.requests -= 1;
        activity.last_step = Instant::now();
    }
}

/// A request's body, which tells its client's slot how it comes along.
pub struct Followed {
    body: Incoming,
    client: Arc<Client>,
    reading: bool,
    since_step: usize,
}

impl Followed {
    fn note(&mut self, reading: bool, bytes: usize) {
        let mut activity = self.client.activity.lock();
        activity.reading = activity.reading + usize::from(reading) - usize::from(self.reading);
        (self.reading, self.since_step) = (reading, self.since_step + bytes);
        if self.since_step >= STEP_BYTES {
            (self.since_step, activity.last_step) = (0, Instant::now());
        }
    }
}

impl Body for Followed {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        let bytes = if let Poll::Ready(Some(Ok(frame))) = &polled { frame.data_ref().map_or(0, Bytes::len) } else { 0 };
        self.note(polled.is_pending(), bytes);
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Followed {
    fn drop(&mut self) {
        self.note(false, 0);
    }
}
