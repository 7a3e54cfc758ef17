//! Jobs whose rows cannot be decoded are kept as they are, beside the archive's objects. They are a problem for as long
//! as they are there.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_storage::Result;
use centrifuge_storage::archive::Archive;
use centrifuge_storage::erase::DAMAGED_PREFIX;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;

/// How soon it is noticed that an operator has taken them away.
const LIST_INTERVAL: Duration = Duration::from_secs(10);
/// A problem names so many.
const MAX_NAMED: usize = 5;

pub struct Quarantine {
    archive: Arc<dyn Archive>,
    /// The first page of their keys; `None` until the archive has answered.
    keys: Mutex<Option<Vec<String>>>,
    count: Gauge,
}

impl Quarantine {
    pub fn new(archive: Arc<dyn Archive>, count: Gauge) -> Self {
        Self { archive, keys: Mutex::default(), count }
    }

    pub async fn put(&self, jobdb: &str, job: &str, rows: String) -> Result<()> {
        let key = format!("{DAMAGED_PREFIX}{jobdb}/{job}.json");
        self.archive.put(&key, rows.into()).await?;
        tracing::error!(job, jobdb, archive = self.archive.location(), key, "set aside a job that cannot be read");
        let mut keys = self.keys.lock();
        let keys = keys.get_or_insert_default();
        if !keys.contains(&key) {
            keys.push(key);
        }
        self.count.set(keys.len() as i64);
        Ok(())
    }

    /// Finds those of earlier runs, and then looks only while there are any.
    pub async fn follow(&self) -> Infallible {
        loop {
            let known = self.keys.lock().clone();
            if known.as_ref().is_none_or(|keys| !keys.is_empty()) {
                match self.archive.list(DAMAGED_PREFIX, None).await {
                    Ok(listed) => self.replace(known, listed),
                    Err(error) => tracing::debug!(%error, "cannot list the jobs that were set aside"),
                }
            }
            tokio::time::sleep(LIST_INTERVAL).await;
        }
    }

    /// A listing may lack what was put while it was made.
    fn replace(&self, known: Option<Vec<String>>, listed: Vec<String>) {
        let mut keys = self.keys.lock();
        if *keys == known {
            self.count.set(listed.len() as i64);
            *keys = Some(listed);
        }
    }

    pub fn problem(&self) -> Option<String> {
        let keys = self.keys.lock();
        let keys = keys.as_ref().filter(|keys| !keys.is_empty())?;
        let place = self.archive.location().trim_end_matches('/');
        let named: Vec<_> = keys.iter().take(MAX_NAMED).map(|key| format!("{place}/{key}")).collect();
        let others = match keys.len() - named.len() {
            0 => String::new(),
            more => format!(", and at least {more} more there"),
        };
        Some(format!(
            "damaged jobs were set aside as they are, in {}{others}; send them again if need be, and remove those files",
            named.join(", ")
        ))
    }
}
