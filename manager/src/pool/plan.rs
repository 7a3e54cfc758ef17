//! What to do next about the JobDBs. No I/O: findings and the time go in, tasks and the next deadline come out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use centrifuge_cluster::registry::{Condition, Holder, JobDbState, Role};
use centrifuge_storage::StorageError;
use tokio::time::Instant;

/// A server is surveyed whenever a lock changes; this finds what happens without one, such as a server's return.
const SURVEY_INTERVAL: Duration = Duration::from_secs(10);
/// The pause after a task has failed.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// How long an unsealed JobDB stays without an owner before it is drained: its Director may be taking its lock back,
/// or restarting. With the 20 s that a session can take to lapse, a dead Director's jobs still flow within 30 s.
pub(super) const GRACE_PERIOD: Duration = Duration::from_secs(4);
/// After a registry outage nothing is disposed of for this long: owners come back first, then starting Directors adopt.
pub(super) const SETTLE_TIME: Duration = Duration::from_secs(10);
/// Far longer than a creation takes.
pub(super) const INCOMPLETE_TIMEOUT: Duration = Duration::from_secs(60);
/// Bounds the Manager's memory and connections, and leaves room for small drains beside large ones.
pub(super) const DRAINS_PER_SERVER: usize = 8;
/// Of JobDBs that wait for a drain. The drains that run may be waiting for their order slots.
const SEALS_PER_SERVER: usize = 2;

/// Servers are given by their position.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Task {
    Survey(usize),
    Create(usize),
    Dispose(usize, String, Condition),
    /// Only the first step of a drain, which frees its order slots.
    Seal(usize, String, Condition),
}

/// What the registry says.
#[derive(Clone, Debug, Default)]
pub(super) struct Facts {
    pub locks: BTreeMap<String, Holder>,
    pub retiring: BTreeSet<usize>,
    pub has_director: bool,
    pub recovered_at: Option<Instant>,
}

pub(super) struct Plan {
    spares: usize,
    facts: Facts,
    servers: Vec<Server>,
}

struct Server {
    /// `None` until its first survey has ended.
    reachable: Option<bool>,
    jobdbs: BTreeMap<String, Known>,
    /// One survey or creation at a time, so that a survey never misses a spare that was already counted.
    running: Option<Task>,
    disposing: BTreeSet<String>,
    sealing: BTreeSet<String>,
    /// Those that a `Task::Seal` has succeeded for.
    sealed: BTreeSet<String>,
    survey_at: Instant,
    create_at: Instant,
}

struct Known {
    /// `None` while it is locked, and until it has been looked at again.
    condition: Option<Condition>,
    since: Instant,
    retry_at: Instant,
}

impl Known {
    fn new(condition: Option<Condition>, now: Instant) -> Self {
        Self { condition, since: now, retry_at: now }
    }
}

impl Server {
    fn idle(&self) -> impl Iterator<Item = (&String, &Known)> {
        let is_busy = |name: &String| self.disposing.contains(name) || self.sealing.contains(name);
        self.jobdbs.iter().filter(move |(name, _)| self.reachable == Some(true) && !is_busy(name))
    }

    fn spares(&self) -> impl Iterator<Item = (&String, &Known)> {
        self.idle().filter(|(_, known)| known.condition == Some(Condition::Spare))
    }

    fn spares_to_come(&self) -> usize {
        self.spares().count() + usize::from(matches!(self.running, Some(Task::Create(_))))
    }
}

impl Plan {
    pub fn new(servers: usize, spares: usize, now: Instant) -> Self {
        let server = |_| Server {
            reachable: None,
            jobdbs: BTreeMap::new(),
            running: None,
            disposing: BTreeSet::new(),
            sealing: BTreeSet::new(),
            sealed: BTreeSet::new(),
            survey_at: now,
            create_at: now,
        };
        Self { spares, facts: Facts::default(), servers: (0..servers).map(server).collect() }
    }

    pub fn locks(&self) -> &BTreeMap<String, Holder> {
        &self.facts.locks
    }

    pub fn learn(&mut self, facts: Facts, now: Instant) {
        if facts.locks != self.facts.locks {
            for server in &mut self.servers {
                server.survey_at = now;
                let locked = server.jobdbs.iter_mut().filter(|(name, _)| facts.locks.contains_key(*name));
                locked.for_each(|(_, known)| known.condition = None);
            }
        }
        self.facts = facts;
    }

    /// Takes a survey's findings, or `None` if the server did not answer. Returns the names that are gone.
    pub fn surveyed(
        &mut self,
        server: usize,
        found: Option<BTreeMap<String, Option<Condition>>>,
        now: Instant,
    ) -> Vec<String> {
        let server = &mut self.servers[server];
        (server.running, server.reachable) = (None, Some(found.is_some()));
        let Some(found) = found else {
            server.survey_at = now + RETRY_DELAY;
            return Vec::new();
        };
        let mut before = std::mem::take(&mut server.jobdbs);
        for (name, condition) in found {
            let condition = condition.filter(|_| !self.facts.locks.contains_key(&name));
            if let Some(Condition::Unreadable(StorageError::Unavailable(_))) = condition {
                server.survey_at = server.survey_at.min(now + RETRY_DELAY);
            }
            let known = match before.remove(&name) {
                Some(known) if known.condition == condition => known,
                Some(known) => Known { retry_at: known.retry_at, ..Known::new(condition, now) },
                None => Known::new(condition, now),
            };
            server.jobdbs.insert(name, known);
        }
        server.sealed.retain(|name| server.jobdbs.contains_key(name));
        before.into_keys().collect()
    }

