use centrifuge_schemas::Timestamp;
use tokio::time::Instant;

/// Wall time that never jumps: setting the system's clock must not expire jobs or stretch a lease.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    started_at: Timestamp,
    started: Instant,
}

impl Clock {
    pub fn starting_at(started_at: Timestamp) -> Self {
        Self { started_at, started: Instant::now() }
    }

    pub fn started_at(&self) -> Timestamp {
        self.started_at
    }

    pub fn now(&self) -> Timestamp {
        self.started_at + self.started.elapsed()
    }

    pub fn instant(&self, at: Timestamp) -> Instant {
        self.started + at.since(self.started_at)
    }
}
