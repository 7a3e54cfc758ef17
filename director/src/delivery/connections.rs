//! The idle connections to all origins, under one bound. The pools of HTTP clients bound them only for each host.

use std::collections::VecDeque;
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use centrifuge_schemas::settings::Settings;
use centrifuge_schemas::{Destination, Name};
use foldhash::HashMap;
use parking_lot::Mutex;
use rustls::ClientConfig;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, timeout_at};
use tower::BoxError;

use super::attempt::{Attempt, Outcome};
use super::dialer::{Connection, Dialer, Means};
use super::location::Location;
use super::lookups::Lookups;

/// Shorter than the 60 s after which many load balancers drop a connection without a word.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const SWEEP_EVERY: Duration = Duration::from_secs(2);
/// An origin outlives its connections, to remember its silent addresses, unless there are this many. It is more than
/// can be in use or idle.
const MAX_ORIGINS: usize = 1 << 14;

pub struct Connections {
    max_idle: usize,
    state: Mutex<State>,
    lookups: Lookups,
    /// Bounds the connections that are being opened beyond one for each attempt.
    spare_dials: Arc<Semaphore>,
    sweeper: Once,
}

#[derive(Default)]
struct State {
    /// What all the rest was made for. So a new client certificate, like any change, closes the connections.
    settings: Option<Arc<Settings>>,
    tls: Vec<(Means, Arc<ClientConfig>)>,
    /// The destinations' own URLs, parsed.
    locations: HashMap<Destination, Arc<Location>>,
    origins: HashMap<Key, Origin>,
    idle: usize,
}

/// Sources' own URLs have no destination here: they are all guarded alike, so those of one origin share connections.
type Key = (Option<Destination>, Arc<str>);

struct Origin {
    /// Each lease holds it too.
    dialer: Arc<Dialer>,
    used_at: Instant,
    /// The newest is last, and is taken first, which lets a surplus run out.
    idle: VecDeque<(Instant, Connection)>,
    /// Attempts that are dialling, and until when each would rather take a connection that comes free.
    waiters: VecDeque<(Instant, oneshot::Sender<Connection>)>,
}

/// One attempt's use of an origin.
#[derive(Clone)]
pub struct Lease {
    pub location: Arc<Location>,
    pub dialer: Arc<Dialer>,
    source: Name,
    key: Key,
}

impl Connections {
    pub fn new(max_idle: usize, lookups: Lookups) -> Arc<Self> {
        let spare_dials = Arc::new(Semaphore::new(max_idle.div_ceil(4)));
        Arc::new(Self { max_idle, state: Mutex::default(), lookups, spare_dials, sweeper: Once::new() })
    }

    pub fn lease(self: &Arc<Self>, attempt: &Attempt) -> Result<Lease, Outcome> {
        self.sweeper.call_once(|| drop(tokio::spawn(sweep(Arc::downgrade(self)))));
        let is_own = attempt.target().is_own();
        let given = (is_own || attempt.own_url().is_some()).then(|| Location::of(attempt).map(Arc::new)).transpose()?;
        let now = Instant::now();
        let state = &mut *self.state.lock();
        if !state.settings.as_ref().is_some_and(|settings| Arc::ptr_eq(settings, &attempt.settings)) {
            *state = State { settings: Some(attempt.settings.clone()), ..State::default() };
        }
        let location = given.map_or_else(|| state.configured(attempt), Ok)?;
        let key = ((!is_own).then(|| attempt.job.queue.destination.clone()), location.origin.clone());
        let origin = match state.origins.get_mut(&key) {
            Some(origin) => origin,
            None => {
                let dialer = state.dialer(attempt, &location).map_err(Outcome::from_config)?;
                if state.origins.len() >= MAX_ORIGINS {
                    state.origins.retain(|_, origin| origin.has_connections());
                }
                let origin = Origin { dialer, used_at: now, idle: VecDeque::new(), waiters: VecDeque::new() };
                state.origins.entry(key.clone()).or_insert(origin)
            }
        };
        origin.used_at = now;
        Ok(Lease { location, dialer: origin.dialer.clone(), source: attempt.job.queue.source.clone(), key })
    }

    /// An idle connection, a new one, or one that comes free first; and whether it is new.
    pub async fn get(self: &Arc<Self>, lease: &Lease, deadline: Instant) -> Result<(Connection, bool), BoxError> {
        let mut freed = match self.take(lease, deadline) {
            Ok(idle) => return Ok((idle, false)),
            Err(freed) => freed,
        };
        let (this, own) = (self.clone(), lease.clone());
        let mut dial = Box::pin(async move {
            let addresses = own.dialer.addresses(&this.lookups, &own.source).await?;
            own.dialer.dial(addresses, &this.spare_dials, deadline).await
        });
        let connection = tokio::select! {
            biased;
            Ok(connection) = &mut freed => connection,
            dialled = &mut dial => {
                freed.close();
                if let Ok(connection) = freed.try_recv() {
                    self.keep(lease, connection);
                }
                return Ok((dialled?, true));
            }
        };
        // Were it given up, an origin that connects more slowly than it replies would never get another connection.
        if let (Ok(own), Ok(shared)) =
            (lease.dialer.spares.clone().try_acquire_owned(), self.spare_dials.clone().try_acquire_owned())
        {
            let (this, lease) = (self.clone(), lease.clone());
            tokio::spawn(async move {
                match timeout_at(deadline, dial).await.map_err(BoxError::from).flatten() {
                    Ok(spare) => this.keep(&lease, spare),
                    Err(error) => tracing::debug!(%error, "cannot open a spare connection"),
                }
                drop((own, shared));
            });
        }
        Ok((connection, false))
    }

