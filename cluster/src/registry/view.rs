//! What a process knows of the fleet, and the task that keeps it current.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::control::Member;
use centrifuge_storage::{Result, StorageError};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::{Entry, Registry, SessionId, key};

/// The version of the registry's keys and values.
const FORMAT: u32 = 1;
/// The pause after a call to the registry has failed.
pub(super) const RETRY: Duration = Duration::from_millis(500);
/// After an outage, every live process has its keys back within this time: a call's timeout and a retry, with room.
const REJOIN: Duration = Duration::from_secs(5);
/// The least time between two listings, however busy the registry is.
const WATCH_GAP: Duration = Duration::from_millis(10);

/// Who holds a JobDB's lock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub id: String,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Director,
    Manager,
}

/// What a Director's session holds, in a key that outlives the session. A session ends when its Consul agent restarts,
/// and the leading Manager then finds out whether the Director has ended too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DirectorRecord {
    pub member: Member,
    pub jobdbs: BTreeSet<String>,
}

impl DirectorRecord {
    pub(super) fn key(id: &str) -> String {
        format!("{}{id}", key::DIRECTORS)
    }
}

/// The registry's members and locks when it last answered.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub(super) entries: BTreeMap<String, Entry>,
    /// Why this may be out of date.
    pub problem: Option<StorageError>,
    /// When the registry last came back from an outage, or was found to have lost its data.
    pub recovered_at: Option<Instant>,
}

impl View {
    pub(super) fn new(entries: BTreeMap<String, Entry>) -> Self {
        Self { entries, problem: None, recovered_at: None }
    }

    /// The registry as it is now. A newer format is refused.
    pub(super) async fn read(registry: &dyn Registry) -> Result<Self> {
        let entries = registry.list(key::FLEET, None).await?.entries;
        check_format(&entries).map(|()| Self::new(entries))
    }

    pub(super) fn unread() -> Self {
        let problem = StorageError::Unavailable("the registry has not answered yet".into());
        Self { problem: Some(problem), ..Self::new(BTreeMap::new()) }
    }

    /// The keys under `prefix` that a session holds. A value that someone else wrote there is passed over.
    pub(super) fn held<T: DeserializeOwned>(&self, prefix: &str) -> impl Iterator<Item = (&str, T, &SessionId)> {
        self.entries.iter().filter_map(move |(key, entry)| {
            Some((key.strip_prefix(prefix)?, serde_json::from_str(&entry.value).ok()?, entry.session.as_ref()?))
        })
    }

    pub(super) fn records(&self) -> impl Iterator<Item = DirectorRecord> {
        let records = self.entries.iter().filter(|(key, _)| key.starts_with(key::DIRECTORS));
        records.filter_map(|(_, entry)| serde_json::from_str(&entry.value).ok())
    }

    /// The Directors that have lost their session without leaving. They count while a Manager leads, who asks them.
    pub fn sessionless(&self) -> Vec<DirectorRecord> {
        let has_session = |id: &str| self.entries.contains_key(&format!("{}{id}", key::MEMBERS));
        self.records().filter(|record| !has_session(&record.member.id) && self.leader().is_some()).collect()
    }

    /// Sorted by id.
    pub fn members(&self) -> Vec<Member> {
        let sessionless = self.sessionless().into_iter().map(|record| record.member);
        let mut members: Vec<Member> =
            self.held(key::MEMBERS).map(|(_, member, _)| member).chain(sessionless).collect();
        members.sort_by(|one, other| one.id.cmp(&other.id));
        members
    }

    /// By the JobDB's name.
    pub fn locks(&self) -> BTreeMap<String, Holder> {
        let recorded = self.sessionless().into_iter().flat_map(|DirectorRecord { member, jobdbs }| {
            jobdbs.into_iter().map(move |name| (name, Holder { id: member.id.clone(), role: Role::Director }))
        });
        recorded.chain(self.held(key::JOBDBS).map(|(name, holder, _)| (name.to_owned(), holder))).collect()
    }

