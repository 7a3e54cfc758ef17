//! Whether each Director lives, by asking it. Its session does not tell: it lasts up to 20 s beyond a kill, and it
//! ends when a Consul agent restarts. A wrong guess harms no job, since the JobDB fences.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::registry::{DirectorRecord, Fleet, Session};
use centrifuge_cluster::{Link, LinkError};
use centrifuge_schemas::control::{Member, Phase, Reply, Report, Request};
use centrifuge_storage::Result;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::events::Events;
use crate::problems::Subject;
use crate::term::Term;

const PROBE_INTERVAL: Duration = Duration::from_millis(500);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// A Director without a session loses its JobDBs after this long without an answer.
const FAILURE_TIMEOUT: Duration = Duration::from_secs(4);
/// It keeps its shares of the limits for this much longer: until its JobDB is sealed, and its next commit has failed.
const FENCING_TIME: Duration = Duration::from_secs(7);
const REMEMBERED_EVICTIONS: usize = 1_000;

/// Every Manager asks, because the leader may have died in one process with a Director.
pub(crate) struct Liveness {
    fleet: Fleet,
    session: Arc<Session>,
    events: Events,
    /// One that lives, behind an address that refuses this Manager, is not evicted again and again.
    evicted: Mutex<VecDeque<String>>,
}

impl Liveness {
    /// It does not matter whether the term is over.
    pub async fn watch(term: &Term) -> Infallible {
        let Term { fleet, session, events, router, problems, .. } = term.clone();
        let liveness = Arc::new(Self { fleet, session, events, evicted: Mutex::default() });
        let mut members = liveness.fleet.watch_members();
        let mut tasks = BTreeMap::new();
        loop {
            members.mark_unchanged();
            let remote = router.links().into_iter().filter(|(member, _)| !member.address.is_empty());
            let mut before = std::mem::take(&mut tasks);
            for (Member { id, .. }, link) in remote {
                let follow = || AbortOnDropHandle::new(tokio::spawn(liveness.clone().follow(id.clone(), link)));
                tasks.insert(id.clone(), before.remove(&id).unwrap_or_else(follow));
            }
            drop(before);
            problems.set(Subject::Sessionless, liveness.problem());
            // New members or the time passing: both are reasons to look again.
            let _ = timeout(PROBE_INTERVAL, members.changed()).await;
        }
    }

    fn sessionless(&self) -> Vec<DirectorRecord> {
        if self.session.leads() { self.fleet.watch().borrow().sessionless() } else { Vec::new() }
    }

    fn problem(&self) -> Option<String> {
        let ids: Vec<_> = self.sessionless().into_iter().map(|record| record.member.id).collect();
        let cause = "is frozen or cannot reach Consul, so it has no session there and cannot cycle its JobDB";
        (!ids.is_empty()).then(|| format!("Director {} {cause}", ids.join(", ")))
    }

    async fn follow(self: Arc<Self>, id: String, link: Arc<dyn Link>) {
        let (mut answered_at, mut failed_at) = (Instant::now(), None);
        loop {
            let reply = timeout(ANSWER_TIMEOUT, link.control(Request::Report)).await;
            let record = self.sessionless().into_iter().find(|record| record.member.id == id);
            let outcome = match (reply, record) {
                (Ok(Ok(Reply::Report(report))), record) => {
                    (answered_at, failed_at) = (Instant::now(), None);
                    self.evicted.lock().retain(|evicted| *evicted != id);
                    self.update(record, Some(report)).await
                }
                (Ok(Err(LinkError::Gone(_))), record) if record.is_some() || !self.evicted.lock().contains(&id) => {
                    self.evict(&id, "refuses connections").await
                }
                (_, Some(record)) if answered_at.elapsed() >= FAILURE_TIMEOUT => {
                    match failed_at.get_or_insert_with(Instant::now).elapsed() < FENCING_TIME {
                        true => self.update(Some(record), None).await,
                        false => self.evict(&id, "has no session and does not answer").await,
                    }
                }
                _ => Ok(()),
            };
            if let Err(error) = outcome {
                tracing::debug!(%error, director = id, "cannot tell the registry how a Director is");
            }
            sleep(PROBE_INTERVAL).await;
        }
    }

    /// Has the record of a Director without a session say what its report does; without one, that it has nothing.
    async fn update(&self, record: Option<DirectorRecord>, report: Option<Report>) -> Result<()> {
        let Some(record) = record else { return Ok(()) };
        let accepting = record.member.has_share && report.as_ref().is_some_and(|report| report.phase == Phase::Ready);
        let held = |report: Report| report.closing.into_iter().map(|jobdb| jobdb.name).chain(report.jobdb);
        let member = Member { accepting, ..record.member.clone() };
        let current = DirectorRecord { member, jobdbs: report.into_iter().flat_map(held).collect() };
        if current == record { Ok(()) } else { self.fleet.set_record(&current).await }
    }

    async fn evict(&self, id: &str, cause: &str) -> Result<()> {
        // Noted first, because this task ends as soon as the member is gone.
        {
            let mut evicted = self.evicted.lock();
            evicted.truncate(REMEMBERED_EVICTIONS);
            evicted.push_front(id.to_owned());
        }
        if self.fleet.watch().borrow().problem.is_none() {
            tracing::warn!(director = id, "giving up a Director that {cause}");
            if self.session.leads() {
                self.events.record(format!("Director {id} {cause}, so it was given up"));
            }
        }
        self.fleet.evict(id).await.inspect_err(|_| self.evicted.lock().retain(|evicted| evicted != id))
    }
}
