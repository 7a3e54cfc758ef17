//! Time, chance and processes. Every call out of a process passes `Process::io` on its way there and back, which is
//! where it is delayed, frozen or killed.

use std::fmt::Arguments;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::Timestamp;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::replay::VERBOSE;

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub struct World {
    began: Instant,
    rng: Mutex<StdRng>,
    /// Of every event and its time.
    digest: Mutex<DefaultHasher>,
    verbose: bool,
}

impl World {
    pub fn new(seed: u64) -> Arc<Self> {
        let verbose = std::env::var_os(VERBOSE).is_some();
        if verbose {
            // A test may make several worlds; the first one's subscriber stays.
            tracing_subscriber::fmt().without_time().with_ansi(false).try_init().ok();
        }
        let rng = Mutex::new(StdRng::seed_from_u64(seed));
        Arc::new(Self { began: Instant::now(), rng, digest: Mutex::default(), verbose })
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::from_micros(1_800_000_000_000_000) + self.began.elapsed()
    }

    pub fn pick(&self, range: Range<u64>) -> u64 {
        self.rng.lock().random_range(range)
    }

    pub fn millis(&self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.pick(range))
    }

    pub fn note(&self, event: Arguments) {
        let line = format!("{:9.3} {event}", self.began.elapsed().as_secs_f64());
        line.hash(&mut *self.digest.lock());
        if self.verbose {
            println!("{line}");
        }
    }

    pub fn digest(&self) -> u64 {
        self.digest.lock().finish()
    }
}

/// A service that can be down for a while.
#[derive(Default)]
pub struct Outage(Mutex<Option<Instant>>);

impl Outage {
    pub fn begin(&self, length: Duration) {
        let mut until = self.0.lock();
        *until = (*until).max(Some(Instant::now() + length));
    }

    pub fn until(&self) -> Option<Instant> {
        self.0.lock().filter(|until| *until > Instant::now())
    }

    pub fn is_on(&self) -> bool {
        self.until().is_some()
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    Kill,
    Freeze(Duration),
}

pub struct Process {
    pub world: Arc<World>,
    pub id: String,
    pub dead: CancellationToken,
    frozen: Outage,
    /// A mishap, and how many more steps come before it.
    ambush: Mutex<Option<(u64, Mishap)>>,
}

impl Process {
    pub fn new(world: &Arc<World>, id: String) -> Arc<Self> {
        let (dead, frozen, ambush) = Default::default();
        Arc::new(Self { world: world.clone(), id, dead, frozen, ambush })
    }

    pub fn suffer(&self, mishap: Mishap) {
        self.world.note(format_args!("{} suffers {mishap:?}", self.id));
        match mishap {
            Mishap::Kill => self.dead.cancel(),
            Mishap::Freeze(length) => self.frozen.begin(length),
        }
    }

    pub fn suffer_after(&self, steps: u64, mishap: Mishap) {
        *self.ambush.lock() = Some((steps, mishap));
    }

    /// Calls the ambush off, and says whether it was still waiting.
    pub fn escape(&self) -> bool {
        self.ambush.lock().take().is_some()
    }

    pub async fn io(&self) {
        sleep(self.world.millis(1..4)).await;
        while let Some(until) = self.frozen.until() {
            sleep_until(until).await;
        }
        if self.dead.is_cancelled() {
            std::future::pending::<()>().await;
        }
    }

    /// `io` that concerns jobs, and so counts toward an ambush.
    pub async fn step(&self) {
        let sprung = {
            let mut ambush = self.ambush.lock();
            let sprung = ambush.take_if(|(steps, _)| *steps == 0);
            ambush.iter_mut().for_each(|(steps, _)| *steps -= 1);
            sprung
        };
        if let Some((_, mishap)) = sprung {
            self.suffer(mishap);
        }
        self.io().await;
    }
}