    /// The id of the leading Manager.
    pub fn leader(&self) -> Option<String> {
        self.held(key::LEADER).next().map(|(_, holder, _): (_, Holder, _)| holder.id)
    }

    /// What keeps the leading Manager from its work.
    pub fn leaders_problems(&self) -> Vec<String> {
        let leader = self.leader();
        let report = self.held(key::PROBLEMS).find(|(id, ..)| Some(*id) == leader.as_deref());
        report.map(|(_, problems, _)| problems).unwrap_or_default()
    }

    /// The names of the servers that are marked for retirement.
    pub fn retiring(&self) -> BTreeSet<String> {
        self.entries.get(key::RETIRING).and_then(|entry| serde_json::from_str(&entry.value).ok()).unwrap_or_default()
    }

    /// Whether a missing key may still be that of a live process, which lost its session in an outage.
    pub(super) fn is_settling(&self) -> bool {
        self.recovered_at.is_some_and(|at| at.elapsed() < REJOIN)
    }
}

pub(super) fn check_format(entries: &BTreeMap<String, Entry>) -> Result<()> {
    let Some(entry) = entries.get(key::FORMAT) else { return Ok(()) };
    match entry.value.trim().parse::<u32>() {
        Ok(format) if format <= FORMAT => Ok(()),
        Ok(format) => Err(StorageError::Invalid(format!(
            "the cluster's registry has format {format}, and this release knows only up to {FORMAT}; upgrade Centrifuge"
        ))),
        Err(_) => Err(StorageError::Invalid(format!("the registry's key {} is not a format number", key::FORMAT))),
    }
}

/// Comes before a write: refuses a newer format, and marks a new registry with this one.
pub(super) async fn mark_format(registry: &dyn Registry) -> Result<()> {
    if View::read(registry).await?.entries.contains_key(key::FORMAT) {
        return Ok(());
    }
    registry.put(key::FORMAT, &FORMAT.to_string()).await
}

/// Follows the registry until nobody listens.
pub(super) async fn follow(
    registry: Arc<dyn Registry>,
    view: watch::Sender<View>,
    members: watch::Sender<Vec<Member>>,
) {
    tokio::select! {
        biased;
        _ = async { tokio::join!(view.closed(), members.closed()) } => {}
        () = keep_current(&*registry, &view, &members) => {}
    }
}

async fn keep_current(registry: &dyn Registry, view: &watch::Sender<View>, members: &watch::Sender<Vec<Member>>) {
    let mut index = None;
    let mut failed = false;
    loop {
        let listing = registry.list(key::FLEET, index).await;
        match listing.and_then(|listing| check_format(&listing.entries).map(|()| listing)) {
            Ok(listing) => {
                index = Some(listing.index);
                let next = succeed(&view.borrow(), listing.entries, std::mem::take(&mut failed));
                let current = keep_members(&next, &members.borrow());
                publish(members, current);
                publish(view, next);
                sleep(WATCH_GAP).await;
            }
            Err(error) => {
                if !std::mem::replace(&mut failed, true) {
                    tracing::warn!(%error, "the registry is out of reach; deliveries go on");
                }
                index = None;
                let next = View { problem: Some(error), ..view.borrow().clone() };
                publish(view, next);
                sleep(RETRY).await;
            }
        }
    }
}

fn succeed(last: &View, entries: BTreeMap<String, Entry>, after_failure: bool) -> View {
    if after_failure {
        tracing::info!("the registry answers again");
    }
    let wiped = last.entries.contains_key(key::FORMAT) && !entries.contains_key(key::FORMAT);
    let recovered_at = if after_failure || wiped { Some(Instant::now()) } else { last.recovered_at };
    View { entries, problem: None, recovered_at }
}

fn keep_members(view: &View, last: &[Member]) -> Vec<Member> {
    let kept = last.iter().filter(|_| view.is_settling()).cloned();
    let by_id: BTreeMap<_, _> = kept.chain(view.members()).map(|member| (member.id.clone(), member)).collect();
    by_id.into_values().collect()
}

/// Wakes the receivers only for a change.
pub(super) fn publish<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    sender.send_if_modified(|current| std::mem::replace(current, value) != *current);
}
