//! For how long a JobDB is certainly this Director's.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Clones see its renewals. An ordered job's request is not written once it has lapsed, as after a freeze: another
/// Director may have sent that job by then, and later ones of its key.
#[derive(Clone, Default)]
pub struct JobDbLease(Arc<Mutex<Option<Instant>>>);

impl JobDbLease {
    pub fn renew(&self, until: Instant) {
        *self.0.lock() = Some(until);
    }

    pub fn has_lapsed(&self) -> bool {
        self.0.lock().is_none_or(|until| until <= Instant::now())
    }
}
