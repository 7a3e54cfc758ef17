//! Which Director gets which job.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::control::{Member, Reply, Request};
use centrifuge_schemas::{QueueKey, Submission};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{Dialer, Link, LinkError};

/// A Director that did not take a batch is ejected for this long while there is another, and then asked whether it is
/// back before it gets jobs again. A frozen one would otherwise hold up batch after batch.
const COOLDOWN: Duration = Duration::from_secs(1);

/// Jobs that no Director took, to be submitted again.
#[derive(Debug)]
pub struct Untaken {
    pub jobs: Vec<Submission>,
    pub cause: String,
}

#[derive(Clone)]
pub struct Router(Arc<Shared>);

struct Shared {
    members: watch::Receiver<Vec<Member>>,
    dialer: Arc<dyn Dialer>,
    peers: Mutex<BTreeMap<String, Arc<Peer>>>,
}

struct Peer {
    id: String,
    link: Arc<dyn Link>,
    ejected_until: Mutex<Option<Instant>>,
}

impl Router {
    pub fn new(members: watch::Receiver<Vec<Member>>, dialer: Arc<dyn Dialer>) -> Self {
        Self(Arc::new(Shared { members, dialer, peers: Mutex::default() }))
    }

    pub fn has_director(&self) -> bool {
        !self.0.members.borrow().is_empty()
    }

    pub fn links(&self) -> Vec<(Member, Arc<dyn Link>)> {
        self.peers().into_iter().map(|(member, peer)| (member, peer.link.clone())).collect()
    }

    /// Offers each job to its queue's home, and then to the next Director in its order, until one has it durably.
    pub async fn submit(&self, mut jobs: Vec<Submission>) -> Result<(), Untaken> {
        let mut cause = "no Director is running".to_owned();
        let mut candidates = self.candidates();
        while !jobs.is_empty() && !candidates.is_empty() {
            let parts = split(std::mem::take(&mut jobs), &candidates);
            let results = join_all(parts.iter().map(|(peer, part)| peer.submit(part.clone()))).await;
            for ((peer, part), result) in parts.into_iter().zip(results) {
                if let Err(error) = result {
                    cause = format!("Director {}: {error}", peer.id);
                    candidates.retain(|candidate| candidate.id != peer.id);
                    jobs.extend(part);
                }
            }
        }
        if jobs.is_empty() { Ok(()) } else { Err(Untaken { jobs, cause }) }
    }

    /// Those that say they take jobs; and, only if none of them answers, the others.
    fn candidates(&self) -> Vec<Arc<Peer>> {
        let (mut willing, mut others) = (Vec::new(), Vec::new());
        for (member, peer) in self.peers() {
            if member.accepting && !peer.is_ejected() { &mut willing } else { &mut others }.push(peer);
        }
        if willing.is_empty() { others } else { willing }
    }

    fn peers(&self) -> Vec<(Member, Arc<Peer>)> {
        let members = self.0.members.borrow().clone();
        let mut peers = self.0.peers.lock();
        peers.retain(|id, _| members.iter().any(|member| member.id == *id));
        let mut peer = |member: &Member| {
            let dial = || {
                let link = self.0.dialer.dial(member).unwrap_or_else(|error| Arc::new(Undialable(error)));
                Arc::new(Peer { id: member.id.clone(), link, ejected_until: Mutex::default() })
            };
            peers.entry(member.id.clone()).or_insert_with(dial).clone()
        };
        members.iter().map(|member| (member.clone(), peer(member))).collect()
    }
}

/// Rendezvous hashing: the Director that a queue's jobs go to. Every release must choose alike.
pub fn home<'a, T>(queue: &QueueKey, directors: &'a [T], id: impl Fn(&T) -> &str) -> Option<&'a T> {
    if let [only] = directors {
        return Some(only);
    }
    let seed = xxh3_64_with_seed(queue.destination.name().as_bytes(), xxh3_64(queue.source.as_bytes()));
    directors.iter().max_by_key(|director| xxh3_64_with_seed(id(director).as_bytes(), seed))
}

fn split(jobs: Vec<Submission>, candidates: &[Arc<Peer>]) -> Vec<(Arc<Peer>, Vec<Submission>)> {
    if let [only] = candidates {
        return vec![(only.clone(), jobs)];
    }
    let ids: Vec<(usize, &str)> = candidates.iter().map(|peer| peer.id.as_str()).enumerate().collect();
    let mut parts: Vec<_> = candidates.iter().map(|peer| (peer.clone(), Vec::new())).collect();
    for job in jobs {
        let index = home(&job.job().queue, &ids, |(_, id)| id).map_or(0, |(index, _)| *index);
        parts[index].1.push(job);
    }
    parts.retain(|(_, part)| !part.is_empty());
    parts
}

impl Peer {
    async fn submit(&self, jobs: Vec<Submission>) -> Result<(), LinkError> {
        let result = self.link.submit(jobs).await;
        *self.ejected_until.lock() = result.is_err().then(|| Instant::now() + COOLDOWN);
        result
    }

    /// Once the time is up, an empty batch finds out in the background whether it takes jobs again.
    fn is_ejected(self: &Arc<Self>) -> bool {
        let mut until = self.ejected_until.lock();
        if until.is_some_and(|until| until <= Instant::now()) {
            *until = Some(Instant::now() + 30 * COOLDOWN);
            let peer = self.clone();
            tokio::spawn(async move { peer.submit(Vec::new()).await });
        }
        until.is_some()
    }
}

/// Stands in for a member whose address is unusable, so that each call names the cause.
struct Undialable(LinkError);

#[async_trait::async_trait]
impl Link for Undialable {
    async fn submit(&self, _: Vec<Submission>) -> Result<(), LinkError> {
        Err(self.0.clone())
    }

    async fn control(&self, _: Request) -> Result<Reply, LinkError> {
        Err(self.0.clone())
    }
}
