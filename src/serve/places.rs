//! The HTTP listener's places for connections. When all are taken, the connection that has kept the server waiting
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

/// Even while others wait for a place, a client has this long for its next step.
const LEAST_WAIT: Duration = Duration::from_millis(500);
/// This much of a body is a step. A client that trickles makes none.
const STEP_BYTES: usize = 64 << 10;
const LOOK_FOR_ROOM: Duration = Duration::from_millis(20);

pub struct Places {
    most: u32,
    free: Arc<Semaphore>,
    /// By the address of each.
    clients: Mutex<HashMap<usize, Arc<Client>>>,
}

/// One connection's, until it is dropped.
pub struct Place {
    pub client: Arc<Client>,
    places: Arc<Places>,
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
    starved: usize,
    last_step: Instant,
}

impl Places {
    pub fn new(most: u32) -> Arc<Self> {
        Arc::new(Self { most, free: Arc::new(Semaphore::new(most as usize)), clients: Mutex::default() })
    }

    pub async fn take(self: &Arc<Self>, leave: CancellationToken) -> Place {
        let permit = loop {
            if self.free.available_permits() == 0 {
                self.make_room();
            }
            if let Ok(Ok(permit)) = timeout(LOOK_FOR_ROOM, self.free.clone().acquire_owned()).await {
                break permit;
            }
        };
        let activity = Mutex::new(Activity { has_asked: false, requests: 0, starved: 0, last_step: Instant::now() });
        let client = Arc::new(Client { leave, evicted: CancellationToken::new(), activity });
        self.clients.lock().insert(Arc::as_ptr(&client).addr(), client.clone());
        Place { client, places: self.clone(), _permit: permit }
    }

    /// If every client is busy, one is asked to leave when it is done.
    fn make_room(&self) {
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

impl Drop for Place {
    fn drop(&mut self) {
        self.places.clients.lock().remove(&Arc::as_ptr(&self.client).addr());
    }
}

impl Client {
    pub fn has_asked(&self) -> bool {
        self.activity.lock().has_asked
    }

    /// How long the server has waited for it: for a request, for more of a body, or to read a reply.
    fn awaited_for(&self, now: Instant) -> Duration {
        let activity = self.activity.lock();
        if activity.requests > activity.starved { Duration::ZERO } else { now - activity.last_step }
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
        (Unanswered(self.clone()), Followed { body, client: self.clone(), starved: false, since_step: 0 })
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

/// A request's body, which tells its client's place how it comes along.
pub struct Followed {
    body: Incoming,
    client: Arc<Client>,
    starved: bool,
    since_step: usize,
}

impl Followed {
    fn note(&mut self, starved: bool, bytes: usize) {
        let mut activity = self.client.activity.lock();
        activity.starved = activity.starved + usize::from(starved) - usize::from(self.starved);
        (self.starved, self.since_step) = (starved, self.since_step + bytes);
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
