//! What a replay tells its caller.

use std::collections::BTreeMap;

use centrifuge_schemas::{Name, Reason};

#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// An object, line, record or job that is passed over, and why. The run goes on.
    Problem(&'a str),
    /// What went wrong, though every job still goes out.
    Warning(&'a str),
    Progress(&'a Report),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// Jobs that the filter picks, each counted once however often it and its replays were archived.
    pub matched: u64,
    /// Those of them with an order key. They may arrive after newer jobs of their keys.
    pub ordered: u64,
    /// Acknowledged in this run.
    pub published: u64,
    /// Matched, but the checkpoint has them from an earlier run.
    pub already_published: u64,
    /// Jobs that the filter would pick, had they not been cancelled.
    pub cancelled: u64,
    /// And those that an earlier replay has delivered, or still has on their way.
    pub already_delivered: u64,
    pub still_waiting: u64,
    pub problems: u64,
    /// Objects, or rejected records, gone through so far and in all.
    pub read: u64,
    pub total: u64,
    /// Why the run ended early.
    pub failure: Option<String>,
    pub by_destination: BTreeMap<Name, u64>,
    pub by_reason: BTreeMap<Reason, u64>,
    /// `None` counts the jobs whose last attempt got no reply, or that had none.
    pub by_status: BTreeMap<Option<u16>, u64>,
}

impl Report {
    pub fn is_clean(&self) -> bool {
        self.problems == 0 && self.failure.is_none()
    }

    /// Each way of counting the matched jobs: its name, and the counts by label.
    pub fn breakdown(&self) -> [(&'static str, BTreeMap<String, u64>); 3] {
        fn labelled<K>(counts: &BTreeMap<K, u64>, label: impl Fn(&K) -> String) -> BTreeMap<String, u64> {
            counts.iter().map(|(key, jobs)| (label(key), *jobs)).collect()
        }
        [
            ("destination", labelled(&self.by_destination, Name::to_string)),
            ("reason", labelled(&self.by_reason, Reason::to_string)),
            ("status", labelled(&self.by_status, |status| status.map_or("none".into(), |status| status.to_string()))),
        ]
    }
}