    /// An idle connection, or else a place in the line for one.
    fn take(&self, lease: &Lease, deadline: Instant) -> Result<Connection, oneshot::Receiver<Connection>> {
        let state = &mut *self.state.lock();
        let mut origin = lease.origin(&mut state.origins);
        while let Some(origin) = &mut origin
            && let Some((since, connection)) = origin.idle.pop_back()
        {
            state.idle -= 1;
            if origin.used_at < since + IDLE_TIMEOUT
                && origin.used_at < connection.retire_at
                && connection.sender.is_ready()
            {
                return Ok(connection);
            }
        }
        let (waiter, freed) = oneshot::channel();
        if let Some(origin) = origin {
            // With little time left it would send, time out, and take a good connection down with it.
            let half_left = deadline - deadline.duration_since(Instant::now()) / 2;
            origin.waiters.push_back((half_left, waiter));
        }
        Err(freed)
    }

    /// Hands a connection to the attempt that has waited longest, or keeps it for a later one.
    pub fn keep(&self, lease: &Lease, mut connection: Connection) {
        let now = Instant::now();
        if connection.retire_at <= now {
            return;
        }
        let state = &mut *self.state.lock();
        let Some(origin) = lease.origin(&mut state.origins) else { return };
        while let Some((until, waiter)) = origin.waiters.pop_front() {
            if now < until {
                let Err(unwanted) = waiter.send(connection) else { return };
                connection = unwanted;
            }
        }
        origin.idle.push_back((now, connection));
        state.idle += 1;
        if state.idle > self.max_idle {
            // A quarter at once, as the search is slow.
            let mut times: Vec<Instant> =
                state.origins.values().flat_map(|origin| &origin.idle).map(|(since, _)| *since).collect();
            let last_closed = *times.select_nth_unstable(state.idle / 4).1;
            state.close(|since| since <= last_closed);
        }
    }
}

impl State {
    fn configured(&mut self, attempt: &Attempt) -> Result<Arc<Location>, Outcome> {
        let destination = &attempt.job.queue.destination;
        if let Some(location) = self.locations.get(destination) {
            return Ok(location.clone());
        }
        let location = Arc::new(Location::of(attempt)?);
        self.locations.insert(destination.clone(), location.clone());
        Ok(location)
    }

    fn dialer(&mut self, attempt: &Attempt, location: &Location) -> Result<Arc<Dialer>, String> {
        let target = attempt.target();
        let means = Means::of(target);
        let tls = match self.tls.iter().find(|(other, _)| *other == means) {
            Some((_, tls)) => tls.clone(),
            None => {
                let tls = means.tls()?;
                self.tls.push((means.clone(), tls.clone()));
                tls
            }
        };
        let allowed = (!location.trusted).then(|| target.allow_networks().to_vec());
        Dialer::new(&location.origin, allowed, &means, tls).map(Arc::new)
    }

    /// Closes idle connections, by the time since which they are idle.
    fn close(&mut self, is_old: impl Fn(Instant) -> bool) {
        self.idle = 0;
        for origin in self.origins.values_mut() {
            origin.idle.retain(|(since, connection)| !is_old(*since) && !connection.sender.is_closed());
            origin.waiters.retain(|(_, waiter)| !waiter.is_closed());
            origin.waiters.shrink_to(2 * origin.waiters.len());
            origin.idle.shrink_to(2 * origin.idle.len());
            self.idle += origin.idle.len();
        }
    }
}

impl Lease {
    /// Whether the URL is a source's own.
    pub fn is_own(&self) -> bool {
        self.key.0.is_none()
    }

    /// `None` if the settings have changed since it began.
    fn origin<'a>(&self, origins: &'a mut HashMap<Key, Origin>) -> Option<&'a mut Origin> {
        origins.get_mut(&self.key).filter(|origin| Arc::ptr_eq(&origin.dialer, &self.dialer))
    }
}

impl Origin {
    fn has_connections(&self) -> bool {
        !self.idle.is_empty() || Arc::strong_count(&self.dialer) > 1
    }
}

async fn sweep(connections: Weak<Connections>) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        let Some(connections) = connections.upgrade() else { return };
        let (mut state, now) = (connections.state.lock(), Instant::now());
        let is_old = |since: Instant| since + IDLE_TIMEOUT <= now;
        state.close(is_old);
        state.origins.retain(|_, origin| origin.has_connections() || !is_old(origin.used_at));
    }
}
