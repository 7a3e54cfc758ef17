//! What is going wrong right now, for the operator. Each problem is logged when it begins, not at every retry.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    Retiring,
    Shares,
    Server(String),
    Spares(String),
    Unreadable(String),
    Drain(String),
}

#[derive(Clone)]
pub(crate) struct Problems {
    current: Arc<Mutex<BTreeMap<Subject, String>>>,
    count: Gauge,
}

impl Problems {
    pub fn new(count: Gauge) -> Self {
        Self { current: Arc::default(), count }
    }

    /// `None` ends the subject's problem.
    pub fn set(&self, subject: Subject, problem: Option<String>) {
        self.change(|current| match problem {
            Some(problem) => {
                if !current.contains_key(&subject) {
                    tracing::warn!("{problem}");
                }
                current.insert(subject, problem);
            }
            None => drop(current.remove(&subject)),
        });
    }

    pub fn clear(&self) {
        self.change(BTreeMap::clear);
    }

    pub fn list(&self) -> Vec<String> {
        self.current.lock().values().cloned().collect()
    }

    fn change(&self, change: impl FnOnce(&mut BTreeMap<Subject, String>)) {
        let mut current = self.current.lock();
        change(&mut current);
        self.count.set(current.len() as i64);
    }
}
