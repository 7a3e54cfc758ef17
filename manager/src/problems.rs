//! What is going wrong right now, for the operator. Each problem is logged when it begins, not at every retry.

use std::collections::BTreeMap;

use tokio::sync::watch;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    Catalog,
    Erasure,
    History,
    Outcomes,
    Pairs,
    Placements,
    Retiring,
    Sessionless,
    Shares,
    Server(String),
    Spares(String),
    Unreadable(String),
    Drain(String),
}

#[derive(Clone, Default)]
pub(crate) struct Problems(watch::Sender<BTreeMap<Subject, String>>);

impl Problems {
    /// `None` ends the subject's problem.
    pub fn set(&self, subject: Subject, problem: Option<String>) {
        self.0.send_if_modified(|current| {
            let Some(problem) = problem else { return current.remove(&subject).is_some() };
            if !current.contains_key(&subject) {
                tracing::warn!("{problem}");
            }
            current.insert(subject, problem.clone()) != Some(problem)
        });
    }

    pub fn clear(&self) {
        self.0.send_modify(BTreeMap::clear);
    }

    pub fn list(&self) -> Vec<String> {
        self.0.borrow().values().cloned().collect()
    }

    /// Shows every change to `show`, until it is dropped.
    pub async fn follow(&self, show: impl Fn(&[String])) {
        let mut changes = self.0.subscribe();
        while changes.changed().await.is_ok() {
            show(&self.list());
        }
    }
}