    pub fn created(&mut self, server: usize, name: Option<String>, now: Instant) {
        let server = &mut self.servers[server];
        server.running = None;
        match name {
            Some(name) => {
                let condition = (!self.facts.locks.contains_key(&name)).then_some(Condition::Spare);
                server.jobdbs.insert(name, Known::new(condition, now));
            }
            // A failed creation may leave an incomplete JobDB behind, so it is not repeated quickly.
            None => (server.create_at, server.survey_at) = (now + SURVEY_INTERVAL, now),
        }
    }

    /// Whether the pause after a failed creation is over.
    pub fn may_create(&self, server: usize, now: Instant) -> bool {
        self.servers[server].create_at <= now
    }

    /// A disposal or a seal has ended. False if a survey has already found the JobDB gone.
    pub fn disposed(&mut self, server: usize, name: &str, has_succeeded: bool, now: Instant) -> bool {
        let server = &mut self.servers[server];
        if server.sealing.remove(name) && has_succeeded {
            server.sealed.insert(name.to_owned());
        }
        server.disposing.remove(name);
        server.survey_at = now;
        let Some(known) = server.jobdbs.get_mut(name) else { return false };
        (known.condition, known.retry_at) = (None, now + RETRY_DELAY);
        true
    }

    pub fn states(&self) -> Vec<JobDbState> {
        let jobdbs = self.servers.iter().flat_map(|server| &server.jobdbs);
        jobdbs.map(|(name, known)| JobDbState::new(known.condition.as_ref(), self.facts.locks.get(name))).collect()
    }

    /// The tasks to start, which now count as running, and when to ask again.
    pub fn next(&mut self, now: Instant) -> (Vec<Task>, Instant) {
        let mut tasks = Vec::new();
        let mut deadline = now + SURVEY_INTERVAL;
        for (due, index, name, condition) in self.disposals() {
            let server = &mut self.servers[index];
            if due > now {
                deadline = deadline.min(due);
            } else if server.disposing.len() < DRAINS_PER_SERVER {
                server.disposing.insert(name.clone());
                tasks.push(Task::Dispose(index, name, condition));
            } else if matches!(condition, Condition::Used | Condition::Sealed)
                && server.sealing.len() < SEALS_PER_SERVER
                && !server.sealed.contains(&name)
            {
                server.sealing.insert(name.clone());
                tasks.push(Task::Seal(index, name, condition));
            }
        }
        // Creation comes before surveys: when locks change all the time, a survey is always due.
        while let Some(index) = self.server_for_a_spare(now) {
            tasks.push(self.servers[index].running.insert(Task::Create(index)).clone());
        }
        for (index, server) in self.servers.iter_mut().enumerate().filter(|(_, server)| server.running.is_none()) {
            if server.survey_at <= now {
                server.survey_at = now + SURVEY_INTERVAL;
                tasks.push(server.running.insert(Task::Survey(index)).clone());
            }
            deadline = deadline.min(server.survey_at);
        }
        (tasks, deadline)
    }

    fn in_service(&self) -> impl Iterator<Item = (usize, &Server)> {
        self.servers.iter().enumerate().filter(|(index, _)| !self.facts.retiring.contains(index))
    }

    fn server_for_a_spare(&self, now: Instant) -> Option<usize> {
        let counted = self.in_service().all(|(_, server)| server.reachable.is_some());
        let spares: usize = self.in_service().map(|(_, server)| server.spares_to_come()).sum();
        let working = self.in_service().filter(|(_, server)| server.reachable == Some(true) && server.create_at <= now);
        let in_use = |server: &Server| {
            let holders = server.jobdbs.keys().filter_map(|name| self.facts.locks.get(name));
            holders.filter(|holder| holder.role == Role::Director).count()
        };
        let (index, server) = working.min_by_key(|(_, server)| (server.spares_to_come(), in_use(server)))?;
        (counted && spares < self.spares && server.running.is_none()).then_some(index)
    }

    /// The spares beyond those wanted, from the servers that have the most.
    fn surplus(&self) -> BTreeSet<&String> {
        let mut ranked: Vec<_> = self.in_service().flat_map(|(_, server)| server.spares().enumerate()).collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().skip(self.spares).map(|(_, (name, _))| name).collect()
    }

    /// Each JobDB that should go, and from when.
    fn disposals(&self) -> Vec<(Instant, usize, String, Condition)> {
        let surplus = self.surplus();
        let settled_at = self.facts.recovered_at.map(|at| at + SETTLE_TIME);
        let mut disposals = Vec::new();
        for (index, server) in self.servers.iter().enumerate() {
            for (name, known) in server.idle() {
                let Some(condition) = &known.condition else { continue };
                let wait = match condition {
                    Condition::Sealed => Duration::ZERO,
                    // With no Director to take its jobs, sealing it would only keep the next one from adopting it.
                    Condition::Used if self.facts.has_director => GRACE_PERIOD,
                    // A Director that has just created it is about to lock it.
                    Condition::Spare if surplus.contains(name) || self.facts.retiring.contains(&index) => GRACE_PERIOD,
                    Condition::Incomplete => INCOMPLETE_TIMEOUT,
                    Condition::Used | Condition::Spare | Condition::Unreadable(_) => continue,
                };
                let due = (known.since + wait).max(known.retry_at).max(settled_at.unwrap_or(known.since));
                disposals.push((due, index, name.clone(), condition.clone()));
            }
        }
        disposals.sort_by_key(|(due, ..)| *due);
        disposals
    }
}
